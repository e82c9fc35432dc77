#pragma once
// Weights in the order in which a register tile reads them.

#include <string>

#include "topi/cpu/tile.h"
#include "topi/panel_layout.h"

namespace kiln::topi {

/// Where a kernel's weights lie in their constant, which is operand 1.
struct WeightLayout {
  /// Of one group.
  Columns columns;
  int64_t groups = 1;
  /// The distance from a column's weights to the next's.
  int64_t column_stride = 1;
  /// For each member of each word in the order of the sum, the distance from the column's first weight, or kNoWeight.
  Ints offsets;

  /// Tells layouts apart, but for their tiles.
  [[nodiscard]] std::string order() const;
  /// Writes one panel as [offset, position]. Floats hold every integer weight exactly.
  void fill(const Expr& weights, int64_t panel, float* packed) const;
};

/// Packs the weights at their own width as [group and panel, word, position, member], and gives them as a tensor of
/// `shape`.
Tensor pack_panels(FusedCall& call, const WeightLayout& layout, const Ints& shape, int64_t members = 1);

/// Gives the transform of weights in `layout`, as a tensor of `shape` whose first axis is the panels of `columns`.
Tensor transform_panels(FusedCall& call, const WeightLayout& layout, const runtime::WeightTransform& transform,
                        const Columns& columns, const Ints& shape);

/// Calls `visit` with the elements of constant weights, which are f32, i8 or i16.
template <typename Visit>
void with_weights(const Expr& weights, const Visit& visit) {
  if (weights.dtype() == DType::kF32) return visit(weights.elements<float>().data());
  if (weights.dtype() == DType::kI8) return visit(weights.elements<int8_t>().data());
  visit(weights.elements<int16_t>().data());
}

}  // namespace kiln::topi
