#include "driver/inspect.h"

#include <algorithm>

#include "driver/errors.h"
#include "driver/import.h"
#include "driver/plan.h"

namespace kiln {

Module compile_until(const std::filesystem::path& model, const std::string& stage, const CompileOptions& options) try {
  const Plan plan = make_plan(options);
  if (stage != kImportStage) require_pass(stage);
  Module module = import_version(*onnx_frontend::read_model(model), plan.shape_sets.back(), options);
  if (stage == kImportStage) return module;

  for (const Pass* pass : all_passes()) {
    const bool is_enabled = std::ranges::find(plan.passes, pass) != plan.passes.end();
    if (is_enabled) module.main = pass->body(module.main, plan.targets.front());
    if (pass->name == stage) return module;
  }
  module.main = place_as_planned(std::move(module.main), plan, plan.targets.front()).function;
  return module;
} catch (...) {
  rethrow_as_kiln_error();
}

}  // namespace kiln
