// Arithmetic, logic and comparison.
#include "ir/ops/elementwise.h"

#include <cmath>

#include "frontends/onnx/converter.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

/// Before opset 7, `axis` says where the second operand's axes lie among the first's.
Expr second_operand(Node& node) {
  Expr y = node.input(1);
  if (node.opset() >= 7 || !node.flag("broadcast") || !node.has("axis") || y.rank() == 0) return y;
  const Expr x = node.input(0);
  const int axis = node.axis(node.integer("axis"), x.rank());
  if (axis + y.rank() > x.rank())
    throw error("{} does not fit in {} from axis {}", y.type(), x.type(), axis).help("give an earlier axis");
  Shape shape = y.shape();
  shape.resize(x.rank() - axis, 1);
  return op::reshape(node.builder(), y, std::move(shape));
}

Expr apply_binary(Node& node, std::string_view name) {
  return op::elementwise(node.builder(), name, {node.input(0), second_operand(node)});
}

Converter& unary(const std::string& op_type, const char* name) {
  return Converter::declare(op_type,
                            [name](Node& node) { return op::elementwise(node.builder(), name, {node.input(0)}); });
}

Converter& binary(const std::string& op_type, const char* name) {
  return Converter::declare(op_type, [name](Node& node) { return apply_binary(node, name); });
}

Converter& swapped(const std::string& op_type, const char* name) {
  return Converter::declare(op_type, [name](Node& node) {
    return op::elementwise(node.builder(), name, {second_operand(node), node.input(0)});
  });
}

Elementwise fold_inputs(Node& node, std::string_view name) {
  Elementwise result(node.builder(), node.input(0));
  for (int k = 1; k < node.input_count(); ++k) result = result.apply(name, node.input(k));
  return result;
}

Converter& variadic(const std::string& op_type, const char* name) {
  return Converter::declare(op_type, [name](Node& node) -> Expr { return fold_inputs(node, name); });
}

/// For operators that ONNX allows on integers, where they change nothing.
Converter& rounding(const std::string& op_type, const char* name) {
  return Converter::declare(op_type, [name](Node& node) {
    const Expr x = node.input(0);
    return is_integer(x.dtype()) ? x : op::elementwise(node.builder(), name, {x});
  });
}

bool declare_unary() {
  unary("Abs", "abs");
  unary("Neg", "neg");
  unary("Sign", "sign").since(9);
  unary("Sqrt", "sqrt");
  unary("Exp", "exp");
  unary("Expm1", "expm1").since(29);
  unary("Log", "log");
  unary("Log1p", "log1p").since(29);
  unary("Sin", "sin").since(7);
  unary("Cos", "cos").since(7);
  unary("Tan", "tan").since(7);
  unary("Asin", "asin").since(7);
  unary("Acos", "acos").since(7);
  unary("Atan", "atan").since(7);
  unary("Sinh", "sinh").since(9);
  unary("Cosh", "cosh").since(9);
  unary("Tanh", "tanh");
  unary("Asinh", "asinh").since(9);
  unary("Acosh", "acosh").since(9);
  unary("Atanh", "atanh").since(9);
  unary("Sigmoid", "sigmoid");
  unary("Relu", "relu");
  unary("Not", "not");
  unary("BitwiseNot", "not").since(18);
  rounding("Floor", "floor");
  rounding("Ceil", "ceil");
  rounding("Round", "round").since(11);
  return true;
}

bool declare_binary() {
  binary("Add", "add");
  binary("Sub", "sub");
  binary("Mul", "mul");
  binary("Div", "div");
  binary("And", "and");
  binary("Or", "or");
  binary("Xor", "xor");
  binary("BitwiseAnd", "and").since(18);
  binary("BitwiseOr", "or").since(18);
  binary("BitwiseXor", "xor").since(18);
  binary("Equal", "equal").limits("No strings.");
  binary("Less", "less");
  binary("LessOrEqual", "less_equal").since(12);
  swapped("Greater", "less");
  swapped("GreaterOrEqual", "less_equal").since(12);
  variadic("Sum", "add");
  variadic("Min", "min");
  variadic("Max", "max");
  return true;
}

[[maybe_unused]] const bool kDeclared = declare_unary() && declare_binary();

Expr convert_mean(Node& node) { return fold_inputs(node, "add") / node.input_count(); }
KILN_ONNX_CONVERTER("Mean", convert_mean);

Expr convert_reciprocal(Node& node) {
  const Elementwise x(node.builder(), node.input(0));
  return x.number(1) / x;
}
KILN_ONNX_CONVERTER("Reciprocal", convert_reciprocal);

Expr convert_erf(Node& node) {
  const Elementwise x(node.builder(), node.input(0));
  return x.cast(is_integer(x->dtype()) ? DType::kF64 : x->dtype()).apply("erf").cast(x->dtype());
}
KILN_ONNX_CONVERTER("Erf", convert_erf).since(9);

Expr convert_mod(Node& node) {
  if (node.flag("fmod")) return apply_binary(node, "rem");
  if (!is_float(node.input(0).dtype())) return apply_binary(node, "mod");
  const Elementwise divisor(node.builder(), node.input(1));
  const Elementwise rest(node.builder(), apply_binary(node, "rem"));
  const Elementwise floored = (rest + divisor).when((rest < 0).apply("xor", divisor < 0), rest);
  const Elementwise signed_zero = rest.apply("abs") * divisor.apply("sign");
  return signed_zero.when(rest.apply("equal", 0), floored);
}
KILN_ONNX_CONVERTER("Mod", convert_mod).since(10);

Expr convert_bit_shift(Node& node) {
  if (!node.has("direction")) throw error("the attribute direction is missing").help("set it to LEFT or RIGHT");
  if (node.choice<bool>("direction", {{"LEFT", true}, {"RIGHT", false}}, true)) return apply_binary(node, "shift_left");
  const Elementwise x(node.builder(), node.input(0));
  if (!is_signed_integer(x->dtype())) return apply_binary(node, "shift_right");
  // `shift_right` fills with zeros, so a negative number is shifted as its complement.
  const Elementwise fill = x.number(-1).when(x < 0, 0);
  return x.apply("xor", fill).apply("shift_right", node.input(1)).apply("xor", fill);
}
KILN_ONNX_CONVERTER("BitShift", convert_bit_shift).since(11);

/// The exponent, if it is one constant that does not add axes to the base.
std::optional<double> constant_exponent(const Expr& base, const Expr& exponent) {
  if (!exponent.is_constant() || is_storage_only(exponent.dtype()) || !volume(exponent.shape()).is(1) ||
      exponent.rank() > base.rank())
    return std::nullopt;
  return exponent.to_doubles().front();
}

/// A type that holds both operands of a Pow well enough.
DType power_type(DType base, DType exponent) {
  if (base == exponent) return base;
  return is_integer(base) && is_integer(exponent) ? DType::kI64 : DType::kF64;
}

Expr convert_pow(Node& node) {
  const Elementwise base(node.builder(), node.input(0));
  const Elementwise exponent(node.builder(), second_operand(node));
  // Exporters spell out layer normalization with a square, and GELU with a cube.
  const std::optional<double> known = constant_exponent(base, exponent);
  if (known == 1.0) return base;
  if (known == 2.0) return base * base;
  if (known == 3.0) return base * base * base;
  const DType dtype = power_type(base->dtype(), exponent->dtype());
  return base.cast(dtype).apply("pow", exponent.cast(dtype)).cast(base->dtype());
}
KILN_ONNX_CONVERTER("Pow", convert_pow);

Expr convert_where(Node& node) { return op::where(node.builder(), node.input(0), node.input(1), node.input(2)); }
KILN_ONNX_CONVERTER("Where", convert_where).since(9).keeps_narrow_floats();

Elementwise widened_input(Node& node) {
  const Elementwise x(node.builder(), node.input(0));
  return is_storage_only(x->dtype()) ? x.cast(DType::kF32) : x;
}

Expr convert_is_nan(Node& node) { return widened_input(node).apply("is_nan"); }
KILN_ONNX_CONVERTER("IsNaN", convert_is_nan).since(9);

Expr convert_is_inf(Node& node) {
  const Elementwise x = widened_input(node);
  const bool positive = node.flag("detect_positive", true);
  const bool negative = node.flag("detect_negative", true);
  if (positive && negative) return x.apply("is_inf");
  if (!positive && !negative) return op::zeros(node.builder(), {DType::kBool, x->shape()});
  return x.apply("equal", positive ? HUGE_VAL : -HUGE_VAL);
}
KILN_ONNX_CONVERTER("IsInf", convert_is_inf).since(10);

}  // namespace
}  // namespace kiln::onnx_frontend
