#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "tools/tune/measurer.h"

namespace kiln::tune {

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
                     const Measurer::Done& done);

}  // namespace kiln::tune
