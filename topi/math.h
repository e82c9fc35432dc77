#pragma once
// Functions of one element. For float32 they are branch-free polynomials that vectorize; for float64 they call libm.
//
// For float32 the relative error is under 3e-7 for exp, and under 5e-7 for erf and tanh. For sigmoid it is under 6e-7
// where x > -5, and under 5e-6 below. A denormal result is within one of its last places of that.

#include "schedule/pipeline.h"

namespace kiln::topi {

Value exp(const Value& x);
/// A faster exp for x <= 0. If `flushes`, results under 2e-38 may be 0.
Value exp_of_nonpositive(const Value& x, bool flushes);
Value erf(const Value& x);
Value tanh(const Value& x);
Value sigmoid(const Value& x);
/// The libm function `name` ("log", "pow"), in its float or double form as the first argument's type asks.
Value libm(const std::string& name, const std::vector<Value>& args);
/// Halide's own copy their operand as a tree, which makes a chain of them take exponential time and memory.
Value is_nan(const Value& x);
Value is_inf(const Value& x);
/// |x| for a float. Halide's `abs` leaves a float64 -0.0 as it is.
Value without_sign(const Value& x);
/// These two give NaN if either operand is NaN.
Value maximum(const Value& a, const Value& b);
Value minimum(const Value& a, const Value& b);
/// The function that gives `rounded` a float32 -0.0, which no optimizer may see through.
inline constexpr const char* kNegativeZero = "kiln_negative_zero";
/// `x` itself. If it is a product, it is rounded even where it is added to something.
Value rounded(const Value& x);
/// `value` in the type of `like`.
Value constant_like(const Value& like, double value);

}  // namespace kiln::topi
