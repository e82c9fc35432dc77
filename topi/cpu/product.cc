#include "topi/cpu/product.h"

#include <algorithm>
#include <limits>

#include "topi/cpu/window.h"
#include "topi/denormals.h"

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

Ints Product::packed_shape(const WeightLayout& layout) const {
  return {layout.groups * layout.columns.panels(), std::ssize(layout.offsets) / arithmetic_.members,
          layout.columns.tile.width(), arithmetic_.members};
}

void Product::set_weights(Tensor weights) {
  weights_ = std::move(weights);
  weight_buffer_ = call_.pipeline().inputs().back().name;
}

void Product::pack(const WeightLayout& layout) { set_weights(pack_panels(call_, layout, packed_shape(layout))); }

void Product::pack_transformed(const WeightLayout& layout, runtime::WeightTransform transform, const Columns& columns) {
  const Expr& weights = call_.head().args[1];
  if (!is_float(arithmetic_.weight)) {
    transform.members = arithmetic_.members;
  } else if (!are_all_tiny(weights.elements<float>())) {
    transform.least = std::numeric_limits<float>::min();
  }
  const int64_t depth = transform.stride * transform.stride * weights.dim(1).value();
  const Ints shape{columns.panels(), transform.points * transform.points, depth / arithmetic_.members,
                   columns.tile.width(), arithmetic_.members};
  set_weights(transform_panels(call_, layout, transform, columns, shape));
}

Value Product::term(const Value& converted, Indices at, const Value& member) const {
  at.push_back(member);
  const Halide::Type sum = halide_type(arithmetic_.sum);
  return Halide::cast(sum, converted) * Halide::cast(sum, Halide::cast(halide_type(arithmetic_.weight), weights_(at)));
}

}  // namespace kiln::topi
