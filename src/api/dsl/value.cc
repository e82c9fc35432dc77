// Scalars: their types, and the arithmetic on them.

#include <algorithm>
#include <map>

#include "api/dsl/nodes.h"

namespace kiln::dsl {
namespace {

using custom::ScalarOp;
using Kind = ScalarOp::Kind;

/// Keeps recursion over an expression, ours and Halide's, within a thread's stack.
constexpr int kMaxDepth = 600;

DType type_of(const Value& value) { return value.node().scalar.dtype; }
bool is_size(const Value& value) { return value.node().is(Kind::kSize) && !is_float(type_of(value)); }

bool holds(DType dtype, int64_t number) {
  if (dtype == DType::kBool) return number == 0 || number == 1;
  const int bits = bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0);
  if (number < 0) return is_signed_integer(dtype) && (number >> bits) == -1;
  return bits == 64 || (number >> bits) == 0;
}

Value condition_on_sizes(const Dim& condition) {
  return make_value({.scalar = {.dtype = DType::kBool, .size = condition}});
}

Value with_type(const Value& untyped, DType dtype) {
  ScalarOp scalar = untyped.node().scalar;
  scalar.dtype = dtype;
  if (scalar.kind == Kind::kSize && scalar.size.is_static() && !is_float(dtype) && !holds(dtype, scalar.size.value())) {
    throw error("{} does not fit {}", scalar.size, dtype_name(dtype)).help("cast the other operand to a wider type");
  }
  return make_value({.scalar = scalar, .is_index = dtype == DType::kI32});
}

/// Numbers give way to elements, and so do indices where the elements' type can hold them.
DType common_type(const std::string& function, const Values& operands) {
  std::optional<DType> elements;
  bool has_real = false, has_index = false, has_long = false;
  for (const Value& operand : operands) {
    const Value::Node& node = operand.node();
    if (node.is_untyped || node.is_index) {
      has_real |= node.is(Kind::kReal);
      has_long |= node.scalar.dtype == DType::kI64;
      has_index |= node.is_index && !(node.is_untyped && node.scalar.size.is_static());
    } else if (elements.value_or(node.scalar.dtype) == node.scalar.dtype) {
      elements = node.scalar.dtype;
    } else {
      throw error("the operands of {} have the types {} and {}", function, dtype_name(*elements), operand.dtype())
          .help("cast one of them");
    }
  }
  if (elements && is_float(*elements)) return *elements;
  if (has_real) return DType::kF32;
  if (!elements) return has_long ? DType::kI64 : DType::kI32;
  if (!has_index || *elements == DType::kI32) return *elements;
  return bit_width(*elements) < 32 ? DType::kI32 : DType::kI64;
}

Value converted(const Value& value, DType dtype) {
  const Value::Node& node = value.node();
  if (node.is_untyped && !is_storage_only(dtype) && (is_float(dtype) || node.is(Kind::kSize))) {
    return with_type(value, dtype);
  }
  if (node.scalar.dtype == dtype) return value;
  return make_value(
      {.scalar = {.kind = Kind::kCall, .dtype = dtype, .function = "cast"}, .operands = {settled(value)}});
}

/// Arithmetic on sizes gives sizes, so that it can make shapes and conditions for guards.
std::optional<Value> fold_sizes(const std::string& function, const Values& operands) {
  using Binary = Dim (*)(const Dim&, const Dim&);
  static const std::map<std::string, Binary> arithmetic = {{"add", kiln::operator+ },
                                                            {"sub", kiln::operator- },
                                                             {"mul", kiln::operator* },
                                                              {"floor_divide", floor_div},
                                                              {"mod", floor_mod},
                                                              {"min", kiln::min},
                                                              {"max", kiln::max}};
  static const std::map<std::string, Binary> comparisons = {
      {"less", less}, {"less_equal", less_equal}, {"equal", equal}};
  static const std::map<std::string, Binary> logic = {{"and", both}, {"or", either}};

  // Each letter is an untyped size or a condition on sizes.
  std::string kinds;
  Shape sizes;
  for (const Value& operand : operands) {
    if (!is_size(operand)) return std::nullopt;
    kinds += operand.node().is_untyped ? 's' : type_of(operand) == DType::kBool ? 'c' : '?';
    sizes.push_back(operand.node().scalar.size);
  }
  if (kinds == "s" && function == "neg") return from_dim(-sizes[0]);
  if (kinds == "s" && function == "abs") return from_dim(max(sizes[0], -sizes[0]));
  if (kinds == "c" && function == "not") return condition_on_sizes(negation(sizes[0]));
  if (kinds == "css" && function == "where") return from_dim(select(sizes[0], sizes[1], sizes[2]));
  if (kinds == "ss" && arithmetic.contains(function)) return from_dim(arithmetic.at(function)(sizes[0], sizes[1]));
  const auto& tests = kinds == "ss" ? comparisons : logic;
  const bool may_be_logic =
      kinds == "cc" || ((kinds == "cs" || kinds == "sc") && holds(DType::kBool, sizes[kinds.find('s')].value_or(-1)));
  if ((kinds != "ss" && !may_be_logic) || !tests.contains(function)) return std::nullopt;
  return condition_on_sizes(tests.at(function)(sizes[0], sizes[1]));
}

std::optional<Value> index_arithmetic(const std::string& function, const Values& operands) {
  if (!std::ranges::all_of(operands, [](const Value& x) { return x.node().is_index; })) return std::nullopt;
  if (operands.size() == 1 && function == "neg") return 0 - operands[0];
  if (operands.size() == 1 && function == "abs") return where(operands[0] < 0, -operands[0], operands[0]);
  if (operands.size() != 2) return std::nullopt;
  const std::string name = function == "floor_divide" ? "div" : function;
  const bool divides = (function == "floor_divide" || function == "mod") && is_size(operands[1]) &&
                       operands[1].node().scalar.size.lower_bound() >= 0;
  if (!divides && name != "add" && name != "sub" && name != "mul" && name != "min" && name != "max")
    return std::nullopt;
  return make_value({.scalar = {.kind = Kind::kIndex, .function = name}, .operands = operands, .is_index = true});
}

Value divide(const std::string& function, const Value& a, const Value& b) {
  if (is_float(type_of(a))) return function == "true_divide" ? call("div", {a, b}) : floor(call("div", {a, b}));
  if (function == "true_divide") return call("div", {cast(a, "float32"), cast(b, "float32")});
  const Value quotient = call("div", {a, b});
  return where(call("rem", {a, b}) == a % b, quotient, quotient - 1);
}

Value float_modulo(const Value& a, const Value& b) {
  const Value remainder = call("rem", {a, b});
  return where(remainder != 0 && (remainder < 0) != (b < 0), remainder + b, remainder);
}

bool takes_only_floats(const std::string& function) {
  try {
    custom::call_type(function, {DType::kF32});
  } catch (const Error&) {
    return false;
  }
  try {
    custom::call_type(function, {DType::kI32});
    return false;
  } catch (const Error&) {
    return true;
  }
}

/// In arithmetic a condition counts as 0 or 1, and a function of floats takes an index as one.
Values as_numbers(const std::string& function, Values operands) {
  const bool is_arithmetic =
      function == "add" || function == "sub" || function == "mul" || function.find("div") != std::string::npos;
  for (Value& operand : operands) {
    if (is_arithmetic && type_of(operand) == DType::kBool) operand = where(operand, 1, 0);
    if (operands.size() == 1 && operand.node().is_index && takes_only_floats(function))
      operand = converted(operand, DType::kF32);
  }
  return operands;
}

}  // namespace

Value make_value(Value::Node node) {
  if (node.tensor && node.tensor->node().element) node.depth = node.tensor->node().element->node().depth + 1;
  for (const Value& operand : node.operands) {
    node.depth = std::max(node.depth, operand.node().depth + 1);
    for (const Value::Node* axis : operand.node().free_axes) {
      const bool is_reduced = std::ranges::any_of(node.domain, [&](const Value& x) { return &x.node() == axis; });
      if (!is_reduced && std::ranges::count(node.free_axes, axis) == 0) node.free_axes.push_back(axis);
    }
  }
  if (node.depth > kMaxDepth) {
    throw error("an expression is nested more than {} deep", kMaxDepth)
        .help("write a long sum as a reduction over an axis");
  }
  const auto shared = std::make_shared<Value::Node>(std::move(node));
  if (shared->is(Kind::kAxis)) shared->free_axes = {shared.get()};
  return Value(shared);
}

Value from_dim(const Dim& size) {
  const DType dtype = holds(DType::kI32, size.value_or(0)) ? DType::kI32 : DType::kI64;
  return make_value({.scalar = {.dtype = dtype, .size = size}, .is_untyped = true, .is_index = dtype == DType::kI32});
}

Dim to_dim(const Value& value, const std::string& what) {
  if (is_size(value)) return value.node().scalar.size;
  throw error("{} must be a whole number, or arithmetic on sizes", what)
      .note(is_float(type_of(value)) ? "this is a " + value.dtype() : "this depends on an axis or on elements");
}

Value settled(const Value& value) { return value.node().is_untyped ? with_type(value, type_of(value)) : value; }

Value::Value(double number)
    : Value(make_value({.scalar = {.kind = Kind::kReal, .dtype = DType::kF32, .real = number}, .is_untyped = true})) {}

Value Value::integer(int64_t number) { return from_dim(number); }

std::string Value::dtype() const { return dtype_name(type_of(*this)); }

std::optional<int64_t> Value::known() const {
  return is_size(*this) && node_->scalar.size.is_static() ? std::optional(node_->scalar.size.value()) : std::nullopt;
}

Value cast(const Value& x, const std::string& dtype) {
  const DType type = parse_dtype(dtype);
  return converted(type == DType::kBool ? settled(x) : x, type);
}

Value call(const std::string& function, const Values& given) {
  const Values operands = as_numbers(function, given);
  if (auto folded = fold_sizes(function, operands)) return *folded;
  if (function == "neg" && operands.size() == 1 && operands[0].node().is_untyped)
    return -operands[0].node().scalar.real;

  const int first = function == "where" && !operands.empty() ? 1 : 0;
  Values typed(operands.begin() + first, operands.end());
  const DType common = common_type(function, typed);
  if (is_storage_only(common) && first == 0) {
    throw error("{} cannot compute with elements of {}", function, dtype_name(common)).help("cast them to float32");
  }
  for (Value& operand : typed) operand = converted(operand, common);
  const bool is_index = first == 1 && std::ranges::all_of(typed, [](const Value& x) { return x.node().is_index; });
  if (first == 1)
    typed.insert(typed.begin(), operands[0].node().is_untyped ? converted(operands[0], DType::kBool) : operands[0]);

  if (auto index = index_arithmetic(function, typed)) return *index;
  if ((function == "floor_divide" || function == "true_divide") && typed.size() == 2) {
    return divide(function, typed[0], typed[1]);
  }
  if (function == "mod" && typed.size() == 2 && is_float(common)) return float_modulo(typed[0], typed[1]);
  std::vector<DType> types;
  for (const Value& operand : typed) types.push_back(type_of(operand));
  return make_value({.scalar = {.kind = Kind::kCall, .dtype = custom::call_type(function, types), .function = function},
                     .operands = std::move(typed),
                     .is_index = is_index});
}

Value operator/(const Value& a, const Value& b) {
  return call(is_float(type_of(a)) || is_float(type_of(b)) ? "div" : "floor_divide", {a, b});
}

}  // namespace kiln::dsl
