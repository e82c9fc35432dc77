#include "schedule/schedule.h"

#include <algorithm>

#include "schedule/apply.h"
#include "schedule/check.h"
#include "schedule/restructure.h"

namespace kiln {

using Kind = Step::Kind;

Tail safe_tail(const Dim& extent, int64_t factor, bool may_recompute) {
  if (floor_mod(extent, factor).is(0)) return Tail::kNone;
  return may_recompute && extent.lower_bound() >= factor ? Tail::kShift : Tail::kGuard;
}

Stage& Stage::record(Kind kind, Names names, Ints numbers) {
  schedule_->steps_.push_back({.kind = kind,
                               .stage = definition_->name,
                               .initial = !update_ && definition_->update.has_value(),
                               .names = std::move(names),
                               .numbers = std::move(numbers)});
  return *this;
}

Stage& Stage::split(const std::string& loop, const std::string& outer, const std::string& inner, int64_t factor,
                    Tail tail) {
  const char* name = tail == Tail::kNone ? "none" : tail == Tail::kShift ? "shift" : "guard";
  return record(Kind::kSplit, {loop, outer, inner, name}, {factor});
}

Stage& Stage::fuse(const std::string& outer, const std::string& inner, const std::string& fused) {
  return record(Kind::kFuse, {outer, inner, fused});
}

Stage& Stage::reorder(const Names& loops) { return loops.size() < 2 ? *this : record(Kind::kReorder, loops); }

Stage& Stage::vectorize(const std::string& loop) { return record(Kind::kVectorize, {loop}); }

Stage& Stage::vectorize_reduction(const std::string& loop) { return record(Kind::kVectorizeReduction, {loop}); }

Stage& Stage::unroll(const Names& loops) { return loops.empty() ? *this : record(Kind::kUnroll, loops); }

Stage& Stage::parallel(const std::string& loop) { return record(Kind::kParallel, {loop}); }

Stage& Stage::bind(const std::string& loop, Among among) {
  return record(Kind::kBind, {loop, among == Among::kBlocks ? "block" : "thread"});
}

Stage& Stage::peel_borders(const std::string& loop) { return record(Kind::kPeelBorders, {loop}); }

Stage& Stage::compute_at(const Stage& consumer, const std::string& loop) {
  return record(Kind::kComputeAt, {consumer.definition_->name, loop});
}

Stage& Stage::compute_tile_at(const Stage& consumer, const std::string& loop, int points) {
  return record(Kind::kComputeTileAt, {consumer.definition_->name, loop}, {points});
}

Stage& Stage::compute_inline() { return record(Kind::kInline, {}); }

Stage& Stage::store_in(const std::string& space) { return record(Kind::kStoreIn, {space}); }

Stage& Stage::tensorize(const std::string& loop, const std::string& intrinsic) {
  return record(Kind::kTensorize, {loop, intrinsic});
}

Stage& Stage::pad_storage(const std::string& axis, int64_t extent) {
  return record(Kind::kPadStorage, {axis}, {extent});
}

Stage& Stage::prefetch(const std::string& buffer, const std::string& loop, int64_t advance, int64_t distance,
                       const std::string& turn_loop, int64_t turns) {
  return record(Kind::kPrefetch, {buffer, loop, turn_loop}, {advance, distance, turns});
}

Stage Schedule::stage(const std::string& name) {
  const StageDefinition* definition = pipeline_.find_stage(name);
  ensure(definition != nullptr, "no stage is named " + name);
  return {*this, *definition, definition->update.has_value()};
}

int64_t Schedule::knob(const std::string& name, int64_t usual, Ints choices) {
  ensure(std::ranges::count(knobs_, name, &Knob::name) == 0, "two knobs are named " + name);
  const auto given = std::ranges::find(wanted_.knobs, name, &Knob::name);
  choices.push_back(usual);
  // A knob with choices comes from another kernel of the same weights, so its value is possible, if slow.
  if (given != wanted_.knobs.end() && wanted_.is_approximate && !given->choices.empty())
    choices.push_back(given->value);
  std::ranges::sort(choices);
  choices.erase(std::ranges::unique(choices).begin(), choices.end());

  int64_t value = usual;
  if (given != wanted_.knobs.end()) {
    value = std::clamp(given->value, choices.front(), choices.back());
    if (value != given->value && !wanted_.is_approximate) {
      const SourceLine& source = given->source;
      throw error_at(source, source.number_column(), fmt::format("the knob {} cannot be {} here", name, given->value))
          .help(fmt::format("give a value from {} to {}", choices.front(), choices.back()));
    }
  }
  knobs_.push_back({.name = name, .value = value, .choices = std::move(choices)});
  return value;
}

int64_t Schedule::step_knob(const std::string& name, int64_t usual, Ints choices) {
  const int64_t value = knob(name, usual, std::move(choices));
  knobs_.back().shapes_stages = false;
  return value;
}

std::vector<Step> Schedule::with_supplied(const std::vector<Step>& wanted) const {
  const auto is_supplied = [&](const std::string& stage) { return std::ranges::count(supplied_, stage) > 0; };
  if (supplied_.empty() || wanted.empty() || std::ranges::any_of(wanted, is_supplied, &Step::stage)) return wanted;
  std::vector<Step> all = wanted;
  std::ranges::copy_if(steps_, std::back_inserter(all), is_supplied, &Step::stage);
  try {
    std::vector<Step> trial = all;
    check_steps(pipeline_, trial);
  } catch (const Error&) {
    // The trace has other loops than the template places these stages in, so they are computed whole.
    std::erase_if(all, [&](const Step& step) {
      return is_supplied(step.stage) && step.is_placement() && !is_supplied(step.names[0]);
    });
  }
  return all;
}

void Schedule::finish() {
  for (const Knob& given : wanted_.knobs) {
    if (wanted_.is_approximate || std::ranges::count(knobs_, given.name, &Knob::name) > 0) continue;
    Names names;
    for (const Knob& known : knobs_) names.push_back(known.name);
    throw error_at(given.source, given.source.name_column(),
                   fmt::format("this algorithm has no knob {}", quote(given.name)))
        .help(names.empty() ? "it has none, so remove the line"
                            : fmt::format("its knobs are {}", fmt::join(names, ", ")));
  }
  if (const auto& given = wanted_.steps ? wanted_.steps : automatic_.steps) {
    restructure(pipeline_, *given);
    steps_ = with_supplied(*given);
    check_steps(pipeline_, steps_);
  }
  apply_steps(pipeline_, steps_);
}

std::vector<Prefetch> Schedule::prefetches() const {
  std::vector<Prefetch> all;
  for (const Step& step : steps_) {
    if (step.kind != Kind::kPrefetch) continue;
    all.push_back(
        {step.stage, step.names[1], step.names[0], step.numbers[0], step.numbers[1], step.names[2], step.numbers[2]});
  }
  return all;
}

}  // namespace kiln
