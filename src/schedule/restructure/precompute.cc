// The step `precompute`, which turns a stage that reads only a constant into an input that the compiler fills.
#include <algorithm>

#include "schedule/restructure.h"

namespace kiln {
namespace {

bool uses_open_size(const Value& value) {
  bool found = false;
  walk(value, [&](const Value& part) {
    const auto* variable = part.as<Halide::Internal::Variable>();
    found |= variable != nullptr && variable->param.defined();
    return !found;
  });
  return found;
}

bool is_read(const Stages& stages, const std::string& input) {
  return std::ranges::any_of(needed_stages(stages), [&](const StageDefinition* stage) {
    return std::ranges::count(reads_in(*stage), input, &Halide::Internal::Call::name) > 0;
  });
}

}  // namespace

const BufferDefinition* constant_source_of(const Stages& stages, const StageDefinition& stage) {
  const auto is_fixed = [](const Axis& axis) { return axis.extent.value_or(0) > 0; };
  if (stage.update || stage.axes.empty() || stages.is_output(stage.name) || !std::ranges::all_of(stage.axes, is_fixed))
    return nullptr;
  const NameSet reads = Dependencies()(stage.initial).reads;
  if (reads.size() != 1 || uses_open_size(stage.initial)) return nullptr;
  const std::vector<BufferDefinition>& inputs = stages.pipeline().inputs();
  const auto source = std::ranges::find(inputs, *reads.begin(), &BufferDefinition::name);
  return source != inputs.end() && source->is_constant ? &*source : nullptr;
}

void precompute(Stages& stages, const Step& step) {
  const StageDefinition stage = stages.stage_of(step);
  const BufferDefinition* source = constant_source_of(stages, stage);
  if (source == nullptr) {
    throw step_error(step, fmt::format("{} is not known when compiling", stage.name))
        .help("precompute a stage of fixed size that reads one of the model's constants, and nothing else");
  }
  const int64_t extent = stage.axes.back().extent.value(), panel = step.numbers[0];
  if (panel < 1 || panel > extent) {
    throw step_error(step, fmt::format("a panel cannot be {} wide", panel))
        .help(fmt::format("give 1 to {}, the extent of {}", extent, stage.axes.back().name));
  }
  const std::string source_name = source->name;
  const auto width = static_cast<int>(panel);

  Axes axes = stage.axes;
  axes.back().extent = panel;
  axes.insert(axes.begin(), {"$panel", ceil_div(extent, panel)});
  const Value position = Halide::Var(axes.front().name) * width + Halide::Var(axes.back().name);
  const Value element =
      substituted(stage.initial, {{axes.back().name, Halide::min(position, static_cast<int>(extent - 1))}});
  const Tensor stored = stages.pipeline().derived_input(stage.name, stage.dtype, axes, element);
  stages.redirect(stage.name, [&](Indices at) {
    at.insert(at.begin(), at.back() / width);
    if (panel < extent) at.back() = at.back() % width;
    return stored(at);
  });
  stages.remove(stage.name);
  if (!is_read(stages, source_name)) stages.pipeline().remove_input(source_name);
}

}  // namespace kiln
