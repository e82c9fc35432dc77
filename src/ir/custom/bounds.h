#pragma once

#include <set>
#include <string>
#include <vector>

#include "ir/custom/program.h"

namespace kiln::custom {

/// The arguments of Builder::require.
struct Requirement {
  Dim condition;
  std::string message;
  std::vector<Dim> numbers;
  std::string help;
};

/// What keeps a stage inside its tensors, which a kernel does not check for itself.
struct Bounds {
  std::vector<Requirement> requirements;
  /// The reads, by scalar, that may be in range only where a `where` takes them. Both of its sides are evaluated, so
  /// their indices need a clamp.
  std::set<int> guarded_reads;
};

/// `tensors` is what check_types gives.
Bounds find_bounds(const Program& program, const Stage& stage, const std::vector<TensorType>& tensors);

}  // namespace kiln::custom
