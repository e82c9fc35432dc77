// The step `rfactor`, which takes a reduction in independent pieces and then combines those.
#include <algorithm>

#include "schedule/restructure.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;

/// Integers wrap by way of their unsigned type.
Value unwrapped(const Value& value) {
  const auto* bits = value.as<hi::Reinterpret>();
  return bits != nullptr && !bits->type.is_float() && !bits->value.type().is_float() ? unwrapped(bits->value) : value;
}

/// The operands of a minimum or a maximum that passes NaN on: `is_nan(b) ? b : a < b ? b : a`, or with `b < a`.
std::optional<std::pair<Value, Value>> float_extreme(const Value& value) {
  const auto* outer = value.as<hi::Select>();
  const auto* test = outer != nullptr ? outer->condition.as<hi::Call>() : nullptr;
  const auto* inner = outer != nullptr ? outer->false_value.as<hi::Select>() : nullptr;
  const auto* less = inner != nullptr ? inner->condition.as<hi::LT>() : nullptr;
  if (test == nullptr || less == nullptr || !test->name.starts_with("is_nan")) return std::nullopt;
  const Value &a = inner->false_value, &b = inner->true_value;
  const bool compares = (less->a.same_as(a) && less->b.same_as(b)) || (less->a.same_as(b) && less->b.same_as(a));
  return compares && test->args[0].same_as(b) && outer->true_value.same_as(b) ? std::optional(std::pair(a, b))
                                                                              : std::nullopt;
}

/// Where step `step` of piece `piece` lies along the whole axis, and whether it is a step that counts.
struct Dealing {
  Value position, counts;
};

/// The marks let `peel_borders` give all but the last run a body with no test.
Dealing deal(Pipeline& pipeline, const Dim& extent, const Dim& length, const Value& outer, const Value& inner) {
  const Value first = outer * pipeline.index(length), end = pipeline.index(extent);
  if (floor_mod(extent, length).is(0)) return {first + inner};
  // A last run moves back, so that its loads stay whole vectors, and the steps that it repeats do not count.
  if (less_equal(length, extent).is(1)) {
    const Value last = pipeline.index(extent - length);
    return {Halide::min(Halide::likely(first), last) + inner, first - last <= inner};
  }
  return {Halide::min(Halide::likely(first + inner), end - 1), first + inner < end};
}

}  // namespace

std::optional<Combination> Combination::of(const StageDefinition& stage) {
  if (stage.kind != StageDefinition::Kind::kReduce) return std::nullopt;
  const Value& update = stage.update->value;
  const Value top = unwrapped(update);
  const bool is_logical = top.as<hi::Or>() != nullptr || top.as<hi::And>() != nullptr;
  const bool is_extreme = is_logical || top.as<hi::Min>() != nullptr || top.as<hi::Max>() != nullptr;
  std::optional<std::pair<Value, Value>> operands = float_extreme(top);
  if (is_extreme || top.as<hi::Add>() != nullptr || top.as<hi::Mul>() != nullptr)
    operands.emplace(operands_of(top)[0], operands_of(top)[1]);
  if (!operands) return std::nullopt;

  const auto typed = [&](const Value& value) {
    const auto* bits = value.as<hi::Reinterpret>();
    return value.type() != update.type() && bits != nullptr ? bits->value : value;
  };
  const Value so_far = typed(operands->first), term = typed(operands->second);
  if (as_read(so_far) == nullptr || as_read(so_far)->name != stage.name || term.type() != update.type() ||
      Dependencies()(term).reads.contains(stage.name)) {
    return std::nullopt;
  }
  const Kind kind = top.as<hi::Add>() != nullptr   ? Kind::kSum
                    : top.as<hi::Mul>() != nullptr ? Kind::kProduct
                                                   : Kind::kExtreme;
  return Combination{kind, so_far, term, update};
}

Value Combination::operator()(const Value& a, const Value& b) const {
  return replaced(update, [&](const Value& part) {
    return part.same_as(so_far) ? a : part.same_as(term) ? b : Value();
  });
}

void rfactor(Stages& stages, const Step& step) {
  StageDefinition& stage = stages.stage_of(step);
  const std::optional<Combination> combine = Combination::of(stage);
  if (!combine) {
    throw step_error(step, fmt::format("{} is not a sum, a product, a minimum or a maximum", stage.name))
        .help("only those can be taken in any order");
  }
  const auto along = std::ranges::find(stage.domain, step.names[0], &Axis::name);
  if (along == stage.domain.end())
    throw step_error(step, fmt::format("{} does not reduce over {}", stage.name, quote(step.names[0])), 0);
  const bool takes_turns = step.names[1] == "lanes";
  if (!takes_turns && step.names[1] != "parts")
    throw step_error(step, fmt::format("pieces cannot be {}", quote(step.names[1])), 1).help("write lanes or parts");
  constexpr int64_t kMostPieces = 1 << 16;
  const int64_t count = step.numbers[0];
  if (count < 1 || count > kMostPieces)
    throw step_error(step, fmt::format("cannot make {} pieces", count)).help(fmt::format("give 1 to {}", kMostPieces));
  const Axis piece{step.names[3], count};
  if (std::ranges::count(loops_of(stage), piece.name, &Axis::name) > 0)
    throw step_error(step, fmt::format("{} already has an axis {}", stage.name, piece.name), 3)
        .help("choose another name");

  StageDefinition pieces = stage;
  pieces.name = step.names[2];
  pieces.axes.insert(takes_turns ? pieces.axes.end() : pieces.axes.begin(), piece);
  const Dim steps = ceil_div(along->extent, count);
  pieces.domain[along - stage.domain.begin()].extent = steps;
  const Value own = Halide::Var(along->name), which = Halide::Var(piece.name);
  const Dealing dealt = takes_turns ? deal(stages.pipeline(), along->extent, count, own, which)
                                    : deal(stages.pipeline(), along->extent, steps, which, own);
  // Parts that are rounded up may lie wholly past the end, even where their length divides the whole.
  const Dealing exact = !takes_turns && !dealt.counts.defined() && steps * count != along->extent
                            ? Dealing{Halide::min(dealt.position, stages.pipeline().index(along->extent) - 1),
                                      dealt.position < stages.pipeline().index(along->extent)}
                            : dealt;
  const auto moved = [&](const Value& value) { return substituted(value, {{along->name, exact.position}}); };
  Value term = moved(combine->term);
  if (combine->kind != Combination::Kind::kExtreme) {
    pieces.initial = hi::make_const(term.type(), combine->kind == Combination::Kind::kSum ? 0 : 1);
    if (exact.counts.defined()) term = Halide::select(exact.counts, Halide::likely(term), pieces.initial);
  }
  const Indices at = variables_named(pieces.axes);
  pieces.update = Write{at, (*combine)(read_of(pieces, at), term), moved(stage.update->condition)};

  stage.domain = {piece};
  stage.update = Write{stage.update->at, (*combine)(combine->so_far, read_of(pieces, at))};
  stages.insert(step, std::move(pieces));
}

}  // namespace kiln
