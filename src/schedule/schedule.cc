#include "schedule/schedule.h"

#include <algorithm>

namespace kiln {

Tail safe_tail(const Dim& extent, int64_t factor, bool may_recompute) {
  if (floor_mod(extent, factor).is(0)) return Tail::kNone;
  return may_recompute && extent.lower_bound() >= factor ? Tail::kShift : Tail::kGuard;
}

Halide::Stage Stage::halide() const {
  Halide::Func func = definition_->func;
  return update_ ? func.update(0) : Halide::Stage(func);
}

Halide::VarOrRVar Stage::loop_named(const std::string& name) const {
  const Halide::Internal::Function function = definition_->func.function();
  for (const auto& loop : (update_ ? function.update(0) : function.definition()).schedule().dims()) {
    if (loop.var == name || loop.var.ends_with("." + name)) return {name, loop.is_rvar()};
  }
  throw InternalError(fmt::format("stage {} has no loop {}", definition_->name, name));
}

Stage& Stage::record(const std::string& step) {
  const bool is_initial = !update_ && definition_->update;
  schedule_->trace_ += fmt::format("{}{}: {}\n", definition_->name, is_initial ? ".initial" : "", step);
  return *this;
}

Stage& Stage::split(const std::string& loop, const std::string& outer, const std::string& inner, int64_t factor,
                    Tail tail) {
  const Halide::VarOrRVar whole = loop_named(loop);
  // Halide finds that a guard is idle when the factor divides the extent.
  const auto strategy = tail == Tail::kShift ? Halide::TailStrategy::ShiftInwards : Halide::TailStrategy::GuardWithIf;
  halide().split(whole, {outer, whole.is_rvar}, {inner, whole.is_rvar}, static_cast<int>(factor), strategy);
  const char* name = tail == Tail::kNone ? "none" : tail == Tail::kShift ? "shift" : "guard";
  return record(fmt::format("split {} by {} -> {} {} tail={}", loop, factor, outer, inner, name));
}

Stage& Stage::fuse(const std::string& outer, const std::string& inner, const std::string& fused) {
  const Halide::VarOrRVar first = loop_named(outer);
  halide().fuse(loop_named(inner), first, {fused, first.is_rvar});
  return record(fmt::format("fuse {} {} -> {}", outer, inner, fused));
}

Stage& Stage::reorder(const Names& loops) {
  if (loops.size() < 2) return *this;
  std::vector<Halide::VarOrRVar> order;
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) order.push_back(loop_named(*loop));
  halide().reorder(order);
  return record(fmt::format("reorder {}", fmt::join(loops, " ")));
}

Stage& Stage::vectorize(const std::string& loop) {
  halide().vectorize(loop_named(loop));
  return record("vectorize " + loop);
}

Stage& Stage::unroll(const Names& loops) {
  for (const std::string& loop : loops) halide().unroll(loop_named(loop));
  return record(fmt::format("unroll {}", fmt::join(loops, " ")));
}

Stage& Stage::parallel(const std::string& loop) {
  halide().parallel(loop_named(loop));
  return record("parallel " + loop);
}

Stage& Stage::peel_borders(const std::string& loop) {
  schedule_->peeled_[{definition_->name, update_}].push_back(loop);
  return record("peel_borders " + loop);
}

Stage& Stage::compute_at(const Stage& consumer, const std::string& loop) {
  const Halide::LoopLevel level(consumer.definition_->func, consumer.loop_named(loop));
  Halide::Func(definition_->func).compute_at(level);
  schedule_->placed_.insert(definition_->name);
  return record(fmt::format("compute_at {}.{}", consumer.definition_->name, loop));
}

Stage& Stage::compute_tile_at(const Stage& consumer, const std::string& loop, int points) {
  compute_at(consumer, loop);
  Halide::Func func = definition_->func;
  int position = 0;
  for (const Axis& axis : definition_->axes) {
    if (position++ < points) {
      func.bound_extent(Halide::Var(axis.name), 1);
    } else {
      func.bound(Halide::Var(axis.name), 0, schedule_->pipeline_.index(axis.extent));
    }
  }
  return record(fmt::format("tile_after {}", points));
}

Stage& Stage::pad_storage(const std::string& axis, int64_t extent) {
  Halide::Func(definition_->func).bound_storage(Halide::Var(axis), static_cast<int>(extent));
  return record(fmt::format("pad_storage {} to {}", axis, extent));
}

Stage& Stage::prefetch(const std::string& buffer, const std::string& loop, int64_t advance, int64_t distance,
                       const std::string& turn_loop, int64_t turns) {
  schedule_->prefetches_.push_back({definition_->name, loop, buffer, advance, distance, turn_loop, turns});
  return record(fmt::format("prefetch {} in {} step {} ahead {} over {} turns {}", buffer, loop, advance, distance,
                            turn_loop, turns));
}

Stage Schedule::stage(const std::string& name) {
  const StageDefinition* definition = pipeline_.find_stage(name);
  ensure(definition != nullptr, "no stage is named " + name);
  return {*this, *definition, definition->update.has_value()};
}

int64_t Schedule::knob(const std::string& name, int64_t value) {
  trace_ += fmt::format("knob {} = {}\n", name, value);
  return value;
}

void Schedule::finish() {
  for (const StageDefinition& definition : pipeline_.stages()) {
    // Each loop that Halide partitions multiplies the code, so it does only those that were asked for.
    for (const bool update : {false, true}) {
      if (update && !definition.update) continue;
      const Stage loops(*this, definition, update);
      loops.halide().never_partition_all();
      for (const std::string& loop : peeled_[{definition.name, update}]) {
        loops.halide().partition(loops.loop_named(loop), Halide::Partition::Auto);
      }
    }
    const bool is_output = std::ranges::count(pipeline_.outputs(), definition.name, &BufferDefinition::stage) > 0;
    if (is_output || placed_.contains(definition.name)) continue;
    Halide::Func func = definition.func;
    func.compute_root();
    for (const Axis& axis : definition.axes) func.bound(Halide::Var(axis.name), 0, pipeline_.index(axis.extent));
  }
}

}  // namespace kiln
