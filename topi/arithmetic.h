#pragma once
// Arithmetic on elements of any type that is computed with. Integers wrap, which Halide's signed types of 32 and 64
// bits do not promise, and nothing traps. For bools, a sum is `or` and a product is `and`.

#include "schedule/pipeline.h"

namespace kiln::topi {

Value add(const Value& a, const Value& b);
Value subtract(const Value& a, const Value& b);
Value multiply(const Value& a, const Value& b);
Value negate(const Value& x);
/// For integers these three give 0 where `b` is 0. The quotient truncates.
Value divide(const Value& a, const Value& b);
/// Has the sign of `a`.
Value remainder(const Value& a, const Value& b);
/// Has the sign of `b`. For integers only.
Value modulo(const Value& a, const Value& b);
Value power(const Value& base, const Value& exponent);
/// These two give NaN if either operand is NaN.
Value greater_of(const Value& a, const Value& b);
Value lesser_of(const Value& a, const Value& b);

}  // namespace kiln::topi
