#include "support/scanner.h"

#include <algorithm>
#include <istream>
#include <iterator>

namespace kiln {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_space(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }

}  // namespace

bool Scanner::is_in_word(char c) const {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
         word_signs_.find(c) != std::string_view::npos;
}

std::string_view Scanner::rest() {
  for (;; position_ = std::min(text_.find('\n', position_), text_.size())) {
    while (position_ < text_.size() && is_space(text_[position_])) ++position_;
    if (comment_.empty() || !text_.substr(position_).starts_with(comment_)) return text_.substr(position_);
  }
}

char Scanner::peek() { return at_end() ? '\0' : text_[position_]; }

std::string_view Scanner::peek_token() {
  const std::string_view text = rest();
  const size_t length = std::ranges::find_if_not(text, [&](char c) { return is_in_word(c); }) - text.begin();
  return text.substr(0, text.starts_with("->") ? 2 : std::max<size_t>(length, 1));
}

bool Scanner::accept(std::string_view token) {
  if (!rest().starts_with(token)) return false;
  position_ += token.size();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) throw expected(quote(token));
}

std::string Scanner::word() {
  if (!is_in_word(peek())) throw expected("a name");
  const std::string_view found = peek_token();
  position_ += found.size();
  return std::string(found);
}

std::string Scanner::name() { return peek() == '"' ? quoted_text() : word(); }

std::string Scanner::quoted_text() {
  expect("\"");
  std::string result;
  while (position_ < text_.size()) {
    const std::string_view rest = text_.substr(position_);
    if (rest[0] == '"') {
      ++position_;
      return result;
    }
    unsigned char code = 0;
    if (rest[0] != '\\') {
      result += rest[0];
      position_ += 1;
    } else if (rest.starts_with("\\\"") || rest.starts_with("\\\\")) {
      result += rest[1];
      position_ += 2;
    } else if (rest.starts_with("\\x") && rest.size() >= 4 &&
               std::from_chars(&rest[2], &rest[2] + 2, code, 16).ptr == &rest[2] + 2) {
      result += static_cast<char>(code);
      position_ += 4;
    } else {
      fail("unknown escape in quoted text");
    }
  }
  fail("quoted text has no end");
}

std::string Scanner::balanced_text() {
  peek();
  const size_t start = position_;
  for (size_t depth = 0; position_ < text_.size(); ++position_) {
    const char c = text_[position_];
    const bool closes = c == ')' || c == ']' || c == '}';
    if (depth == 0 && (closes || c == ',')) break;
    if (closes) --depth;
    if (c == '(' || c == '[' || c == '{') ++depth;
  }
  size_t end = position_;
  while (end > start && is_space(text_[end - 1])) --end;
  return std::string(text_.substr(start, end - start));
}

void Scanner::list(std::string_view open, std::string_view close, const std::function<void()>& item) {
  expect(open);
  if (accept(close)) return;
  item();
  while (accept(",")) item();
  expect(close);
}

std::string Scanner::place(size_t position) const {
  const std::string_view before = text_.substr(0, position);
  const size_t line_start = before.rfind('\n') + 1;  // npos + 1 is 0.
  return fmt::format("line {}, column {}", std::ranges::count(before, '\n') + 1, position - line_start + 1);
}

void Scanner::fail(const std::string& message) const { throw Error(message).at(place(position_)); }

Error Scanner::expected(const std::string& wanted) { return Error("expected " + wanted).at(place(position_)); }

std::string quote_if_needed(std::string_view name) {
  const bool is_word = !name.empty() && !is_digit(name[0]) &&
                       std::ranges::all_of(name, [in = Scanner(name)](char c) { return in.is_in_word(c); });
  return is_word ? std::string(name) : quote(name);
}

std::istream& scan_stream(std::istream& in, const std::function<void(Scanner&)>& read) {
  const std::istream::pos_type start = in.tellg();
  const std::string text(std::istreambuf_iterator<char>(in), {});
  Scanner scanner(text);
  try {
    read(scanner);
    in.seekg(start + static_cast<std::streamoff>(scanner.position()));
  } catch (const Error&) {
    in.setstate(std::ios::failbit);
  }
  return in;
}

}  // namespace kiln
