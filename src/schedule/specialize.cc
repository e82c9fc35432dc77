#include "schedule/specialize.h"

#include <algorithm>

#include "schedule/check.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;
using Kind = Step::Kind;

/// The axis that the step names, among those that its definition of the stage has loops for.
Axis& tested_axis(StageDefinition& stage, const Step& step) {
  const bool is_update = stage.update && !step.initial;
  const bool scatters = is_update && stage.kind == StageDefinition::Kind::kScatter;
  Names names;
  for (Axes* axes : {scatters ? nullptr : &stage.axes, is_update ? &stage.domain : nullptr}) {
    if (axes == nullptr) continue;
    for (Axis& axis : *axes) {
      if (axis.name == step.names[0]) return axis;
      names.push_back(axis.name);
    }
  }
  throw step_error(step, fmt::format("the stage {} has no axis {}", stage.name, quote(step.names[0])), 0)
      .help(names.empty() ? "it has none" : fmt::format("name one of {}, as before any split", fmt::join(names, ", ")));
}

/// The tail of each split, had the extent been known to pass the test.
Names tails_given(StageDefinition stage, const Step& test, std::vector<Step> steps) {
  Dim& extent = tested_axis(stage, test).extent;
  const int64_t number = test.numbers[0];
  extent = test.names[1] == "equal_to"   ? Dim(number)
           : test.names[1] == "at_least" ? max(extent, number)
                                         : floor_div(extent, number) * number;
  const Step* placement = find_placement(stage.name, steps);
  std::vector<Extent> extents;
  for (const Axis& axis : stage.axes) {
    const bool is_whole = placement == nullptr ||
                          (placement->kind == Kind::kComputeTileAt && std::ssize(extents) >= placement->numbers[0]);
    extents.push_back(is_whole ? Extent::of(axis.extent) : Extent());
  }
  LoopNest nest(stage, test.initial, extents);
  Names tails;
  for (Step& step : steps) {
    if (step.stage != test.stage || step.initial != test.initial) continue;
    if (step.kind == Kind::kSplit) step.names[3] = "auto";
    if (step.kind == Kind::kSplit || step.kind == Kind::kFuse || step.kind == Kind::kReorder) nest.follow(step);
    if (step.kind == Kind::kSplit) tails.push_back(step.names[3]);
  }
  return tails;
}

}  // namespace

void check_specialization(const StageDefinition& stage, const std::vector<Extent>& extents, const Step& step) {
  StageDefinition copy = stage;
  const Axis& axis = tested_axis(copy, step);
  const std::string& test = step.names[1];
  if (test != "multiple_of" && test != "at_least" && test != "equal_to") {
    throw step_error(step, fmt::format("there is no test {}", quote(test)), 1)
        .help("write multiple_of, at_least or equal_to");
  }
  constexpr int64_t kLargest = 1 << 24;
  if (step.numbers[0] < 1 || step.numbers[0] > kLargest) {
    throw step_error(step, fmt::format("{} is out of range", step.numbers[0]))
        .help(fmt::format("give a number from 1 to {}", with_separators(kLargest)));
  }
  for (size_t i = 0; i < extents.size(); ++i) {
    if (&copy.axes[i] != &axis || extents[i].exact) continue;
    throw step_error(step, fmt::format("{} is computed in pieces along {}", stage.name, axis.name), 0)
        .help("specialize the stage in whose loop it is computed");
  }
}

std::string specialization_text(const StageDefinition& stage, const Step& step) {
  StageDefinition copy = stage;
  const Dim& extent = tested_axis(copy, step).extent;
  if (step.names[1] == "multiple_of") return fmt::format("{} is a multiple of {}", extent, step.numbers[0]);
  return fmt::format("{} is {}{}", extent, step.names[1] == "at_least" ? "at least " : "", step.numbers[0]);
}

void specialize(Pipeline& pipeline, const Step& step, const std::vector<Step>& steps) {
  StageDefinition stage = *pipeline.find_stage(step.stage);
  const Dim& size = tested_axis(stage, step).extent;
  // The loops are already made for a fixed size. So one schedule serves whether or not a size is open.
  if (size.is_static()) return;
  const Value extent = pipeline.index(size), number = static_cast<int>(step.numbers[0]);
  Value passes = step.names[1] == "equal_to"   ? extent == number
                 : step.names[1] == "at_least" ? extent >= number
                                               : extent % number == 0;
  hi::Function function = stage.func.function();
  const bool is_update = stage.update && !step.initial;
  if (step.names[1] == "equal_to") {
    // Halide learns a value only of a variable, so this says the same of the one that it will bound the loop by.
    const std::string last = fmt::format("{}.s{}.{}.max", stage.name, is_update ? 1 : 0, step.names[0]);
    passes = passes && hi::Variable::make(Halide::Int(32), last) == number - 1;
  }
  hi::Definition& general = is_update ? function.update(0) : function.definition();
  hi::Definition special = general.add_specialization(passes).definition;

  // Halide's simplifier does not carry the other tests into the loops' bounds, so it is told the outcome.
  const Names tails = tails_given(stage, step, steps);
  for (auto tail = tails.begin(); hi::Split& split : special.schedule().splits()) {
    if (split.split_type != hi::Split::SplitVar) continue;
    if (*tail == "none") split.tail = Halide::TailStrategy::RoundUp;
    if (*tail == "shift") split.tail = Halide::TailStrategy::ShiftInwards;
    ++tail;
  }
}

}  // namespace kiln
