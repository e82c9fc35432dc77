#include "runtime/message.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>

namespace kiln::runtime {

Message& Message::operator<<(std::string_view text) {
  const size_t count = std::min(text.size(), kCapacity - size_);
  std::memcpy(text_ + size_, text.data(), count);
  size_ += count;
  text_[size_] = '\0';
  return *this;
}

Message& Message::operator<<(int64_t number) {
  char digits[24];
  std::snprintf(digits, sizeof digits, "%" PRId64, number);
  return *this << digits;
}

}  // namespace kiln::runtime
