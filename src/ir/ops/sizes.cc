#include "ir/ops/sizes.h"

#include <algorithm>

namespace kiln {
namespace {

/// The nodes of the expression's tree, counted no further than a limit because subexpressions may be shared.
int term_count(const Dim& dim) {
  constexpr int kLimit = 256;
  if (dim.is_static()) return 0;
  int count = 0;
  std::vector<Dim> pending = {dim};
  while (!pending.empty() && count < kLimit) {
    const Dim next = pending.back();
    pending.pop_back();
    ++count;
    if (next.is_static() || next.kind() == Dim::Kind::kSymbol) continue;
    for (const Dim& operand : next.operands()) pending.push_back(operand);
  }
  return count;
}

/// The axes of a shape whose size is not 1, and the volume on either side of each gap between them.
struct Gaps {
  std::vector<int> axes;
  Shape before, after;

  explicit Gaps(const Shape& shape) {
    for (int axis = 0; axis < std::ssize(shape); ++axis)
      if (!shape[axis].is(1)) axes.push_back(axis);
    before.assign(axes.size() + 1, 1);
    after.assign(axes.size() + 1, 1);
    for (size_t k = 0; k < axes.size(); ++k) before[k + 1] = before[k] * shape[axes[k]];
    for (size_t k = axes.size(); k-- > 0;) after[k] = after[k + 1] * shape[axes[k]];
  }
  [[nodiscard]] int count() const { return static_cast<int>(axes.size()); }
  [[nodiscard]] std::vector<int> between(int begin, int end) const {
    return {axes.begin() + begin, axes.begin() + end};
  }
};

}  // namespace

const Dim& simpler(const Dim& first, const Dim& second) {
  return first == second || term_count(first) <= term_count(second) ? first : second;
}

bool is_made_of_sizes(const Dim& dim) {
  return std::ranges::all_of(dim.symbols(), [](const Dim& symbol) { return symbol.lower_bound() >= 0; });
}

Dim within_index_range(const Dim& dim) {
  if (!dim.is_static() && is_made_of_sizes(dim)) return dim;
  return clamp(dim, -Dim::kMaxExtent - 1, Dim::kMaxExtent + 1);
}

Dim checked_size(Builder& b, const Dim& dim, std::string_view what) {
  b.require(less_equal(0, dim), fmt::format("{} is {{}}, but cannot be negative", what), {dim},
            "check the values that it is computed from");
  if (!dim.is_static() && is_made_of_sizes(dim)) return dim;
  b.require(less_equal(dim, Dim::kMaxExtent), fmt::format("{} is {{}}, past the limit of {{}}", what),
            {dim, Dim::kMaxExtent}, "check the values that it is computed from, or split the tensor");
  return clamp(dim, 0, Dim::kMaxExtent);
}

std::string shape_text(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string shape_placeholders(size_t rank) {
  return fmt::format("[{}]", fmt::join(std::vector<std::string_view>(rank, "{}"), ", "));
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Shape axes_between(const Shape& shape, int begin, int end) { return {shape.begin() + begin, shape.begin() + end}; }

std::vector<AxisGroup> reshape_groups(const Shape& from, const Shape& to) {
  const Gaps source(from);
  const Gaps target(to);
  std::vector<AxisGroup> groups;
  int source_begin = 0;
  int target_begin = 0;
  for (int i = 1; i < source.count(); ++i) {
    for (int j = target_begin + 1; j < target.count(); ++j) {
      if (source.before[i] != target.before[j] && source.after[i] != target.after[j]) continue;
      groups.push_back({source.between(source_begin, i), target.between(target_begin, j)});
      source_begin = i;
      target_begin = j;
      break;
    }
  }
  groups.push_back({source.between(source_begin, source.count()), target.between(target_begin, target.count())});
  return groups;
}

}  // namespace kiln
