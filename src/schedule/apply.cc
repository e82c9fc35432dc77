#include "schedule/apply.h"

#include <algorithm>
#include <set>

#include "schedule/lanes.h"
#include "schedule/specialize.h"

namespace kiln {
namespace {

using Kind = Step::Kind;

/// One definition of a stage, as Halide has it.
class Loops {
 public:
  Loops(const Pipeline& pipeline, const std::string& name, bool initial) : stage_(pipeline.find_stage(name)) {
    ensure(stage_ != nullptr, "no stage is named " + name);
    update_ = stage_->update && !initial;
  }

  [[nodiscard]] const StageDefinition& stage() const { return *stage_; }
  [[nodiscard]] bool is_update() const { return update_; }
  [[nodiscard]] const Axes& axes() const { return stage_->axes; }
  [[nodiscard]] Halide::Func func() const { return stage_->func; }
  [[nodiscard]] Halide::Stage halide() const { return update_ ? func().update(0) : Halide::Stage(func()); }
  Halide::VarOrRVar operator[](const std::string& name) const {
    const Halide::Internal::Function function = func().function();
    for (const auto& loop : (update_ ? function.update(0) : function.definition()).schedule().dims()) {
      if (loop.var == name || loop.var.ends_with("." + name)) return {name, loop.is_rvar()};
    }
    throw InternalError(fmt::format("stage {} has no loop {}", stage_->name, name));
  }

 private:
  const StageDefinition* stage_;
  bool update_;
};

void place(Pipeline& pipeline, const Loops& loops, const Step& step) {
  const Loops consumer(pipeline, step.names[0], false);
  Halide::Func func = loops.func();
  func.compute_at(Halide::LoopLevel(consumer.func(), consumer[step.names[1]]));
  if (step.kind == Kind::kComputeAt) return;
  for (int64_t position = 0; const Axis& axis : loops.axes()) {
    if (position++ < step.numbers[0]) {
      func.bound_extent(Halide::Var(axis.name), 1);
    } else {
      func.bound(Halide::Var(axis.name), 0, pipeline.index(axis.extent));
    }
  }
}

/// Puts the named items in that order, in the places that they held. Halide lists them innermost first.
template <typename Item>
void permute(std::vector<Item>& items, const Names& names) {
  const std::vector<Item> before = items;
  const auto is_named = [](const Item& item, const std::string& name) {
    return item.var == name || item.var.ends_with("." + name);
  };
  auto next = names.rbegin();
  for (Item& item : items) {
    if (std::ranges::none_of(names, [&](const std::string& name) { return is_named(item, name); })) continue;
    item = *std::ranges::find_if(before, [&](const Item& other) { return is_named(other, *next); });
    ++next;
  }
}

/// Adds to `marked` the stages that need mark_lanes.
void apply(Pipeline& pipeline, const Step& step, std::set<const StageDefinition*>& marked) {
  if (step.changes_stages()) return;
  const Loops loops(pipeline, step.stage, step.initial);
  const Names& names = step.names;
  switch (step.kind) {
    case Kind::kSplit: {
      const Halide::VarOrRVar whole = loops[names[0]];
      // Halide finds that a guard is idle when the factor divides the extent.
      const auto tail = names[3] == "shift" ? Halide::TailStrategy::ShiftInwards : Halide::TailStrategy::GuardWithIf;
      loops.halide().split(whole, {names[1], whole.is_rvar}, {names[2], whole.is_rvar},
                           static_cast<int>(step.numbers[0]), tail);
      break;
    }
    case Kind::kFuse:
      loops.halide().fuse(loops[names[1]], loops[names[0]], {names[2], loops[names[0]].is_rvar});
      break;
    case Kind::kReorder: {
      std::vector<Halide::VarOrRVar> order;
      for (auto loop = names.rbegin(); loop != names.rend(); ++loop) order.push_back(loops[*loop]);
      if (order.size() < 2) break;
      // Halide proves less about the order of a reduction than is so.
      if (loops.is_update() && std::ranges::count(order, true, &Halide::VarOrRVar::is_rvar) > 0 &&
          takes_any_order(loops.stage())) {
        permute(loops.func().function().update(0).schedule().dims(), names);
      } else {
        loops.halide().reorder(order);
      }
      break;
    }
    case Kind::kVectorize:
      loops.halide().vectorize(loops[names[0]]);
      break;
    case Kind::kVectorizeReduction:
      if (needs_lane_marks(loops.stage())) {
        loops.halide().allow_race_conditions().vectorize(loops[names[0]]);
        marked.insert(&loops.stage());
      } else {
        loops.halide().atomic().vectorize(loops[names[0]]);
      }
      break;
    case Kind::kUnroll:
      for (const std::string& loop : names) loops.halide().unroll(loops[loop]);
      break;
    case Kind::kParallel:
      loops.halide().parallel(loops[names[0]]);
      break;
    case Kind::kComputeAt:
    case Kind::kComputeTileAt:
      place(pipeline, loops, step);
      break;
    case Kind::kStoreIn:
      if (names[0] == "stack") loops.func().store_in(Halide::MemoryType::Stack);
      if (names[0] == "heap") loops.func().store_in(Halide::MemoryType::Heap);
      break;
    case Kind::kPadStorage:
      loops.func().bound_storage(Halide::Var(names[0]), static_cast<int>(step.numbers[0]));
      break;
    case Kind::kReorderStorage:
      permute(loops.func().function().schedule().storage_dims(), names);
      break;
    case Kind::kStoreAt: {
      const Loops consumer(pipeline, names[0], false);
      loops.func().store_at(Halide::LoopLevel(consumer.func(), consumer[names[1]]));
      break;
    }
    default:
      break;
  }
}

}  // namespace

void apply_steps(Pipeline& pipeline, const std::vector<Step>& steps) {
  std::set<std::string> placed;
  std::set<const StageDefinition*> marked;
  for (const BufferDefinition& output : pipeline.outputs()) placed.insert(output.stage);
  // A place may name a loop that a later step makes.
  const auto is_place = [](const Step& step) { return step.is_placement() || step.kind == Kind::kStoreAt; };
  std::vector<Step> loops_first = steps;
  std::erase_if(loops_first, is_place);
  std::ranges::copy_if(steps, std::back_inserter(loops_first), is_place);
  for (const Step& step : loops_first) {
    try {
      apply(pipeline, step, marked);
    } catch (const Halide::Error& refusal) {
      if (step.kind == Kind::kReorder || step.kind == Kind::kVectorizeReduction) {
        throw step_error(step,
                         fmt::format("the result of {} may depend on the order of its reduction's steps", step.stage))
            .help("keep the reduction's loops in their order, and one step at a time");
      }
      throw step_error(step, "this step is not possible here").note(refusal.what());
    }
    if (step.is_placement()) placed.insert(step.stage);
  }
  for (const StageDefinition& stage : pipeline.stages()) {
    // Each loop that Halide partitions multiplies the code, so it does only those that were asked for.
    for (const bool initial : {true, false}) Loops(pipeline, stage.name, initial).halide().never_partition_all();
    if (placed.contains(stage.name)) continue;
    Halide::Func func = stage.func;
    func.compute_root();
    for (const Axis& axis : stage.axes) func.bound(Halide::Var(axis.name), 0, pipeline.index(axis.extent));
  }
  for (const Step& step : steps) {
    if (step.kind != Kind::kPeelBorders) continue;
    const Loops loops(pipeline, step.stage, step.initial);
    loops.halide().partition(loops[step.names[0]], Halide::Partition::Auto);
  }
  for (const StageDefinition* stage : marked) mark_lanes(*stage);
  for (const Step& step : steps) {
    if (step.kind == Kind::kSpecialize) specialize(pipeline, step, steps);
  }
}

const Step& step_to_blame(const std::vector<Step>& steps, std::string_view message) {
  const auto is_named = [&](const Step& step) {
    return message.find(step.stage + ".s") != message.npos &&
           std::ranges::any_of(step.names,
                               [&](const std::string& loop) { return message.find("." + loop) != message.npos; });
  };
  const auto found = std::find_if(steps.rbegin(), steps.rend(), is_named);
  return found != steps.rend() ? *found : steps.front();
}

}  // namespace kiln
