#include "runtime/message.h"

#include <algorithm>
#include <cstring>

namespace kiln::runtime {

Message& Message::operator<<(std::string_view text) {
  const size_t count = std::min(text.size(), kCapacity - size_);
  std::memcpy(text_ + size_, text.data(), count);
  size_ += count;
  text_[size_] = '\0';
  return *this;
}

// Not every system has snprintf.
Message& Message::operator<<(int64_t number) {
  char digits[20];
  char* first = std::end(digits);
  uint64_t rest = number < 0 ? 0 - static_cast<uint64_t>(number) : number;
  do {
    *--first = static_cast<char>('0' + rest % 10);
  } while ((rest /= 10) != 0);
  return *this << (number < 0 ? "-" : "") << std::string_view(first, std::end(digits));
}

}  // namespace kiln::runtime
