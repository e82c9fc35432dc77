#pragma once
// Functions of one element. For float32 they are branch-free polynomials that vectorize; for float64 they call libm.

#include "schedule/pipeline.h"

namespace kiln::topi {

Value exp(const Value& x);
Value erf(const Value& x);
Value tanh(const Value& x);
Value sigmoid(const Value& x);
/// The libm function `name` ("log", "pow"), in its float or double form as the first argument's type asks.
Value libm(const std::string& name, const std::vector<Value>& args);
/// These two give NaN if either operand is NaN.
Value maximum(const Value& a, const Value& b);
Value minimum(const Value& a, const Value& b);
/// `value` in the type of `like`.
Value constant_like(const Value& like, double value);

}  // namespace kiln::topi
