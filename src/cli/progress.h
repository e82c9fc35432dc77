#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

namespace kiln::cli {

/// One line on stderr that is redrawn in place, and erased at the end. Draws nothing unless stderr is a terminal.
/// A Caller is told instead.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(std::string_view phase, int done, int total);

 private:
  std::function<void(std::string_view, int, int)> tell_caller_;
  bool on_terminal_;
  std::string phase_;
  std::chrono::steady_clock::time_point drawn_at_;
};

}  // namespace kiln::cli
