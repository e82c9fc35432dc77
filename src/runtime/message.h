#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace kiln::runtime {

/// Text in a buffer of its own, so that reporting an error needs no memory. What does not fit is dropped.
class Message {
 public:
  Message& operator<<(std::string_view text);
  Message& operator<<(int64_t number);

  void clear() { text_[size_ = 0] = '\0'; }
  [[nodiscard]] const char* c_str() const { return text_; }

 private:
  static constexpr size_t kCapacity = 4095;
  size_t size_ = 0;
  char text_[kCapacity + 1] = {};
};

}  // namespace kiln::runtime
