#pragma once

#include <charconv>
#include <functional>
#include <iosfwd>
#include <string>
#include <string_view>

#include "support/diagnostic.h"

namespace kiln {

/// Reads the tokens of a small language. Every call first skips white space and comments.
class Scanner {
 public:
  /// A word has letters, digits and `word_signs`. A `comment` runs to the end of its line. The defaults are the IR's.
  explicit Scanner(std::string_view text, std::string_view word_signs = "_.#", std::string_view comment = "//")
      : text_(text), word_signs_(word_signs), comment_(comment) {}
  virtual ~Scanner() = default;

  /// The next character, or 0 at the end.
  char peek();
  /// The next word, "->" or other single character; empty at the end.
  std::string_view peek_token();
  /// All that is left.
  std::string_view rest();
  bool at_end() { return rest().empty(); }
  bool accept(std::string_view token);
  /// Like `accept`, but not for the start of a longer token.
  bool accept_word(std::string_view word) { return peek_token() == word && accept(word); }
  void expect(std::string_view token);
  std::string word();
  /// A word, or any text as `quote` writes it.
  std::string name();
  /// The text up to a comma or a closing bracket that is outside all brackets.
  std::string balanced_text();
  /// Calls `item` for each of the comma-separated items between two tokens.
  void list(std::string_view open, std::string_view close, const std::function<void()>& item);

  template <typename T>
  T number() {
    peek();
    T value{};
    const auto [end, status] = std::from_chars(text_.data() + position_, text_.data() + text_.size(), value);
    if (status != std::errc())
      throw expected(status == std::errc::result_out_of_range ? "a number that is not out of range" : "a number");
    position_ = end - text_.data();
    return value;
  }

  [[nodiscard]] size_t position() const { return position_; }
  /// "line 3, column 7".
  [[nodiscard]] std::string place(size_t position) const;
  [[noreturn]] void fail(const std::string& message) const;
  /// The error for a place that lacks what is `wanted`. A language may word it in its own way.
  [[nodiscard]] virtual Error expected(const std::string& wanted);
  [[nodiscard]] bool is_in_word(char c) const;

 private:
  std::string quoted_text();

  std::string_view text_, word_signs_, comment_;
  size_t position_ = 0;
};

/// `name` as Scanner::name reads it: bare if it is a word that does not start with a digit.
std::string quote_if_needed(std::string_view name);

/// Lets `read` scan what is left of a seekable stream, and turns an Error into the stream's failbit.
std::istream& scan_stream(std::istream& in, const std::function<void(Scanner&)>& read);

}  // namespace kiln
