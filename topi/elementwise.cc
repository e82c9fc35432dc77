#include "topi/arithmetic.h"
#include "topi/compute.h"
#include "topi/math.h"

namespace kiln::topi {
namespace {

using Halide::Internal::make_const;
using Halide::Internal::make_zero;

void unary(const std::string& op, const std::function<Value(const Value&)>& function) {
  ComputeEntry::declare(op, [function](const Compute& c) -> Tensor {
    return c.result([function, x = c.input(0)](const Indices& at) { return function(x(at)); });
  });
}

void binary(const std::string& op, const std::function<Value(const Value&, const Value&)>& function) {
  ComputeEntry::declare(op, [function](const Compute& c) -> Tensor {
    return c.result([function, a = c.input(0), b = c.input(1)](const Indices& at) {
      return function(broadcast_read(a, at), broadcast_read(b, at));
    });
  });
}

Value absolute(const Value& x) {
  if (x.type().is_uint()) return x;
  return x.type().is_float() ? without_sign(x) : select(x < 0, negate(x), x);
}

Value sign(const Value& x) {
  const Value unless_negative = select(x > 0, make_const(x.type(), 1), x);
  return x.type().is_uint() ? unless_negative : select(x < 0, make_const(x.type(), -1), unless_negative);
}

Value shift(const Value& x, const Value& count, bool left) {
  const Halide::Type bits = x.type().with_code(Halide::Type::UInt);
  const Value amount = Halide::cast(bits, count);
  const Value safe_amount = amount & make_const(bits, bits.bits() - 1);
  const Value shifted = left ? Halide::cast(bits, x) << safe_amount : Halide::cast(bits, x) >> safe_amount;
  return Halide::cast(x.type(), select(amount < bits.bits(), shifted, make_zero(bits)));
}

bool declare_arithmetic() {
  unary("copy", [](const Value& x) { return x; });
  unary("neg", negate);
  unary("abs", absolute);
  unary("sign", sign);
  unary("relu", [](const Value& x) { return select(x < 0, make_zero(x.type()), x); });
  binary("add", add);
  binary("sub", subtract);
  binary("mul", multiply);
  binary("div", divide);
  binary("mod", modulo);
  binary("rem", remainder);
  binary("pow", power);
  binary("min", lesser_of);
  binary("max", greater_of);
  return true;
}

bool declare_logic() {
  binary("equal", [](const Value& a, const Value& b) { return a == b; });
  binary("less", [](const Value& a, const Value& b) { return a < b; });
  // Halide turns a <= b into !(b < a), which holds for NaN.
  binary("less_equal", [](const Value& a, const Value& b) { return a.type().is_float() ? a < b || a == b : a <= b; });
  unary("is_nan", [](const Value& x) { return topi::is_nan(x); });
  unary("is_inf", [](const Value& x) { return topi::is_inf(x); });
  unary("not", [](const Value& x) { return x.type().is_bool() ? !x : ~x; });
  binary("and", [](const Value& a, const Value& b) { return a.type().is_bool() ? a && b : a & b; });
  binary("or", [](const Value& a, const Value& b) { return a.type().is_bool() ? a || b : a | b; });
  binary("xor", [](const Value& a, const Value& b) { return a.type().is_bool() ? a != b : a ^ b; });
  binary("shift_left", [](const Value& x, const Value& count) { return shift(x, count, true); });
  binary("shift_right", [](const Value& x, const Value& count) { return shift(x, count, false); });
  return true;
}

bool declare_float_functions() {
  unary("sqrt", [](const Value& x) { return Halide::sqrt(x); });
  unary("floor", [](const Value& x) { return Halide::floor(x); });
  unary("ceil", [](const Value& x) { return Halide::ceil(x); });
  unary("round", [](const Value& x) { return Halide::round(x); });
  unary("exp", exp);
  unary("erf", erf);
  unary("tanh", tanh);
  unary("sigmoid", sigmoid);
  for (const char* name : {"expm1", "log", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh",
                           "asinh", "acosh", "atanh"})
    unary(name, [name](const Value& x) { return libm(name, {x}); });
  return true;
}

[[maybe_unused]] const bool kDeclared = declare_arithmetic() && declare_logic() && declare_float_functions();

Tensor where(const Compute& c) {
  return c.result([c](const Indices& at) {
    return select(broadcast_read(c.input(0), at), broadcast_read(c.input(1), at), broadcast_read(c.input(2), at));
  });
}
KILN_COMPUTE("where", where);

}  // namespace
}  // namespace kiln::topi
