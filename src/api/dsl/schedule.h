#pragma once

#include <vector>

#include "api/dsl/flatten.h"
#include "ir/ops/custom.h"
#include "kiln/dsl.h"
#include "schedule/trace.h"

namespace kiln::dsl {

struct Schedule::State {
  Tensors outputs;
  Staging staging;
  FlatCompute flat;
  std::vector<Step> steps;
  Names remarks;
};

/// The stages' names and axes once the steps that add stages are taken, and whether each is a reduction.
std::vector<custom::Stage> stages_of(const Schedule::State& state);

/// For the `custom_scheduled` call whose operands stand for `schedule.state().flat.inputs`.
CustomAttrs attributes_of(const Schedule& schedule);

}  // namespace kiln::dsl
