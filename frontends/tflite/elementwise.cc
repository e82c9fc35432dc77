// Arithmetic, comparisons, activations and changes of type.
#include "frontends/tflite/converter.h"
#include "ir/compose/activation.h"
#include "ir/ops/movement.h"
#include "ir/ops/sizes.h"

namespace kiln::tflite_frontend {
namespace {

using Value = const Elementwise&;

void unary(const std::string& name, const std::function<Elementwise(Value)>& formula) {
  declare_converter(name, [formula](const Node& node) -> Expr { return formula(node.operand(0)); });
}

void binary(const std::string& name, const std::function<Elementwise(Value, Value)>& formula) {
  declare_converter(name, [formula](const Node& node) -> Expr {
    const Elementwise x = node.operand(0);
    return formula(x, node.operand(1));
  });
}

template <typename Options>
void arithmetic(const std::string& name, const char* call) {
  declare_converter(name, [call](const Node& node) {
    return activate(node, node.operand(0).apply(call, node.input(1)), node.options<Options>().activation());
  });
}

/// The remainder with the sign of y.
Elementwise floor_remainder(Value x, Value y) {
  if (!is_float(x->dtype())) return x.apply("mod", y);
  const Elementwise rest = x.apply("rem", y);
  return (rest + y).when(rest * y.apply("sign") < 0, rest);
}

bool declare_formulas() {
  using Pair = std::pair<const char*, const char*>;
  for (const auto& [name, call] : {Pair{"ABS", "abs"},
                                   {"CEIL", "ceil"},
                                   {"COS", "cos"},
                                   {"EXP", "exp"},
                                   {"FLOOR", "floor"},
                                   {"LOG", "log"},
                                   {"LOGICAL_NOT", "not"},
                                   {"LOGISTIC", "sigmoid"},
                                   {"NEG", "neg"},
                                   {"RELU", "relu"},
                                   {"ROUND", "round"},
                                   {"SIGN", "sign"},
                                   {"SIN", "sin"},
                                   {"SQRT", "sqrt"},
                                   {"TANH", "tanh"}}) {
    unary(name, [call](Value x) { return x.apply(call); });
  }
  for (const auto& [name, call] : {Pair{"BITWISE_XOR", "xor"},
                                   {"EQUAL", "equal"},
                                   {"LESS", "less"},
                                   {"LESS_EQUAL", "less_equal"},
                                   {"LOGICAL_AND", "and"},
                                   {"LOGICAL_OR", "or"},
                                   {"MAXIMUM", "max"},
                                   {"MINIMUM", "min"},
                                   {"POW", "pow"}}) {
    binary(name, [call](Value x, Value y) { return x.apply(call, y); });
  }
  // The types of the tensors around these say all that they do.
  for (const char* name : {"QUANTIZE", "DEQUANTIZE"}) unary(name, [](Value x) { return x; });
  unary("RELU6", [](Value x) { return x.clamp(0, 6); });
  unary("RELU_N1_TO_1", [](Value x) { return x.clamp(-1, 1); });
  unary("RELU_0_TO_1", [](Value x) { return x.clamp(0, 1); });
  unary("HARD_SWISH", [](Value x) { return x * compose::hard_sigmoid(x, 1.0 / 6, 0.5); });
  unary("ELU", [](Value x) { return compose::elu(x, 1); });
  unary("RSQRT", [](Value x) { return x.number(1) / x.apply("sqrt"); });
  unary("SQUARE", [](Value x) { return x * x; });
  binary("PRELU", [](Value x, Value slope) { return (x * slope).when(x < 0, x); });
  binary("GREATER", [](Value x, Value y) { return x > y; });
  binary("GREATER_EQUAL", [](Value x, Value y) { return y.apply("less_equal", x); });
  binary("NOT_EQUAL", [](Value x, Value y) { return x.apply("equal", y).apply("not"); });
  binary("FLOOR_MOD", floor_remainder);
  binary("FLOOR_DIV", [](Value x, Value y) {
    return is_float(x->dtype()) ? (x / y).apply("floor") : (x - floor_remainder(x, y)) / y;
  });
  binary("SQUARED_DIFFERENCE", [](Value x, Value y) {
    const Elementwise difference = x - y;
    return difference * difference;
  });
  arithmetic<fb::AddOptions>("ADD", "add");
  arithmetic<fb::SubOptions>("SUB", "sub");
  arithmetic<fb::MulOptions>("MUL", "mul");
  arithmetic<fb::DivOptions>("DIV", "div");
  return true;
}
[[maybe_unused]] const bool kDeclared = declare_formulas();

Expr convert_leaky_relu(const Node& node) {
  const Elementwise x = node.operand(0);
  return (x * node.options<fb::LeakyReluOptions>().alpha()).when(x < 0, x);
}

Expr convert_gelu(const Node& node) {
  return compose::gelu(node.operand(0), node.options<fb::GeluOptions>().approximate());
}

Expr convert_add_n(const Node& node) {
  Elementwise sum = node.operand(0);
  for (int index = 1; index < node.input_count(); ++index) sum = sum + node.input(index);
  return sum;
}

Expr convert_select(const Node& node) {
  Builder& b = node.builder();
  Expr condition = node.input(0);
  const Expr x = node.input(1);
  // The first version takes a vector as one condition for each row.
  if (node.type() == "SELECT" && condition.rank() == 1 && x.rank() > 1)
    condition = op::reshape(b, condition, joined(condition.shape(), Shape(x.rank() - 1, 1)));
  return op::where(b, condition, x, node.input(2));
}

Expr convert_cast(const Node& node) { return cast_keeping_sizes(node.builder(), node.stored(0), node.output_type()); }

/// Constants are dense once they are read.
Expr convert_densify(const Node& node) { return node.stored(0); }

KILN_TFLITE_CONVERTER("LEAKY_RELU", convert_leaky_relu);
KILN_TFLITE_CONVERTER("GELU", convert_gelu);
KILN_TFLITE_CONVERTER("ADD_N", convert_add_n);
KILN_TFLITE_CONVERTER("SELECT", convert_select);
KILN_TFLITE_CONVERTER("SELECT_V2", convert_select);
KILN_TFLITE_CONVERTER("CAST", convert_cast);
KILN_TFLITE_CONVERTER("DENSIFY", convert_densify);

}  // namespace
}  // namespace kiln::tflite_frontend
