#include "topi/cpu/product.h"

#include <algorithm>
#include <string_view>

#include "topi/cpu/window.h"

namespace kiln::topi {

Value Words::element(const Value& word, const Value& member) const {
  if (members == 1) return word;
  if (elements < members) return Halide::min(member, static_cast<int>(elements) - 1);
  const Value first = word * static_cast<int>(members);
  return (elements % members == 0 ? first : Halide::min(first, static_cast<int>(elements - members))) + member;
}

Ints Words::weighted_elements() const {
  Ints weighted;
  for (int64_t first = 0; first < elements; first += members) {
    const int64_t start = std::min(first, std::max<int64_t>(elements - members, 0));
    for (int64_t i = start; i < start + members; ++i) weighted.push_back(i >= first && i < elements ? i : kNoWeight);
  }
  return weighted;
}

Axes Product::with_members(Axes domain) const {
  if (arithmetic_.members > 1) domain.push_back({"member", arithmetic_.members});
  return domain;
}

Value Product::padded(const Value& converted, const Value& inside) const { return masked(converted, inside); }

void Product::define_weights(const std::string& format, DType dtype, Ints shape,
                             std::function<void(std::byte*)> write) {
  shape.push_back(arithmetic_.members);
  weights_ = call_.packed_bytes(1, format, {dtype, to_shape(shape)}, std::move(write));
  weight_buffer_ = call_.pipeline().inputs().back().name;
}

void Product::pack(const std::string& format, const Ints& shape, Fill fill) {
  const int64_t size = volume(to_shape(shape)).value() / shape[0];
  define_weights(format, DType::kF32, shape, [size, panels = shape[0], fill = std::move(fill)](std::byte* packed) {
    for (int64_t panel = 0; panel < panels; ++panel) fill(panel, reinterpret_cast<float*>(packed) + panel * size);
  });
}

void Product::pack_layout(const WeightLayout& layout) {
  const auto fill = [layout, source = call_.head().args[1]](int64_t panel, float* packed) {
    const Columns& columns = layout.columns;
    Ints starts;
    for (int64_t i = 0; i < columns.tile.width(); ++i) {
      const int64_t column = columns.packed_column(panel % columns.panels(), i);
      starts.push_back((panel / columns.panels() * columns.count + column) * layout.column_stride);
    }
    with_weights(source, [&](const auto* weights) {
      for (const int64_t offset : layout.offsets) {
        for (const int64_t start : starts) *packed++ = offset == kNoWeight ? 0 : weights[start + offset];
      }
    });
  };
  const std::string_view offsets(reinterpret_cast<const char*>(layout.offsets.data()),
                                 layout.offsets.size() * sizeof(int64_t));
  const std::string format =
      fmt::format("{} groups of {} columns {} apart, {} lanes, order {:x}", layout.groups, layout.columns.count,
                  layout.column_stride, layout.columns.tile.lanes, std::hash<std::string_view>()(offsets));
  const int64_t words = std::ssize(layout.offsets) / arithmetic_.members;
  pack(format, {layout.groups * layout.columns.panels(), words, layout.columns.tile.width()}, fill);
}

Value Product::term(const Value& converted, Indices at, const Value& member) const {
  at.push_back(member);
  const Halide::Type sum = halide_type(arithmetic_.sum);
  return Halide::cast(sum, converted) * Halide::cast(sum, Halide::cast(halide_type(arithmetic_.weight), weights_(at)));
}

}  // namespace kiln::topi
