#include "schedule/restructure.h"

#include <algorithm>

#include "ir/custom/program.h"
#include "schedule/region.h"

namespace kiln {
namespace {

using Kind = Step::Kind;

void for_each_expression(StageDefinition& stage, const std::function<Value(const Value&)>& change) {
  stage.initial = change(stage.initial);
  if (!stage.update) return;
  for (Value& index : stage.update->at) index = change(index);
  stage.update->value = change(stage.update->value);
  stage.update->condition = change(stage.update->condition);
}

/// The axis that a loop was split from.
std::string axis_of(std::string loop, const Step& use, const std::vector<Step>& steps) {
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const bool splits = step->kind == Kind::kSplit && step->stage == use.stage && step->initial == use.initial;
    if (splits && (step->names[1] == loop || step->names[2] == loop)) loop = step->names[0];
  }
  return loop;
}

void refuse_other_steps(const Step& precomputing, const std::vector<Step>& steps) {
  for (const Step& step : steps) {
    if (&step == &precomputing || step.stage != precomputing.stage) continue;
    throw step_error(step, fmt::format("{} is precomputed, so it has no loops", step.stage))
        .help(fmt::format("remove this step, or `{}`", to_string(precomputing)));
  }
}

}  // namespace

Stages::Stages(Pipeline& pipeline) : pipeline_(&pipeline), stages_(pipeline.stages().begin(), pipeline.stages().end()) {
  for (StageDefinition& stage : stages_) {
    for_each_expression(stage, [&](const Value& value) {
      return with_stage_reads(as_graph(value),
                              [&](const std::string& name, const Indices& at) { return read_of(*find(name), at); });
    });
  }
}

const StageDefinition* Stages::find(const std::string& name) const {
  const auto found = std::ranges::find(stages_, name, &StageDefinition::name);
  return found == stages_.end() ? nullptr : &*found;
}

bool Stages::is_output(const std::string& name) const {
  return std::ranges::count(pipeline_->outputs(), name, &BufferDefinition::stage) > 0;
}

std::string Stages::unused_name(const std::string& stem) const {
  std::string name = stem;
  for (int number = 2; find(name) != nullptr; ++number) name = fmt::format("{}_{}", stem, number);
  return name;
}

StageDefinition& Stages::stage_of(const Step& step) {
  const auto found = std::ranges::find(stages_, step.stage, &StageDefinition::name);
  if (found == stages_.end()) {
    throw step_error(step, fmt::format("there is no stage {}", quote(step.stage)))
        .help("a step that adds a stage must come before the steps that change that one");
  }
  if (step.initial || (step.changes_stages() && found->kind == StageDefinition::Kind::kScatter))
    throw step_error(step, "this step is for a compute or a reduction as a whole");
  return *found;
}

void Stages::insert(const Step& step, StageDefinition stage) {
  try {
    custom::check_name(stage.name, "a stage");
    if (step.kind == Kind::kRfactor) custom::check_name(step.names[3], "a loop");
  } catch (const Error& fault) {
    throw step_error(step, "a new name is not allowed").note(fault.what());
  }
  if (find(stage.name) != nullptr || std::ranges::count(pipeline_->inputs(), stage.name, &BufferDefinition::name) > 0)
    throw step_error(step, fmt::format("the name {} is taken", stage.name)).help("choose another");
  stages_.insert(std::ranges::find(stages_, step.stage, &StageDefinition::name), std::move(stage));
}

void Stages::inline_stage(const Step& step) {
  const StageDefinition* source = find(step.stage);
  // The checker has the message for these.
  if (source == nullptr || source->update || is_output(step.stage)) return;
  redirect(step.stage, [&](const Indices& at) {
    Substitution position;
    for (size_t i = 0; i < at.size(); ++i) position[source->axes[i].name] = at[i];
    return substituted(source->initial, position);
  });
}

void Stages::redirect(const std::string& name, const Tensor::Body& element) {
  const StageDefinition& source = *find(name);
  const auto replacement = [&](const std::string& read, const Indices& at) {
    return read == name ? element(at) : Value();
  };
  for (StageDefinition& reader : stages_) {
    if (!reads(reader, true, source) && !reads(reader, false, source)) continue;
    for_each_expression(reader, [&](const Value& value) { return as_graph(with_stage_reads(value, replacement)); });
  }
}

void Stages::remove(const std::string& name) {
  std::erase_if(stages_, [&](const StageDefinition& stage) { return stage.name == name; });
}

void Stages::take(const Step& step) {
  if (step.kind == Kind::kInline) inline_stage(step);
  if (step.kind == Kind::kCacheRead || step.kind == Kind::kHoist || step.kind == Kind::kCacheWindow) hoist(*this, step);
  if (step.kind == Kind::kCacheWrite) cache_write(*this, step);
  if (step.kind == Kind::kRfactor) rfactor(*this, step);
  if (step.kind == Kind::kDotProduct) dot_product(*this, step);
}

Value& body_of(StageDefinition& stage) { return stage.update ? stage.update->value : stage.initial; }
const Value& body_of(const StageDefinition& stage) { return stage.update ? stage.update->value : stage.initial; }

Axes loops_of(const StageDefinition& stage) {
  Axes loops = stage.axes;
  loops.insert(loops.end(), stage.domain.begin(), stage.domain.end());
  return loops;
}

std::vector<const Halide::Internal::Call*> reads_in(const StageDefinition& stage) {
  std::vector<const Halide::Internal::Call*> reads;
  std::vector<Value> values{stage.initial};
  if (stage.update) {
    values.insert(values.end(), {stage.update->value, stage.update->condition});
    values.insert(values.end(), stage.update->at.begin(), stage.update->at.end());
  }
  for (const Value& value : values) {
    walk(value, [&](const Value& part) {
      if (const Halide::Internal::Call* read = as_read(part); read != nullptr && read->name != stage.name)
        reads.push_back(read);
      return true;
    });
  }
  return reads;
}

std::vector<const StageDefinition*> needed_stages(const Stages& stages) {
  std::vector<const StageDefinition*> needed;
  NameSet read;
  for (auto stage = stages.all().rbegin(); stage != stages.all().rend(); ++stage) {
    if (!read.contains(stage->name) && !stages.is_output(stage->name)) continue;
    needed.insert(needed.begin(), &*stage);
    for (const Halide::Internal::Call* call : reads_in(*stage)) read.insert(call->name);
  }
  return needed;
}

void restructure(Pipeline& pipeline, const std::vector<Step>& steps) {
  const auto peels_a_compute = [&](const Step& step) {
    const StageDefinition* stage = step.kind == Kind::kPeelBorders ? pipeline.find_stage(step.stage) : nullptr;
    return stage != nullptr && lacks_marks(*stage);
  };
  if (std::ranges::none_of(steps, &Step::changes_stages) && std::ranges::none_of(steps, peels_a_compute)) return;
  Stages stages(pipeline);
  for (const Step& step : steps) stages.take(step);
  for (const Step& step : steps) {
    if (step.kind == Kind::kPrecompute) {
      refuse_other_steps(step, steps);
      precompute(stages, step);
    }
    if (step.kind == Kind::kPeelBorders && !step.initial && stages.find(step.stage) != nullptr)
      mark_borders(stages, step, axis_of(step.names[0], step, steps));
  }
  pipeline.redefine(stages.all());
}

}  // namespace kiln
