#include "topi/cpu/panels.h"

#include <string_view>

namespace kiln::topi {
namespace {

Tensor define(FusedCall& call, const WeightLayout& layout, PanelLayout panels, const TensorType& type) {
  const Tile& tile = layout.columns.tile;
  panels.order = layout.order();
  panels.stored = {layout.groups * layout.columns.panels(), std::ssize(layout.offsets), tile.vectors, tile.lanes};
  panels.group_columns = layout.columns.count;
  panels.groups = layout.groups;
  const auto write = [layout, weights = call.head().args[1], stored = panels.stored](std::byte* packed) {
    for (int64_t panel = 0; panel < stored.panels; ++panel)
      layout.fill(weights, panel, reinterpret_cast<float*>(packed) + stored.offset(panel * stored.vectors, 0));
  };
  return call.packed_panels(1, panels, type, write);
}

}  // namespace

std::string WeightLayout::order() const {
  const std::string_view bytes(reinterpret_cast<const char*>(offsets.data()), offsets.size() * sizeof(int64_t));
  return fmt::format("{} groups of {} columns {} apart, order {:x}", groups, columns.count, column_stride,
                     std::hash<std::string_view>()(bytes));
}

void WeightLayout::fill(const Expr& weights, int64_t panel, float* packed) const {
  Ints starts;
  for (int64_t i = 0; i < columns.tile.width(); ++i) {
    const int64_t column = columns.packed_column(panel % columns.panels(), i);
    starts.push_back((panel / columns.panels() * columns.count + column) * column_stride);
  }
  with_weights(weights, [&](const auto* elements) {
    for (const int64_t offset : offsets) {
      for (const int64_t start : starts) *packed++ = offset == kNoWeight ? 0 : elements[start + offset];
    }
  });
}

Tensor pack_panels(FusedCall& call, const WeightLayout& layout, const Ints& shape) {
  return define(call, layout, {}, {DType::kF32, to_shape(shape)});
}

Tensor transform_panels(FusedCall& call, const WeightLayout& layout, const runtime::WeightTransform& transform,
                        const Columns& columns, const Ints& shape) {
  const Tile& tile = columns.tile;
  ensure(tile.lanes <= runtime::WeightTransform::kMostLanes, "a tile is too wide for the transform of its weights");
  const int64_t steps = volume(to_shape(shape)).value() / (columns.panels() * tile.width());
  return define(call, layout,
                {.transform = transform, .transformed = {columns.panels(), steps, tile.vectors, tile.lanes}},
                {transform.members == 0 ? DType::kF32 : DType::kI16, to_shape(shape)});
}

}  // namespace kiln::topi
