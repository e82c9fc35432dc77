#include "codegen/precomputed.h"

#include <algorithm>

#include "fold/run.h"
#include "ir/elements.h"
#include "schedule/expression.h"

namespace kiln {
namespace {

void define(Pipeline& pipeline, const BufferDefinition& derived, const Expr& source) {
  const Tensor flat = pipeline.input({source.dtype(), {element_count(source)}}, {1});
  const Tensor::Body body = [&](const Indices& at) {
    Substitution position;
    for (size_t axis = 0; axis < at.size(); ++axis) position[derived.axes[axis].name] = at[axis];
    const std::function<Value(const Value&)> reread = [&](const Value& part) {
      return as_read(part) != nullptr ? flat({replaced(as_read(part)->args[0], reread)}) : Value();
    };
    return replaced(substituted(derived.element, position), reread);
  };
  pipeline.output("derived", {derived.type, body}, derived.strides, numbered_axes("i", derived.type.shape));
}

}  // namespace

std::string source_of(const BufferDefinition& derived) { return *Dependencies()(derived.element).reads.begin(); }

PackedWeights precomputed_weights(const BufferDefinition& derived, const Expr& source) {
  const auto write = [derived, source](std::byte* packed) {
    Pipeline pipeline;
    define(pipeline, derived, source);
    const std::vector<Bytes> outputs = run_pipeline(pipeline, {source}).value_or(std::vector<Bytes>());
    std::ranges::copy(outputs.at(0).view, packed);
  };
  Pipeline pipeline;
  define(pipeline, derived, source);
  const size_t size = volume(derived.type.shape).value() * byte_size(derived.type.dtype);
  return {source, pipeline.text(), size, write, derived.type.dtype};
}

}  // namespace kiln
