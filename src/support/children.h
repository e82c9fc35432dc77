#pragma once
// The runner compiles this in too, so it uses none of the compiler.

#include <cstddef>
#include <cstdio>
#include <functional>
#include <string>

namespace kiln {

struct JobResult {
  /// What the work gave.
  std::string reply;
  /// If there is no reply, why: the process threw, crashed or ran out of time.
  std::string failure;
};

/// The failure of work that ran out of time.
inline std::string passed_time_limit(double seconds) {
  char text[64];
  std::snprintf(text, sizeof text, "it passed the time limit of %.3g s", seconds);
  return text;
}

struct ChildLimits {
  /// Processes at once.
  int processes = 1;
  /// Seconds for each piece of work.
  double seconds = 0;
};

/// Calls `work(0)` to `work(count - 1)` in forked children, and `done` here as each ends. A child that throws, crashes
/// or runs out of time fails only the piece that it was on. No child outlives this call, or this process.
///
/// A child takes one piece after another, since faulting the compiler in costs as much as a small kernel.
void run_in_children(size_t count, const ChildLimits& limits, const std::function<std::string(size_t)>& work,
                     const std::function<void(size_t, const JobResult&)>& done);

}  // namespace kiln
