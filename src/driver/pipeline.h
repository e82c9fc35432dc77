#pragma once
// The way through the compiler: `build_library(prepare_library(modules, plan), path)`.

#include <span>

#include "driver/plan.h"
#include "ir/module.h"

namespace kiln {

/// A model, as any frontend gives it: for each set of input shapes, a module for each case of its ranks. The most
/// general shapes come last, and the usual case first. Most models are `{{module}}`.
using Modules = std::vector<std::vector<Module>>;

/// Makes a version of each module for each target. Move the modules in: a weight that a pass replaces is then freed.
LibrarySpec prepare_library(Modules modules, const Plan& plan);

/// Runs the passes up to and with `last`, and calls `after_each`, if set. Only kViewsPass fills in the placements.
PlacedFunction optimize(Function function, const Target& target, const Plan& plan, std::string_view last = kViewsPass,
                        const std::function<void()>& after_each = {}, std::span<const State> states = {});

}  // namespace kiln
