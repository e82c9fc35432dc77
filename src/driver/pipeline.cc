#include "driver/pipeline.h"

#include <utility>

#include "driver/states.h"
#include "passes/partition.h"
#include "passes/passes.h"
#include "passes/state.h"

namespace kiln {

PlacedFunction optimize(Function function, const Target& target, const Plan& plan, std::string_view last,
                        const std::function<void()>& after_each, std::span<const State> states) {
  for (const Pass* pass : all_passes()) {
    if (!plan.disabled_passes.contains(pass->name)) function = pass->body(function, target);
    if (after_each) after_each();
    if (pass->name == last) return {.function = std::move(function)};
  }
  if (!plan.kept_on_cpu.empty()) keep_on_cpu(function, plan.kept_on_cpu, target);
  return place(function, !plan.disabled_passes.contains(kViewsPass), target, states);
}

LibrarySpec prepare_library(Modules modules, const Plan& plan) {
  const Module& usual = modules.back().front();
  LibrarySpec spec{.inputs = usual.inputs,
                   .outputs = usual.outputs,
                   .remarks = usual.remarks,
                   .prefix = plan.prefix,
                   .cache = plan.cache,
                   .progress = plan.progress,
                   .warn = plan.warn,
                   .states = find_states(modules.back(), plan.states)};
  spec.decoder = find_decoder(usual, spec.states);
  size_t steps = 0, done = 0;
  for (const std::vector<Module>& cases : modules) steps += plan.targets.size() * cases.size() * list_passes().size();
  const auto step = [&] { plan.report("optimizing", ++done, steps); };
  plan.report("optimizing", 0, steps);

  for (const Target& target : plan.targets) {
    for (std::vector<Module>& cases : modules) {
      for (Module& module : cases) {
        Function function = &target == &plan.targets.back() ? std::exchange(module.main, {}) : module.main;
        if (!spec.states.empty() && spec.decoder.logits >= 0 && !target.has_gpu())
          ask_for_last_rows(function, spec.decoder.logits);
        PlacedFunction code = optimize(std::move(function), target, plan, kViewsPass, step, spec.states);
        spec.versions.push_back({std::move(code), target, &module != &cases.front()});
        step();
      }
    }
  }
  return spec;
}

}  // namespace kiln
