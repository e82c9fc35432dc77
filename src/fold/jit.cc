#include "fold/jit.h"

#include <algorithm>

#include "ir/elements.h"
#include "topi/long_sums.h"

namespace kiln {
namespace {

Halide::Buffer<> wrap(DType dtype, const std::byte* data, const Ints& shape) {
  const std::vector<int> sizes(shape.rbegin(), shape.rend());
  return Halide::Buffer<>(halide_type(dtype), const_cast<std::byte*>(data), sizes);
}

class LongSums : public Halide::Internal::IRMutator {
 public:
  explicit LongSums(const Pipeline& pipeline) : pipeline_(pipeline) {}

  using IRMutator::mutate;
  Halide::Internal::Stmt mutate(const Halide::Internal::Stmt& lowered) override {
    return block_long_sums(lowered, pipeline_);
  }

 private:
  const Pipeline& pipeline_;
};

}  // namespace

std::vector<Bytes> compile_and_run(const Pipeline& pipeline, const std::vector<Expr>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    Halide::Parameter parameter = pipeline.inputs().at(i).parameter;
    parameter.set_buffer(wrap(inputs[i].dtype(), inputs[i].bytes().view.data(), {element_count(inputs[i])}));
  }
  for (const StageDefinition& stage : pipeline.stages()) Halide::Func(stage.func).compute_root();

  // Without bounds checks, as in a kernel: Halide cannot see that every computed index is in range.
  Halide::Target target = Halide::get_host_target();
  target.set_features({Halide::Target::StrictFloat, Halide::Target::NoAsserts, Halide::Target::NoBoundsQuery,
                       Halide::Target::LargeBuffers});
  std::vector<Bytes> outputs;
  for (const BufferDefinition& output : pipeline.outputs()) {
    const size_t size = volume(output.type.shape).value() * byte_size(output.type.dtype);
    outputs.push_back(Bytes::make(size, [&](std::byte* data) {
      Halide::Buffer<> buffer = wrap(output.type.dtype, data, to_ints(output.type.shape));
      Halide::Func result = pipeline.find_stage(output.stage)->func;
      result.add_custom_lowering_pass(new LongSums(pipeline));
      try {
        if (size > 0) result.realize(buffer, target);
      } catch (const Halide::Error& fault) {
        throw InternalError(fmt::format("Halide could not compute a constant: {}", fault.what()));
      }
    }));
  }
  return outputs;
}

}  // namespace kiln
