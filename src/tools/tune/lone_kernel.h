#pragma once

#include <optional>
#include <span>

#include "tools/tune/given_shapes.h"

namespace kiln::tune {

/// A kernel of a model, as a library of its own that takes tensors of fixed sizes. They have the strides and offsets
/// that they have in the model. A kernel with open sizes keeps its code for any size, and is called once for each run.
class LoneKernel {
 public:
  /// There is none if a size, a stride or an offset depends on data.
  static std::optional<LoneKernel> of(const Binding& call, const Placements& placements, const Target& target,
                                      std::span<const Run> runs);

  [[nodiscard]] Names algorithms() const { return algorithms_for(call_, placements_, target_); }
  [[nodiscard]] Kernel lower(const Trace& trace) const { return lower_kernel(call_, placements_, target_, &trace); }
  /// It refers to this kernel.
  [[nodiscard]] LibrarySpec library(const Trace& trace) const;

 private:
  /// The call at the sizes of one run.
  struct Instance {
    Run run;
    /// For each of the call's values, one of fixed size.
    std::unordered_map<Expr, Expr> twins;
  };

  bool add_call(const Run& run);
  bool add_twin(Instance& instance, const Expr& value, bool is_result);

  Binding call_;
  Placements placements_;
  Target target_;
  std::vector<Instance> instances_;
  PlacedFunction code_;
};

}  // namespace kiln::tune
