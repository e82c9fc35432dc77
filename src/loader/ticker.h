#pragma once

#include <cstdint>
#include <ctime>

namespace kiln {

/// Spaces out a slow check in a function that is called before every kernel. Asking takes a few nanoseconds.
class Ticker {
 public:
  explicit Ticker(int64_t milliseconds) : period_(milliseconds), next_(now() + milliseconds) {}

  /// Whether a period has passed since this was made, or last said so.
  bool is_due() {
    const int64_t time = now();
    if (time < next_) return false;
    next_ = time + period_;
    return true;
  }

 private:
  static int64_t now() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  }

  int64_t period_, next_;
};

}  // namespace kiln
