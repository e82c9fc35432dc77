#pragma once
// The proof behind `tensorize`: that a lowered loop nest computes what an intrinsic does.

#include <Halide.h>

#include <string>
#include <variant>
#include <vector>

#include "target/accel/device.h"

namespace kiln::accel {

/// Where a loop nest has one of the intrinsic's operands, in elements.
struct BoundOperand {
  std::string buffer;
  Halide::Expr origin, row_stride;
};

/// Where a loop nest and an intrinsic part.
struct Mismatch {
  std::string difference, remedy;
};

/// Gives each of the intrinsic's operands if `nest` is a perfect nest of serial loops with the intrinsic's extents, in
/// any order, around one store of the same arithmetic, and each index is the intrinsic's for every value of the loops.
std::variant<std::vector<BoundOperand>, Mismatch> match(const Halide::Internal::For* nest,
                                                        const Instruction& intrinsic);

/// A lowered loop's name as the schedule has it.
std::string loop_label(const std::string& lowered_name);

}  // namespace kiln::accel
