#include "ir/ops/custom.h"

#include "ir/custom/bounds.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(CustomAttrs);

namespace {

std::vector<TensorType> custom_relation(Relation& rel) {
  const custom::Program program = custom::parse_program(rel.attrs<CustomAttrs>().compute);
  std::vector<TensorType> inputs;
  for (int k = 0; k < rel.arg_count(); ++k) inputs.push_back(rel.tensor(k));
  const std::vector<TensorType> tensors = custom::check_types(program, std::move(inputs));
  for (const custom::Stage& stage : program.stages) {
    for (const custom::Requirement& needed : custom::find_bounds(program, stage, tensors).requirements) {
      rel.require(needed.condition, needed.message, needed.numbers, needed.help);
    }
  }
  std::vector<TensorType> results;
  for (const int output : program.outputs) results.push_back(program.stages[output].type());
  return results;
}

KILN_OP("custom", custom_relation)
    .attrs<CustomAttrs>()
    .fusion(Fusion::kAnchor)
    .describe(
        "custom(inputs...): A compute written in the DSL, with an automatic schedule. Elementwise readers are fused.");
KILN_OP("custom_scheduled", custom_relation)
    .attrs<CustomAttrs>()
    .fusion(Fusion::kOpaque)
    .describe("custom_scheduled(inputs...): A compute written in the DSL, as a kernel with a schedule of its own.");

}  // namespace
}  // namespace kiln
