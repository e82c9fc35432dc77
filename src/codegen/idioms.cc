#include "codegen/idioms.h"

#include <algorithm>
#include <array>

#include "ir/ops/elementwise.h"
#include "schedule/expression.h"
#include "topi/arithmetic.h"
#include "topi/custom.h"
#include "topi/math.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;

Value named_call(Halide::Type type, const std::string& name, const std::vector<Value>& operands) {
  return hi::Call::make(type, name, operands, hi::Call::PureExtern);
}

struct Idiom {
  Value spelt, meant;
};

/// The reference compute of an elementwise operator, on scalars of one type.
Value operation(const std::string& name, DType from, DType to, const std::vector<Value>& operands) {
  Binding call{.op = &Op::get(name), .results = {Expr::variable({to, {}})}};
  if (name == "cast") {
    CastAttrs attrs;
    attrs.to = to;
    call.attrs = attrs;
  }
  std::vector<Tensor> inputs;
  for (const Value& operand : operands) {
    call.args.push_back(Expr::variable({from, {}}));
    inputs.emplace_back(call.args.back().type(), [operand](const Indices&) { return operand; });
  }
  Pipeline unused;
  return topi::compute(unused, call, std::move(inputs)).front()({});
}

constexpr std::array kTypes = {DType::kF32, DType::kF64, DType::kI8,  DType::kI16, DType::kI32,
                               DType::kI64, DType::kU8,  DType::kU16, DType::kU32, DType::kU64};

/// One that contains another comes before it.
std::vector<Idiom> list_idioms() {
  std::vector<Idiom> idioms;
  const Value position = hi::Variable::make(Halide::Int(32), "?position");
  for (const DType dtype : kTypes) {
    const Halide::Type type = halide_type(dtype);
    const Value a = hi::Variable::make(type, "?a"), b = hi::Variable::make(type, "?b");
    const auto add = [&](const Value& spelt, const Value& meant) { idioms.push_back({as_graph(spelt), meant}); };
    const auto call = [&](const Value& spelt, const std::string& name, const std::vector<Value>& operands) {
      add(spelt, named_call(spelt.type(), name, operands));
    };
    if (type.bits() <= 32) {
      call(topi::ranked(a, position, true), "rank_greatest", {a, position});
      call(topi::ranked(a, position, false), "rank_least", {a, position});
    }
    for (const DType to : kTypes) {
      if (to != dtype) add(operation("cast", dtype, to, {a}), hi::Cast::make(halide_type(to), a));
    }
    for (const char* name : {"shift_left", "shift_right"}) {
      if (type.is_float()) break;
      // Before the casts, with which these end.
      idioms.insert(idioms.begin(), {as_graph(operation(name, dtype, dtype, {a, b})), named_call(type, name, {a, b})});
    }
    if (type.is_uint()) continue;
    call(topi::negate(a), "-", {a});
    if (type.is_int()) {
      call(topi::modulo(a, b), "mod", {a, b});
      call(topi::remainder(a, b), "rem", {a, b});
      idioms.insert(idioms.begin(), {as_graph(topi::divide(a, b)), named_call(type, "div", {a, b})});
      add(topi::add(a, b), hi::Add::make(a, b));
      add(topi::subtract(a, b), hi::Sub::make(a, b));
      add(topi::multiply(a, b), hi::Mul::make(a, b));
      continue;
    }
    call(topi::sigmoid(a), "sigmoid", {a});
    call(topi::tanh(a), "tanh", {a});
    call(topi::erf(a), "erf", {a});
    call(topi::exp(a), "exp", {a});
    for (const bool flushes : {false, true}) call(topi::exp_of_nonpositive(a, flushes), "exp", {a});
    call(topi::without_sign(a), "abs", {a});
    add(topi::maximum(a, b), hi::Max::make(a, b));
    add(topi::minimum(a, b), hi::Min::make(a, b));
    add(a < b || a == b, hi::LE::make(a, b));
    // With a constant, these two need no test for NaN.
    const Value number = hi::Variable::make(type, "?number");
    add(Halide::select(a < number, number, a), hi::Max::make(a, number));
    add(Halide::select(number < a, number, a), hi::Min::make(a, number));
  }
  return idioms;
}

class Matcher {
 public:
  Substitution found;

  bool matches(const Value& pattern, const Value& value) {
    if (pattern.type() != value.type()) return false;
    const auto [entry, is_new] = paired_.try_emplace(pattern.get(), value);
    if (!is_new) return entry->second.same_as(value) || hi::graph_equal(entry->second, value);
    if (const auto* hole = pattern.as<hi::Variable>()) {
      const Value& earlier = found.try_emplace(hole->name, value).first->second;
      return (hole->name != "?number" || hi::is_const(value)) && hi::graph_equal(earlier, value);
    }
    // The cast of a constant is a constant.
    if (const auto* cast = pattern.as<hi::Cast>(); cast != nullptr && value.as<hi::UIntImm>() != nullptr)
      return cast->value.as<hi::Variable>() != nullptr && matches(cast->value, Halide::cast(cast->value.type(), value));
    if (pattern.node_type() != value.node_type()) return false;
    if (const auto* call = pattern.as<hi::Call>(); call != nullptr && call->name != value.as<hi::Call>()->name)
      return false;
    const std::vector<Value> parts = operands_of(pattern);
    if (parts.empty()) return hi::equal(pattern, value);
    return std::ranges::equal(parts, operands_of(value), [&](const Value& a, const Value& b) { return matches(a, b); });
  }

 private:
  std::unordered_map<const void*, Value> paired_;
};

}  // namespace

Value as_idiom(const Value& value, const std::function<Value(const Value&)>& operand) {
  static const std::vector<Idiom> idioms = list_idioms();
  for (const Idiom& idiom : idioms) {
    Matcher matcher;
    if (idiom.spelt.node_type() != value.node_type() || !matcher.matches(idiom.spelt, value)) continue;
    for (auto& entry : matcher.found) entry.second = operand(entry.second);
    return substituted(idiom.meant, matcher.found);
  }
  return {};
}

}  // namespace kiln
