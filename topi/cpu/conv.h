#pragma once
// The convolution templates that take any Product. Each defines the whole kernel.

#include "topi/cpu/product.h"
#include "topi/cpu/window.h"
#include "topi/cpu/winograd_plan.h"

namespace kiln::topi {

void build_direct(FusedCall& call, const Conv2d& conv, Product& product);

/// What integers need beyond Winograd's usual matrices, which have fractions.
struct WinogradScaling {
  /// Multiplies the matrix that transforms the weights.
  int weights = 1;
  /// The share of that which the last point's products get instead, where its weights would grow too large.
  int last_point = 1;
  /// The type in which products are transformed back.
  DType outputs = DType::kF32;
  /// The convolution's result, given that of the scaled matrices.
  std::function<Value(const Value&)> undo = [](const Value& scaled) { return scaled; };
};

/// The transform of the weights, scaled, as [point][tap].
std::vector<std::vector<double>> winograd_weight_matrix(int64_t size, int64_t taps, const WinogradScaling& scaling);

void build_winograd(FusedCall& call, const Conv2d& conv, const WinogradPlan& plan, Product& product,
                    const WinogradScaling& scaling);

}  // namespace kiln::topi
