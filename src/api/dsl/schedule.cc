// Records steps. Whether they are legal is for src/schedule to say, when the kernel is made.

#include "api/dsl/schedule.h"

#include <algorithm>
#include <set>

#include "api/dsl/definitions.h"
#include "schedule/restructure.h"

namespace kiln::dsl {
namespace {

using Kind = Step::Kind;

custom::Stage find_stage(const Schedule::State& state, const std::string& name) {
  const std::vector<custom::Stage> stages = stages_of(state);
  if (const auto found = std::ranges::find(stages, name, &custom::Stage::name); found != stages.end()) return *found;
  Names names;
  for (const custom::Stage& stage : stages) names.push_back(stage.name);
  throw error("the schedule has no stage {}", quote(name)).help(fmt::format("choose from {}", fmt::join(names, ", ")));
}

/// A copy's loops are named as the first read's indices are, where those are plain axes.
Values axes_for_copy(const Tensor& tensor, const Values& read) {
  std::set<std::string> names;
  for (const Value& index : read) names.insert(index.node().name);
  const bool is_plain = names.size() == read.size() && !names.contains("");
  Values axes;
  for (const Value& size : tensor.shape()) {
    axes.push_back(axis(is_plain ? read[axes.size()].node().name : fmt::format("d{}", axes.size()), size));
  }
  return axes;
}

/// The steps of a stage as they apply to loops over its axes alone, without the domain of a reduction.
std::vector<Step> steps_over_axes(const custom::Stage& stage, const std::vector<Step>& steps) {
  std::set<std::string> loops;
  for (const custom::Axis& axis : stage.axes) loops.insert(axis.name);
  std::vector<Step> kept;
  for (Step step : steps) {
    if (step.stage != stage.name || step.initial) continue;
    const auto is_absent = [&](const std::string& loop) { return !loops.contains(loop); };
    if (step.kind == Kind::kSplit && loops.erase(step.names[0]) > 0) {
      loops.insert({step.names[1], step.names[2]});
    } else if (step.kind == Kind::kFuse && !is_absent(step.names[0]) && !is_absent(step.names[1])) {
      loops.insert(step.names[2]);
    } else if (step.kind == Kind::kSpecialize) {
      if (std::ranges::count(stage.axes, step.names[0], &custom::Axis::name) == 0) continue;
    } else if (step.kind == Kind::kBind) {
      if (is_absent(step.names[0])) continue;
    } else if (step.kind == Kind::kReorder || step.kind == Kind::kUnroll || step.kind == Kind::kVectorize ||
               step.kind == Kind::kParallel) {
      std::erase_if(step.names, is_absent);
      if (step.names.size() < (step.kind == Kind::kReorder ? 2U : 1U)) continue;
    } else {
      continue;
    }
    kept.push_back(std::move(step));
  }
  return kept;
}

/// For the loops that clear a reduction, unless they have steps of their own.
std::vector<Step> initial_steps(const custom::Stage& stage, const std::vector<Step>& steps) {
  if (std::ranges::any_of(steps, [&](const Step& step) { return step.stage == stage.name && step.initial; })) return {};
  std::vector<Step> initial = steps_over_axes(stage, steps);
  for (Step& step : initial) step.initial = true;
  return initial;
}

/// For the stage that copies `source` to the caller, which on a GPU would otherwise be the work of a single thread.
std::vector<Step> copy_steps(const std::string& copy, const custom::Stage& source, const std::vector<Step>& steps) {
  std::vector<Step> own = steps_over_axes(source, steps);
  if (std::ranges::count(steps, copy, &Step::stage) > 0 || std::ranges::count(own, Kind::kBind, &Step::kind) == 0)
    return {};
  for (Step& step : own) step.stage = copy;
  return own;
}

}  // namespace

std::vector<custom::Stage> stages_of(const Schedule::State& state) {
  if (std::ranges::none_of(state.steps, &Step::changes_stages)) return state.flat.program.stages;
  Pipeline pipeline;
  define_stages(pipeline, state.flat);
  Stages changed(pipeline);
  for (const Step& step : state.steps) changed.take(step);
  std::vector<custom::Stage> stages;
  for (const StageDefinition& stage : changed.all()) {
    custom::Stage& own = stages.emplace_back(stage.name);
    for (const Axis& axis : stage.axes) own.axes.push_back({axis.name, axis.extent});
    if (stage.kind == StageDefinition::Kind::kReduce) own.reducer = Reducer::kSum;
  }
  return stages;
}

Schedule::Schedule(const Tensors& outputs) : state_(std::make_shared<State>(outputs)) {
  if (outputs.empty()) throw error("a schedule needs an output");
  std::set<std::string> names;
  for (const Tensor& output : outputs) {
    if (!output.node().element) {
      throw error("{} is an input, and an output must be a compute", quote(output.name()))
          .help("give the schedule what `compute` returned");
    }
    if (!names.insert(output.name()).second) throw error("two outputs are named {}", quote(output.name()));
  }
  state_->flat = flatten(outputs, state_->staging);
}

Stage Schedule::operator[](const Tensor& compute) const {
  const auto found = state_->flat.stages.find(&compute.node());
  if (found != state_->flat.stages.end()) return {state_, found->second};
  if (compute.node().element) throw error("the outputs of this schedule do not depend on {}", quote(compute.name()));
  throw error("{} is an input, and has no loops", quote(compute.name())).help("cache_read gives it a stage");
}

Stage Schedule::operator[](const std::string& name) const { return {state_, find_stage(*state_, name).name}; }

Stage Schedule::cache_read(const Tensor& tensor) {
  const auto read = state_->flat.first_reads.find(&tensor.node());
  if (read == state_->flat.first_reads.end()) throw error("nothing in this schedule reads {}", quote(tensor.name()));
  if (!state_->staging.copies.contains(&tensor.node())) {
    const Values axes = axes_for_copy(tensor, read->second);
    state_->staging.copies.emplace(&tensor.node(), compute(tensor.name() + "_cache", axes, tensor.at(axes)));
    state_->flat = flatten(state_->outputs, state_->staging);
  }
  return (*this)[state_->staging.copies.at(&tensor.node())];
}

Stage Schedule::cache_write(const Tensor& compute) {
  const std::string name = (*this)[compute].name();
  if (find_stage(*state_, name).reducer) {
    if (std::ranges::count(state_->steps, name, &Step::stage) > 0) {
      throw error("{} has steps already, and cache_write would change its loops", quote(name))
          .help("call cache_write first");
    }
    state_->staging.separate_sums.insert(&compute.node());
    state_->flat = flatten(state_->outputs, state_->staging);
  }
  const Names& reductions = state_->flat.reductions[&compute.node()];
  if (reductions.size() == 1) return {state_, reductions.front()};
  if (reductions.empty()) throw error("cache_write needs a reduction, and {} has none", quote(name));
  throw error("cache_write needs one reduction, and {} has {}", quote(name), reductions.size())
      .help(fmt::format("each has a stage already: {}", fmt::join(reductions, ", ")));
}

std::string Schedule::trace() const {
  std::vector<Step> steps = state_->steps;
  for (const custom::Stage& stage : stages_of(*state_)) {
    if (stage.reducer) std::ranges::move(initial_steps(stage, state_->steps), std::back_inserter(steps));
  }
  for (const auto& [copy, source] : state_->flat.copied_out)
    std::ranges::move(copy_steps(copy, find_stage(*state_, source), state_->steps), std::back_inserter(steps));
  return to_string(Trace{.steps = std::move(steps), .remarks = state_->remarks});
}

void Schedule::replay(const std::string& trace) {
  const Trace parsed = parse_trace(trace, "trace");
  if (!parsed.knobs.empty() || (!parsed.algorithm.empty() && parsed.algorithm != kReferenceAlgorithm)) {
    throw error("the trace of a compute has only steps, and no algorithm or knob");
  }
  if (parsed.steps) state_->steps.insert(state_->steps.end(), parsed.steps->begin(), parsed.steps->end());
  state_->remarks.insert(state_->remarks.end(), parsed.remarks.begin(), parsed.remarks.end());
}

CustomAttrs attributes_of(const Schedule& schedule) {
  CustomAttrs attrs;
  attrs.compute = to_string(schedule.state().flat.program);
  attrs.schedule = schedule.trace();
  return attrs;
}

int64_t Knobs::choose(const std::string& name, const std::vector<int64_t>& choices) {
  custom::check_name(name, "a knob");
  if (choices.empty()) throw error("the knob {} has no choices", quote(name));
  std::erase_if(asked_, [&](const auto& earlier) { return earlier.first == name; });
  asked_.emplace_back(name, choices);
  int64_t& value = values_.try_emplace(name, choices.front()).first->second;
  if (std::ranges::count(choices, value) == 0) value = choices.front();
  return value;
}

}  // namespace kiln::dsl
