#pragma once
// Reference computes: what each operator means, for any shape and on any target.
//
// Float arithmetic is IEEE (NaN and infinity behave), except that a multiply and an add may fuse. Halide's `select`
// evaluates both sides, so an index must be in range even on the side not taken. A tensor may have no elements: a
// kernel whose outputs are all empty is not called, and reading an empty input at index 0 gives an arbitrary value.

#include <dmlc/registry.h>

#include <functional>
#include <string>
#include <vector>

#include "ir/op.h"
#include "schedule/pipeline.h"

namespace kiln::topi {

/// What a compute sees of a call. It is cheap to copy, so bodies capture it by value.
class Compute {
 public:
  Compute(Pipeline& pipeline, const Binding& call, std::vector<Tensor> inputs)
      : pipeline_(&pipeline), call_(&call), inputs_(std::make_shared<std::vector<Tensor>>(std::move(inputs))) {}

  [[nodiscard]] Pipeline& pipeline() const { return *pipeline_; }
  [[nodiscard]] const Binding& call() const { return *call_; }
  template <typename T>
  [[nodiscard]] const T& attrs() const {
    return call_->attrs.as<T>();
  }
  [[nodiscard]] const std::vector<Tensor>& inputs() const { return *inputs_; }
  [[nodiscard]] const Tensor& input(int index) const { return inputs_->at(index); }
  [[nodiscard]] const TensorType& result_type(int index = 0) const { return call_->results.at(index).type(); }
  [[nodiscard]] Value index(const Dim& dim) const { return pipeline_->index(dim); }

  /// The call's result, given by its elements.
  [[nodiscard]] Tensor result(Tensor::Body body, int index = 0) const { return {result_type(index), std::move(body)}; }

 private:
  Pipeline* pipeline_;
  const Binding* call_;
  std::shared_ptr<const std::vector<Tensor>> inputs_;
};

/// Reads `x` at the position `at` of a result that it broadcasts to.
Value broadcast_read(const Tensor& x, const Indices& at);

using ComputeFunction = std::function<std::vector<Tensor>(const Compute&)>;

struct ComputeEntry : dmlc::FunctionRegEntryBase<ComputeEntry, ComputeFunction> {
  static ComputeEntry& declare(const std::string& op, ComputeFunction compute);
  static ComputeEntry& declare(const std::string& op, std::function<Tensor(const Compute&)> compute);
};

/// Adds the reference compute of `call` to `pipeline`.
std::vector<Tensor> compute(Pipeline& pipeline, const Binding& call, std::vector<Tensor> inputs);

}  // namespace kiln::topi

#define KILN_COMPUTE(op, function) KILN_REGISTRATION = ::kiln::topi::ComputeEntry::declare(op, function)
