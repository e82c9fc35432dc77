#pragma once
// Index arithmetic that is cheap on a GPU, and that leaves neighbouring loads for LLVM to merge.

#include <functional>
#include <utility>

#include "topi/variant.h"

namespace kiln::topi::gpu {

/// Elements in a *quad*: one 128-bit load of float32.
inline constexpr int kQuad = 4;

/// The quotient and remainder of a number that is not negative. A GPU has no instruction for them, so a divisor that
/// is known only at run time comes with its reciprocal.
std::pair<Value, Value> divided(Pipeline& pipeline, const Value& number, const Dim& divisor);
/// merged_position, by those divisions.
Indices position_in(Pipeline& pipeline, const Shape& shape, const Value& flat, bool axes_merge = false);

/// An index from tiles that may overhang their axis.
struct Clamped {
  /// Always safe to read at.
  Value index;
  Value exists;
};
/// `index` is below `covered`, and the axis has `count` elements.
Clamped clamped(Pipeline& pipeline, const Value& index, const Dim& count, const Dim& covered);

/// The same for an axis that is dealt into words of `width` elements, which lie inside it or outside it as a whole.
struct InWord {
  Clamped word;
  Value lane;
  int width = 1;

  [[nodiscard]] Value index() const { return word.index * width + lane; }
};
/// kQuad if that divides `count`, and else 1.
int word_width(const Dim& count);
/// Element `lane` of quad `quad`. `width` is kQuad or 1, and divides `count`.
InWord in_word(Pipeline& pipeline, const Value& quad, const Value& lane, int width, const Dim& count,
               const Dim& covered);

using Combine = std::function<Value(const Value&, const Value&)>;
/// Combines `count` values pairwise, always in the same order.
Value tree(int64_t count, const Combine& combine, const std::function<Value(int)>& leaf);

}  // namespace kiln::topi::gpu
