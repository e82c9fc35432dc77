#include "api/dsl/definitions.h"

#include "ir/ops/custom.h"
#include "topi/custom.h"

namespace kiln::dsl {

void define_stages(Pipeline& pipeline, const FlatCompute& flat) {
  CustomAttrs attrs;
  attrs.compute = to_string(flat.program);
  const Binding call{.op = &Op::get("custom_scheduled"), .attrs = attrs};
  std::vector<kiln::Tensor> inputs;
  for (const Tensor& input : flat.inputs)
    inputs.push_back(pipeline.input(input.node().type, dense_strides(input.node().type.shape)));
  std::vector<Shape> strides;
  for (const int output : flat.program.outputs)
    strides.push_back(dense_strides(flat.program.stages[output].type().shape));
  topi::define_custom_kernel({pipeline, call, std::move(inputs)}, strides);
}

}  // namespace kiln::dsl
