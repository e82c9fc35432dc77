#include "topi/cpu/panels.h"

namespace kiln::topi {
namespace {

std::string matrix_of(const WeightLayout& layout) {
  return fmt::format("{} groups of {} columns {} apart", layout.groups, layout.columns.count, layout.column_stride);
}

/// Writes one panel as [word, position, member].
template <typename From, typename To>
void write_panel(const WeightLayout& layout, const From* weights, int64_t panel, int64_t members, To* packed) {
  const Columns& columns = layout.columns;
  Ints starts;
  for (int64_t i = 0; i < columns.tile.width(); ++i) {
    const int64_t column = columns.packed_column(panel % columns.panels(), i);
    starts.push_back((panel / columns.panels() * columns.count + column) * layout.column_stride);
  }
  for (int64_t step = 0; step < std::ssize(layout.offsets); ++step) {
    const int64_t offset = layout.offsets[step], member = step % members;
    To* const first = packed + (step - member) * std::ssize(starts) + member;
    for (int64_t i = 0; i < std::ssize(starts); ++i)
      first[i * members] = offset == kNoWeight ? 0 : weights[starts[i] + offset];
  }
}

Tensor define(FusedCall& call, const WeightLayout& layout, PanelLayout panels, int64_t members,
              const TensorType& type) {
  const Tile& tile = layout.columns.tile;
  const Expr& weights = call.head().args[1];
  panels.matrix = matrix_of(layout);
  panels.weight_of_step = layout.offsets;
  panels.dtype = weights.dtype();
  panels.stored = {layout.groups * layout.columns.panels(), std::ssize(layout.offsets), tile.vectors, tile.lanes,
                   members};
  panels.group_columns = layout.columns.count;
  panels.groups = layout.groups;
  const auto write = [layout, weights, stored = panels.stored](std::byte* packed) {
    with_weights(weights, [&]<typename Element>(const Element* elements) {
      for (int64_t panel = 0; panel < stored.panels; ++panel) {
        write_panel(layout, elements, panel, stored.members,
                    reinterpret_cast<Element*>(packed) + stored.offset(panel * stored.vectors, 0));
      }
    });
  };
  return call.packed_panels(1, panels, type, write);
}

}  // namespace

std::string WeightLayout::order() const { return order_of(matrix_of(*this), offsets); }

void WeightLayout::fill(const Expr& weights, int64_t panel, float* packed) const {
  with_weights(weights, [&](const auto* elements) { write_panel(*this, elements, panel, 1, packed); });
}

Tensor pack_panels(FusedCall& call, const WeightLayout& layout, const Ints& shape, int64_t members) {
  return define(call, layout, {}, members, {call.head().args[1].dtype(), to_shape(shape)});
}

Tensor transform_panels(FusedCall& call, const WeightLayout& layout, const runtime::WeightTransform& transform,
                        const Columns& columns, const Ints& shape) {
  const Tile& tile = columns.tile;
  ensure(tile.lanes <= runtime::WeightTransform::kMostLanes, "a tile is too wide for the transform of its weights");
  const int64_t steps = volume(to_shape(shape)).value() / (columns.panels() * tile.width());
  return define(call, layout,
                {.transform = transform, .transformed = {columns.panels(), steps, tile.vectors, tile.lanes}}, 1,
                {transform.members == 0 ? DType::kF32 : DType::kI16, to_shape(shape)});
}

}  // namespace kiln::topi
