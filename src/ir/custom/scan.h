#pragma once
// A stage is a scan if a scalar of it is the call `previous(axis)`: the stage's own element, one step back on that
// axis.

#include <optional>

#include "ir/custom/program.h"

namespace kiln::custom {

inline bool is_previous(const ScalarOp& scalar) {
  return scalar.kind == ScalarOp::Kind::kCall && scalar.function == "previous";
}

/// The axis that a well-formed stage scans along.
inline std::optional<int> scan_axis(const Stage& stage) {
  for (const ScalarOp& scalar : stage.scalars) {
    if (is_previous(scalar)) return stage.scalars[scalar.operands[0]].number;
  }
  return std::nullopt;
}

}  // namespace kiln::custom
