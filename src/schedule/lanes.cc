#include "schedule/lanes.h"

#include "schedule/restructure.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;

enum class Operator : uint8_t { kAdd, kMul, kMin, kMax };

const std::map<std::string, Operator> kMarks = {{"kiln_lanes_add", Operator::kAdd},
                                                {"kiln_lanes_mul", Operator::kMul},
                                                {"kiln_lanes_min", Operator::kMin},
                                                {"kiln_lanes_max", Operator::kMax}};

/// From Halide's definition, whose reads of the stage itself do not keep it alive.
std::optional<Combination> combination_of(StageDefinition stage) {
  if (stage.kind != StageDefinition::Kind::kReduce) return std::nullopt;
  stage.update->value = as_graph(stage.func.function().update(0).values()[0]);
  return Combination::of(stage);
}

std::string mark_for(const Combination& combination) {
  if (combination.kind == Combination::Kind::kSum) return "kiln_lanes_add";
  if (combination.kind == Combination::Kind::kProduct) return "kiln_lanes_mul";
  const auto* choice = combination.update.as<hi::Select>()->false_value.as<hi::Select>();
  return choice->condition.as<hi::LT>()->a.same_as(combination.so_far) ? "kiln_lanes_max" : "kiln_lanes_min";
}

/// Between a float's bits and a signed integer that is ordered as floats are, either way.
Value flipped(const Value& bits) { return Halide::select(bits < 0, bits ^ bits.type().max(), bits); }

/// An integer on which `operation` is plain: unsigned for what wraps, and for a float one that lets NaN win.
Value plain(const Value& x, Operator operation) {
  if (!x.type().is_float()) return Halide::reinterpret(x.type().with_code(Halide::Type::UInt), x);
  const Halide::Type type = x.type().with_code(Halide::Type::Int);
  const Value bits = Halide::reinterpret(type, x);
  const Value infinity = hi::make_const(type, type.bits() == 32 ? int64_t{0xff} << 23 : int64_t{0x7ff} << 52);
  return Halide::select((bits & type.max()) > infinity, operation == Operator::kMax ? type.max() : type.min(),
                        flipped(bits));
}

Value identity(Operator operation, Halide::Type type) {
  if (operation == Operator::kMax) return type.min();
  return operation == Operator::kMin ? type.max() : hi::make_const(type, operation == Operator::kMul ? 1 : 0);
}

Value combined(Operator operation, const Value& a, const Value& b) {
  if (operation == Operator::kMax) return Halide::max(a, b);
  if (operation == Operator::kMin) return Halide::min(a, b);
  return operation == Operator::kAdd ? a + b : a * b;
}

/// Combines all lanes, by halves.
Value across(Operator operation, const Value& x) {
  const int lanes = x.type().lanes(), half = lanes / 2;
  if (lanes == 1) return x;
  const auto slice = [&](int first, int count) { return hi::Shuffle::make_slice(x, first, 1, count); };
  const Value even = across(operation, combined(operation, slice(0, half), slice(half, half)));
  return lanes % 2 == 0 ? even : combined(operation, even, slice(lanes - 1, 1));
}

class LaneCombiner : public hi::IRMutator {
  using IRMutator::visit;
  hi::Stmt visit(const hi::Store* store) override {
    if (const auto* let = store->value.as<hi::Let>(); let != nullptr && mark_in(store->value) != nullptr) {
      return hi::LetStmt::make(let->name, let->value,
                               mutate(hi::Store::make(store->name, let->body, store->index, store->param,
                                                      store->predicate, store->alignment)));
    }
    const hi::Call* mark = mark_in(store->value);
    if (mark == nullptr) return store;
    const Operator operation = kMarks.at(mark->name);
    const Halide::Type type = mark->type.element_of();
    const Value index =
        store->index.type().is_scalar() ? store->index : hi::simplify(hi::extract_lane(store->index, 0));
    const bool is_whole = hi::is_const_one(store->predicate);

    Value terms = plain(mark->args[1], operation);
    if (!is_whole) terms = Halide::select(store->predicate, terms, identity(operation, terms.type()));
    const Value a = plain(hi::Load::make(type, store->name, index, {}, store->param, hi::const_true(), {}), operation);
    Value result = combined(operation, a, across(operation, terms));
    if (type.is_float()) result = flipped(result);
    const hi::Stmt one =
        hi::Store::make(store->name, hi::common_subexpression_elimination(Halide::reinterpret(type, result)), index,
                        store->param, hi::const_true(), {});
    if (is_whole) return one;
    const Value taken = Halide::cast(Halide::Int(32, store->predicate.type().lanes()), store->predicate);
    return hi::IfThenElse::make(hi::common_subexpression_elimination(across(Operator::kMax, taken) != 0), one);
  }

  static const hi::Call* mark_in(const Value& value) {
    if (const auto* let = value.as<hi::Let>()) return mark_in(let->body);
    const auto* call = value.as<hi::Call>();
    return call != nullptr && kMarks.contains(call->name) ? call : nullptr;
  }
};

}  // namespace

bool takes_any_order(const StageDefinition& stage) { return combination_of(stage).has_value(); }

bool needs_lane_marks(const StageDefinition& stage) {
  if (!stage.update) return false;
  StageDefinition graph = stage;
  graph.update->value = as_graph(stage.update->value);
  const std::optional<Combination> combination = Combination::of(graph);
  if (!combination) return false;
  const Halide::Type type = halide_type(stage.dtype);
  return combination->kind == Combination::Kind::kExtreme ? combination->update.as<hi::Select>() != nullptr
                                                          : type.is_int() && combination->update.as<hi::Reinterpret>();
}

void mark_lanes(const StageDefinition& stage) {
  const Combination combination = combination_of(stage).value();
  // With these arguments, the call has every lane and can be moved out of no loop.
  std::vector<Value> arguments{combination.so_far, combination.term};
  arguments.insert(arguments.end(), stage.domain_variables.begin(), stage.domain_variables.end());
  stage.func.function().update(0).values()[0] = hi::common_subexpression_elimination(
      hi::Call::make(combination.update.type(), mark_for(combination), arguments, hi::Call::PureExtern));
}

hi::Stmt combine_marked_lanes(const hi::Stmt& lowered) { return LaneCombiner().mutate(lowered); }

}  // namespace kiln
