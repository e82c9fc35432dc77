#include "schedule/launch.h"

#include <algorithm>

#include "schedule/check.h"
#include "schedule/lanes.h"

namespace kiln {
namespace {

using Kind = Step::Kind;
using StagePtr = const StageDefinition*;

bool is_gpu_space(const std::string& space) { return space == "shared" || space == "registers"; }

void refuse_cpu_step(const Step& step) {
  if (step.kind == Kind::kParallel) {
    throw step_error(step, "this kernel runs on a GPU, where `parallel` has no meaning")
        .help(fmt::format("write `bind {0} to block` or `bind {0} to thread`", step.names[0]));
  }
  if (step.kind == Kind::kPrefetch || step.kind == Kind::kTensorize || step.kind == Kind::kStoreAt ||
      step.kind == Kind::kSpecialize || step.kind == Kind::kReorderStorage)
    throw step_error(step, "this kernel runs on a GPU, which does not have this step").help("remove it");
  if (step.kind == Kind::kStoreIn && !is_gpu_space(step.names[0])) {
    throw step_error(step, fmt::format("a GPU has no memory named {}", quote(step.names[0])), 0)
        .help("write shared or registers");
  }
}

class LaunchPlanner {
 public:
  LaunchPlanner(Pipeline& pipeline, std::vector<Step> steps)
      : pipeline_(pipeline), steps_(std::move(steps)), nests_(check_steps(pipeline, steps_)) {}

  LaunchPlan run() && {
    for (const Step& step : steps_) check_place(step);
    for (const StageDefinition& stage : pipeline_.stages()) {
      if (find_placement(stage.name, steps_) != nullptr) continue;
      const bool is_output = std::ranges::count(pipeline_.outputs(), stage.name, &BufferDefinition::stage) > 0;
      if (!is_output) plan_.temporaries.push_back(&stage);
      if (nests_.contains({&stage, true})) add_launch(&stage, true);
      add_launch(&stage, false);
    }
    return std::move(plan_);
  }

 private:
  struct Counts {
    Dim blocks = 1;
    int64_t threads = 1;
  };

  /// The step that bound a loop around the stage to threads, or null.
  [[nodiscard]] const Step* thread_loop_around(StagePtr stage) const {
    const Step* placement = find_placement(stage->name, steps_);
    if (placement == nullptr) return nullptr;
    const StagePtr consumer = pipeline_.find_stage(placement->names[0]);
    const LoopNest& nest = nests_.at({consumer, false});
    for (const LoopNest::Loop& loop : std::span(nest.loops()).first(nest.find(*placement, 1) + 1)) {
      if (loop.is_bound_to("thread")) return loop.marked;
    }
    return thread_loop_around(consumer);
  }

  void check_place(const Step& step) const {
    const StagePtr stage = pipeline_.find_stage(step.stage);
    const Step* placement = find_placement(stage->name, steps_);
    if (placement == nullptr && (step.kind == Kind::kStoreIn || step.kind == Kind::kPadStorage)) {
      throw step_error(step, fmt::format("{} is computed whole, so it lies in the GPU's main memory", step.stage))
          .help("compute it at a loop of its reader, or remove this step");
    }
    if (step.kind == Kind::kVectorizeReduction && needs_lane_marks(*stage))
      throw step_error(step, "this kernel runs on a GPU, which cannot take this reduction across lanes")
          .help("unroll it");
    if (placement != nullptr && step.kind == Kind::kBind && step.names[1] == "block") {
      throw step_error(step, fmt::format("{} is computed within one block, by `{}`", step.stage, to_string(*placement)),
                       1)
          .help("bind its loops to threads, or compute it whole");
    }
    const bool needs_a_block = step.kind == Kind::kBind || (step.kind == Kind::kStoreIn && step.names[0] == "shared");
    if (const Step* outer = needs_a_block ? thread_loop_around(stage) : nullptr) {
      throw step_error(step,
                       fmt::format("{} is computed within one thread, because of `{}`", step.stage, to_string(*outer)))
          .help("compute it at a loop outside those that are bound to threads");
    }
  }

  static Definition definition_of(StagePtr stage, bool initial) { return {stage->name, stage->update && !initial}; }

  /// Numbers a definition's bound loops.
  Counts bind(StagePtr stage, bool initial) {
    Counts counts;
    std::vector<BoundLoop> bound;
    const std::vector<LoopNest::Loop>& loops = nests_.at({stage, initial}).loops();
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
      if (loop->is_bound_to("block")) {
        const Dim extent = loop->extent.exact.value();
        bound.push_back({loop->name, Among::kBlocks, pipeline_.index(counts.blocks), pipeline_.index(extent)});
        counts.blocks = counts.blocks * extent;
      } else if (loop->is_bound_to("thread")) {
        const int64_t extent = std::max<int64_t>(loop->extent.most, 1);
        bound.push_back({loop->name, Among::kThreads, pipeline_.index(counts.threads), pipeline_.index(extent)});
        counts.threads *= extent;
        if (counts.threads <= kMostThreads) continue;
        throw step_error(*loop->marked,
                         fmt::format("with {}, a block would have {} threads, and its limit is {}", loop->name,
                                     with_separators(counts.threads), with_separators(kMostThreads)),
                         0)
            .help("split the loop, and bind the inner part");
      }
    }
    plan_.bound[definition_of(stage, initial)] = {bound.rbegin(), bound.rend()};
    return counts;
  }

  /// The same for everything that is computed inside a stage's loops. Gives the most threads that any of it has.
  int64_t bind_inside(StagePtr consumer) {
    int64_t threads = 1;
    for (const Step& step : steps_) {
      if (!step.is_placement() || step.kind == Kind::kInline || step.names[0] != consumer->name) continue;
      const StagePtr stage = pipeline_.find_stage(step.stage);
      if (nests_.contains({stage, true})) threads = std::max(threads, bind(stage, true).threads);
      threads = std::max({threads, bind(stage, false).threads, bind_inside(stage)});
    }
    return threads;
  }

  void add_launch(StagePtr stage, bool initial) {
    const Counts own = bind(stage, initial);
    plan_.launches.push_back(
        {definition_of(stage, initial), own.blocks, initial ? own.threads : std::max(own.threads, bind_inside(stage))});
  }

  Pipeline& pipeline_;
  std::vector<Step> steps_;
  LoopNests nests_;
  LaunchPlan plan_;
};

}  // namespace

LaunchPlan plan_launches(Pipeline& pipeline, std::vector<Step> steps) {
  for (const Step& step : steps) refuse_cpu_step(step);
  return LaunchPlanner(pipeline, std::move(steps)).run();
}

void refuse_gpu_steps(const std::vector<Step>& steps, const Target& target) {
  for (const Step& step : steps) {
    // An accelerator may give its buffers any names.
    const bool is_in_gpu = step.kind == Kind::kStoreIn && is_gpu_space(step.names[0]) && target.accelerator.empty();
    if (step.kind != Kind::kBind && !is_in_gpu) continue;
    throw step_error(step, "this step is for a GPU, but the kernel runs on the CPU")
        .help(target.has_gpu() ? "the offload report says why; use parallel and vectorize for it"
                               : "compile for the target cuda or opencl, or use parallel and vectorize");
  }
}

}  // namespace kiln
