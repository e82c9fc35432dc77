#include "schedule/apply.h"

#include <algorithm>
#include <set>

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

void apply(Pipeline& pipeline, const Step& step) {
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
      if (order.size() > 1) loops.halide().reorder(order);
      break;
    }
    case Kind::kVectorize:
      loops.halide().vectorize(loops[names[0]]);
      break;
    case Kind::kVectorizeReduction:
      loops.halide().atomic().vectorize(loops[names[0]]);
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
    case Kind::kReorderStorage: {
      std::vector<Halide::Var> order;
      for (auto axis = names.rbegin(); axis != names.rend(); ++axis) order.emplace_back(*axis);
      loops.func().reorder_storage(order);
      break;
    }
    default:
      break;
  }
}

}  // namespace

void apply_steps(Pipeline& pipeline, const std::vector<Step>& steps) {
  std::set<std::string> placed;
  for (const BufferDefinition& output : pipeline.outputs()) placed.insert(output.stage);
  for (const Step& step : steps) {
    try {
      apply(pipeline, step);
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
