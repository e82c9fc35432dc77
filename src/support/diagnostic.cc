#include "support/diagnostic.h"

namespace kiln {

std::string with_separators(int64_t number) {
  return fmt::format("{}{}", number < 0 ? "-" : "",
                     fmt::group_digits(number < 0 ? 0 - static_cast<uint64_t>(number) : static_cast<uint64_t>(number)));
}

std::string quote(std::string_view name) {
  std::string text = "\"";
  for (const char letter : name) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < 0x20 || byte == 0x7f) {
      text += fmt::format("\\x{:02x}", byte);
      continue;
    }
    if (letter == '"' || letter == '\\') text += '\\';
    text += letter;
  }
  return text + '"';
}

}  // namespace kiln
