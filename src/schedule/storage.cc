#include "schedule/storage.h"

#include <algorithm>

namespace kiln {
namespace {

using Kind = Step::Kind;

/// Steps that size the storage by what one iteration computes, which is less than is then stored.
void refuse_sized_storage(const Step& level, const std::vector<Step>& steps) {
  for (const Step& step : steps) {
    const bool is_sized = step.kind == Kind::kPadStorage || (step.kind == Kind::kStoreIn && step.names[0] != "heap");
    if (step.stage != level.stage || !is_sized) continue;
    throw step_error(step, fmt::format("the storage of {} is settled by `{}`", step.stage, to_string(level)))
        .help("remove one of the two");
  }
}

}  // namespace

void check_storage_order(const StageDefinition& stage, const Step& step) {
  Names axes;
  for (const Axis& axis : stage.axes) axes.push_back(axis.name);
  for (size_t name = 0; name < step.names.size(); ++name) {
    if (std::ranges::count(axes, step.names[name]) == 0) {
      throw step_error(step, fmt::format("the stage {} has no axis {}", stage.name, quote(step.names[name])), name)
          .help(axes.empty() ? "it has none" : fmt::format("it is stored along {}", fmt::join(axes, ", ")));
    }
    if (std::ranges::count(std::span(step.names).first(name), step.names[name]) > 0) {
      throw step_error(step, fmt::format("the axis {} is named twice", step.names[name]), name)
          .help("name each axis once");
    }
  }
}

const Step* find_store_level(const std::string& stage, const std::vector<Step>& steps) {
  const auto found =
      std::ranges::find_if(steps, [&](const Step& step) { return step.stage == stage && step.kind == Kind::kStoreAt; });
  return found == steps.end() ? nullptr : &*found;
}

void check_store_level(const Pipeline& pipeline, const Step& step, const std::vector<Step>& steps,
                       const LoopNests& nests) {
  if (const Step* first = find_store_level(step.stage, steps); first != &step) {
    throw step_error(step, fmt::format("the stage {} is already stored by `{}`", step.stage, to_string(*first)))
        .help("remove one of the two");
  }
  const Step* placement = find_placement(step.stage, steps);
  if (placement == nullptr || placement->kind != Kind::kComputeAt || placement->names[0] != step.names[0]) {
    throw step_error(step, fmt::format("{} has no compute_at in a loop of {}", step.stage, step.names[0]), 0)
        .help("store a stage at an outer loop of the stage in whose inner loop it is computed");
  }
  const LoopNest& nest = nests.at({pipeline.find_stage(step.names[0]), false});
  const size_t stored = nest.find(step, 1), computed = nest.find(*placement, 1);
  if (stored > computed) {
    throw step_error(
        step,
        fmt::format("{} would be stored inside the loop {}, where it is computed", step.stage, placement->names[1]), 1)
        .help("choose a loop outside that one");
  }
  for (const LoopNest::Loop& loop : std::span(nest.loops()).subspan(stored + 1, computed - stored)) {
    if (!loop.is(Kind::kParallel)) continue;
    throw step_error(
        step,
        fmt::format("threads would race: the iterations of the parallel loop {} would share the storage of {}",
                    loop.name, step.stage),
        1)
        .help("split that loop, make the outer part parallel, and store at it");
  }
  refuse_sized_storage(step, steps);
}

}  // namespace kiln
