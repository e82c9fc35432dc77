#include "ir/ops/elementwise.h"

#include <algorithm>

#include "ir/ops/result_shapes.h"
#include "ir/ops/sizes.h"
#include "ir/ops/track.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(CastAttrs);

Shape elementwise_shape(Relation& rel, int arity) {
  if (rel.arg_count() != arity) throw error("expected {} operands, got {}", arity, rel.arg_count());
  Shape shape;
  for (int k = 0; k < arity; ++k) {
    const Shape& operand = rel.tensor(k).shape;
    if (operand.empty()) continue;
    if (shape.empty()) shape = operand;
    if (shape.size() != operand.size())
      throw error("operands of shapes {} and {} differ in rank", shape_text(shape), shape_text(operand));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (operand[axis].is(1) || operand[axis] == shape[axis]) continue;
      if (shape[axis].is(1)) {
        shape[axis] = operand[axis];
        continue;
      }
      rel.require(equal(shape[axis], operand[axis]), "operands have sizes {} and {} on axis {}",
                  {shape[axis], operand[axis], static_cast<int64_t>(axis)});
      shape[axis] = simpler(shape[axis], operand[axis]);
    }
  }
  return shape;
}

namespace {

/// The types that an operator takes.
struct Domain {
  const char* name;
  bool floats, integers, bools;

  [[nodiscard]] bool holds(DType dtype) const {
    if (is_storage_only(dtype)) return false;
    if (dtype == DType::kBool) return bools;
    return is_float(dtype) ? floats : integers;
  }
};
constexpr Domain kFloats = {"floats", true, false, false};
constexpr Domain kIntegers = {"integers", false, true, false};
constexpr Domain kNumbers = {"floats or integers", true, true, false};
constexpr Domain kBits = {"integers or bools", false, true, true};
constexpr Domain kOrdered = {"floats, integers or bools", true, true, true};

void require_same_type(const TensorType& first, const TensorType& second) {
  if (first.dtype != second.dtype)
    throw error("operands have different element types: {} and {}", first, second).help("cast one of them");
}

Op& declare(const char* name, const char* description, int arity, Domain domain, std::optional<DType> result = {}) {
  const auto relation = [=](Relation& rel) -> TensorType {
    Shape shape = elementwise_shape(rel, arity);
    const TensorType& first = rel.tensor(0);
    require_same_type(first, rel.tensor(arity - 1));
    if (!domain.holds(first.dtype))
      throw error("{} takes {}, got {}", name, domain.name, first).help("cast the operand first");
    return {result.value_or(first.dtype), std::move(shape)};
  };
  return Op::declare(name, relation)
      .fusion(Fusion::kElementwise)
      .describe(fmt::format("{}({}): {} For {}.", name, arity == 1 ? "x" : "a, b", description, domain.name));
}

TrackRule unary_rule(Dim (*rule)(const Dim&)) {
  return [rule](const Binding& call) {
    return track_elements(call, [&](const auto& operands, const Ints& at) { return rule(operands[0].at(at)); });
  };
}

TrackRule binary_rule(Dim (*rule)(const Dim&, const Dim&)) {
  return [rule](const Binding& call) {
    return track_elements(
        call, [&](const auto& operands, const Ints& at) { return rule(operands[0].at(at), operands[1].at(at)); });
  };
}

/// Dims have logic but no bitwise operations.
TrackRule only_for_bools(TrackRule rule) {
  return [rule = std::move(rule)](const Binding& call) {
    return call.result().dtype() == DType::kBool ? rule(call) : std::nullopt;
  };
}

Dim truncated_remainder(const Dim& a, const Dim& b) { return select(equal(b, 0), 0, a - trunc_div(a, b) * b); }

bool declare_arithmetic() {
  declare("neg", "-x.", 1, kNumbers).track(unary_rule([](const Dim& x) { return -x; }));
  declare("abs", "The magnitude.", 1, kNumbers).track(unary_rule([](const Dim& x) { return max(x, -x); }));
  declare("sign", "-1, 0 or 1.", 1, kNumbers).track(unary_rule([](const Dim& x) { return clamp(x, -1, 1); }));
  declare("relu", "max(x, 0).", 1, kNumbers).track(unary_rule([](const Dim& x) { return max(x, 0); }));
  declare("add", "a + b.", 2, kNumbers).track(binary_rule([](const Dim& a, const Dim& b) { return a + b; }));
  declare("sub", "a - b.", 2, kNumbers).track(binary_rule([](const Dim& a, const Dim& b) { return a - b; }));
  declare("mul", "a * b.", 2, kNumbers).track(binary_rule([](const Dim& a, const Dim& b) { return a * b; }));
  declare("div", "a / b. Integers truncate, and give 0 if b is 0.", 2, kNumbers).track(binary_rule(trunc_div));
  declare("mod", "The remainder with the sign of b; 0 if b is 0.", 2, kIntegers).track(binary_rule(floor_mod));
  declare("rem", "The remainder with the sign of a; integers give 0 if b is 0.", 2, kNumbers)
      .track(binary_rule(truncated_remainder));
  declare("pow", "a to the power b.", 2, kNumbers);
  declare("min", "The lesser, or NaN if either is.", 2, kOrdered).track(binary_rule(min));
  declare("max", "The greater, or NaN if either is.", 2, kOrdered).track(binary_rule(max));
  return true;
}

bool declare_logic() {
  declare("equal", "a == b.", 2, kOrdered, DType::kBool).track(binary_rule(equal));
  declare("less", "a < b.", 2, kNumbers, DType::kBool).track(binary_rule(less));
  declare("less_equal", "a <= b.", 2, kNumbers, DType::kBool).track(binary_rule(less_equal));
  declare("is_nan", "Whether x is NaN.", 1, kFloats, DType::kBool);
  declare("is_inf", "Whether x is an infinity of either sign.", 1, kFloats, DType::kBool);
  declare("not", "Each bit inverted.", 1, kBits).track(only_for_bools(unary_rule(negation)));
  declare("and", "The bits set in both.", 2, kBits).track(only_for_bools(binary_rule(both)));
  declare("or", "The bits set in either.", 2, kBits).track(only_for_bools(binary_rule(either)));
  declare("xor", "The bits that differ.", 2, kBits).track(only_for_bools(binary_rule([](const Dim& a, const Dim& b) {
    return negation(equal(a, b));
  })));
  declare("shift_left", "a << b; 0 if b is not below the width.", 2, kIntegers);
  declare("shift_right", "a >> b, filling with zeros; 0 if b is not below the width.", 2, kIntegers);
  return true;
}

bool declare_float_functions() {
  for (const char* name : {"sqrt", "exp",  "expm1", "log",  "log1p", "erf",  "floor", "ceil",  "sin",   "cos",
                           "tan",  "asin", "acos",  "atan", "sinh",  "cosh", "tanh",  "asinh", "acosh", "atanh"})
    declare(name, "As the C function of this name.", 1, kFloats);
  declare("sigmoid", "1 / (1 + exp(-x)).", 1, kFloats);
  declare("round", "The nearest integer, with halves going to the even one.", 1, kFloats);
  return true;
}

[[maybe_unused]] const bool kDeclared = declare_arithmetic() && declare_logic() && declare_float_functions();

TensorType where_relation(Relation& rel) {
  Shape shape = elementwise_shape(rel, 3);
  if (rel.tensor(0).dtype != DType::kBool)
    throw error("the condition must be bool, got {}", rel.tensor(0)).help("cast it to bool");
  require_same_type(rel.tensor(1), rel.tensor(2));
  return {rel.tensor(1).dtype, std::move(shape)};
}
Tracked track_where(const Binding& call) {
  return track_elements(call, [](const auto& operands, const Ints& at) {
    return select(operands[0].at(at), operands[1].at(at), operands[2].at(at));
  });
}
KILN_OP("where", where_relation)
    .fusion(Fusion::kElementwise)
    .track(track_where)
    .describe("where(condition, a, b): a where the condition holds, and b elsewhere.");

TensorType cast_relation(Relation& rel) { return {rel.attrs<CastAttrs>().to, elementwise_shape(rel, 1)}; }
Tracked track_cast(const Binding& call) {
  return track_elements(call, [&](const auto& operands, const Ints& at) {
    const Dim& x = operands[0].at(at);
    return call.result().dtype() == DType::kBool ? negation(equal(x, 0)) : x;
  });
}
KILN_OP("cast", cast_relation)
    .attrs<CastAttrs>()
    .fusion(Fusion::kElementwise)
    .track(track_cast)
    .describe(
        "cast(x): The same value in another type. Floats round to nearest, and truncate when they become integers.");

TensorType bitcast_relation(Relation& rel) {
  const TensorType result = cast_relation(rel);
  const DType from = rel.tensor(0).dtype;
  const auto width = [](DType dtype) { return dtype == DType::kBool ? 8 : bit_width(dtype); };
  if (width(from) != width(result.dtype))
    throw error("the {} bits of {} cannot be read as {}, which has {}", width(from), from, result.dtype,
                width(result.dtype))
        .help("choose a type of the same width, or convert the values with Cast");
  return result;
}
KILN_OP("bitcast", bitcast_relation)
    .attrs<CastAttrs>()
    .fusion(Fusion::kElementwise)
    .describe("bitcast(x): The same bits in another type of the same width.");

TensorType copy_relation(Relation& rel) {
  Shape shape = elementwise_shape(rel, 1);
  return {rel.tensor(0).dtype, std::move(shape)};
}
KILN_OP("copy", copy_relation)
    .fusion(Fusion::kElementwise)
    .describe("copy(x): The same elements, in storage of their own.");

}  // namespace

Expr op::cast(Builder& b, const Expr& x, DType to) {
  if (x.dtype() == to) return x;
  CastAttrs attrs;
  attrs.to = to;
  return b.call("cast", {x}, attrs);
}

}  // namespace kiln
