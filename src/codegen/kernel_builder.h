#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "codegen/kernel.h"
#include "topi/variant.h"

namespace kiln {

/// Turns the body of a `kernel` call into a scheduled pipeline: through a variant of its heavy operator where one
/// suits it, and else through the reference computes and the automatic scheduler.
class KernelBuilder final : public topi::FusedCall {
 public:
  KernelBuilder(const Binding& call, const std::unordered_map<Expr, Placement>& placements, const Target& target,
                Pipeline& pipeline, Schedule& schedule);

  /// Gives the name of the variant that it used, or an empty one. It is the caller that finishes the schedule.
  std::string build();
  /// Inputs in the pipeline's order, then outputs, once the schedule is finished.
  [[nodiscard]] std::vector<KernelBuffer> buffers() const;

  [[nodiscard]] const Binding& head() const override { return *head_; }
  [[nodiscard]] const Target& target() const override { return target_; }
  [[nodiscard]] bool is_on_gpu() const override { return runs_on_gpu(call_, target_); }
  Pipeline& pipeline() override { return pipeline_; }
  Schedule& schedule() override { return schedule_; }
  Tensor operand(int index) override { return input(head_->args.at(index)); }
  [[nodiscard]] Shape operand_strides(int index) const override { return strides_of(head_->args.at(index)); }
  Tensor packed_operand(int index, const std::string& format, const Ints& shape, Pack pack) override;
  Tensor packed_bytes(int index, const std::string& format, const TensorType& type,
                      std::function<void(std::byte*)> write) override;
  Tensor packed_panels(int index, const topi::PanelLayout& layout, const TensorType& type,
                       std::function<void(std::byte*)> write) override;
  [[nodiscard]] bool axes_merge(int first, int last) const override;
  Value epilogue(const Value& head_value, const Indices& at) override;
  void tiled_output(const Axes& domain, const std::function<Write(const Indices&)>& write) override;

 private:
  using Tensors = std::unordered_map<Expr, Tensor>;

  /// For a parameter or result of the body, or a constant.
  [[nodiscard]] Shape strides_of(const Expr& value) const;
  [[nodiscard]] const Expr& outer(const Expr& value) const;
  /// What the elementwise calls read from memory.
  [[nodiscard]] std::vector<Expr> elementwise_inputs() const;
  Tensor input(const Expr& value);
  Tensor packed_input(const TensorType& type, PackedWeights weights);
  /// Computes every call whose result is not yet `known`, and gives the body's results.
  std::vector<Tensor> evaluate(Tensors known);
  void build_reference();
  /// For a compute that brings its own schedule.
  void build_custom(const Binding& call);
  void add_elementwise_output(const Tensor& result);

  const Binding& call_;
  const Function& body_;
  const std::unordered_map<Expr, Placement>& placements_;
  const Target& target_;
  Pipeline& pipeline_;
  Schedule& schedule_;
  const Binding* head_ = nullptr;
  std::unordered_map<Expr, Expr> outer_;
  Tensors inputs_;
  /// By their names in the pipeline.
  std::unordered_map<std::string, KernelBuffer> input_buffers_;
};

}  // namespace kiln
