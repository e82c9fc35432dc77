#pragma once
// What an offloaded kernel asks of the accelerator, counted from its lowered loops.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "codegen/kernel.h"

namespace kiln::accel {

/// The calls of one intrinsic that copies between two memories. Main memory has an empty name.
struct Copies {
  std::string intrinsic, from, to;
  int64_t count = 0, bytes = 0;
};

struct Traffic {
  std::vector<Copies> copies;
  /// The most that each memory holds at once.
  std::map<std::string, int64_t> on_chip_bytes;
};

/// For one run of the kernel. `size_of` gives the value at which to count each size that is not static.
Traffic measure_traffic(const Binding& kernel, const Placements& placements, const Target& target, const Trace* wanted,
                        const std::function<int64_t(const Dim&)>& size_of);

}  // namespace kiln::accel
