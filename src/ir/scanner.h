#pragma once

#include <charconv>
#include <functional>
#include <iosfwd>
#include <string>
#include <string_view>

#include "ir/dim.h"

namespace kiln {

/// Reads the tokens of the IR's text. Every call first skips white space and `//` comments.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  /// The next character, or 0 at the end.
  char peek();
  bool at_end();
  bool accept(std::string_view token);
  /// Like `accept`, but not for the start of a longer word.
  bool accept_word(std::string_view word);
  void expect(std::string_view token);
  /// Letters, digits and `_ . #`.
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
      fail(status == std::errc::result_out_of_range ? "number out of range" : "expected a number");
    position_ = end - text_.data();
    return value;
  }

  [[nodiscard]] size_t position() const { return position_; }
  /// "line 3, column 7".
  [[nodiscard]] std::string place(size_t position) const;
  [[noreturn]] void fail(const std::string& message) const;

 private:
  std::string quoted_text();

  std::string_view text_;
  size_t position_ = 0;
};

/// `name` as Scanner::name reads it: bare if it is a word that does not start with a digit.
std::string quote_if_needed(std::string_view name);

/// Lets `read` scan what is left of a seekable stream, and turns an Error into the stream's failbit.
std::istream& scan_stream(std::istream& in, const std::function<void(Scanner&)>& read);

/// Reads what `operator<<` writes.
Dim read_dim(Scanner& scanner);

}  // namespace kiln
