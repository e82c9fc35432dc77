#include "cli/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "cli/caller.h"

namespace kiln::cli {
namespace {

constexpr int kBarWidth = 30;
constexpr auto kRedrawInterval = std::chrono::milliseconds(50);
constexpr std::string_view kEraseLine = "\r\x1b[K";

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void draw(std::string_view line) { std::fputs(fmt::format("{}{}", kEraseLine, line).c_str(), stderr); }

}  // namespace

ProgressBar::ProgressBar() : on_terminal_(can_redraw()) {
  if (caller() != nullptr) tell_caller_ = caller()->progress;
}

ProgressBar::~ProgressBar() {
  if (!phase_.empty()) draw("");
}

void ProgressBar::show(std::string_view phase, int done, int total) {
  if (tell_caller_) return tell_caller_(phase, done, total);
  if (!on_terminal_) return;
  const auto now = std::chrono::steady_clock::now();
  if (phase == phase_ && done < total && now - drawn_at_ < kRedrawInterval) return;
  phase_ = phase;
  drawn_at_ = now;

  const int filled = total > 0 ? static_cast<int>(int64_t{kBarWidth} * std::clamp(done, 0, total) / total) : 0;
  const std::string line = fmt::format("[{:<{}}] {} {}/{}", std::string(filled, '#'), kBarWidth, phase, done, total);
  draw(line.substr(0, terminal_width() - 1));  // A line that wraps cannot be erased.
}

}  // namespace kiln::cli
