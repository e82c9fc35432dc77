#pragma once
// The statement that an intrinsic stands for, parsed from its description.

#include <string>
#include <vector>

#include "ir/type.h"
#include "kiln/accelerator.h"

namespace kiln::accel {

/// Arithmetic on elements, with the indices left out. Both an intrinsic and a loop nest are brought to this form.
struct Arithmetic {
  enum class Kind : uint8_t { kNumber, kRead, kConvert, kAdd, kSubtract, kMultiply, kMin, kMax, kOther };

  Kind kind = Kind::kOther;
  DType dtype = DType::kF32;
  std::vector<Arithmetic> operands;
  double number = 0;
  /// For kRead, its position among the statement's reads.
  size_t read = 0;
  /// For kRead the buffer's name, and for kOther the expression.
  std::string text;
};

std::string to_string(const Arithmetic& node);

/// `constant` plus a multiple of each of the intrinsic's loops.
struct LinearIndex {
  int64_t constant = 0;
  Ints factors;
};

/// One element of an operand.
struct Access {
  size_t operand = 0;
  LinearIndex row, column;
};

/// `target = value`. An accumulation reads the target in `value`.
struct Formula {
  Access target;
  Arithmetic value;
  std::vector<Access> reads;
};

/// `types` has one entry for each operand. Throws Error unless the types agree and every index is inside its operand.
Formula parse_formula(const Accelerator::Intrinsic& intrinsic, const std::vector<DType>& types);

/// Empty for a name that is no type's.
std::optional<DType> dtype_named(const std::string& name);

}  // namespace kiln::accel
