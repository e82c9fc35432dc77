#include "topi/gpu/indices.h"

#include <algorithm>

namespace kiln::topi::gpu {

std::pair<Value, Value> divided(Pipeline& pipeline, const Value& number, const Dim& divisor) {
  using Halide::cast;
  if (divisor.is(1)) return {number, 0};
  const Value size = pipeline.index(divisor);
  const Value natural = cast<uint32_t>(number);
  // Halide cannot follow the casts, and the bounds that it would infer overflow once they meet a stride.
  const auto bounded = [&](const Value& quotient, const Value& remainder) {
    return std::pair(Halide::unsafe_promise_clamped(cast<int32_t>(quotient), 0, number),
                     Halide::unsafe_promise_clamped(cast<int32_t>(remainder), 0, size - 1));
  };
  if (divisor.is_static()) return bounded(natural / cast<uint32_t>(size), natural % cast<uint32_t>(size));

  // The number is below 2^31, so this estimate is right or one too small.
  constexpr int kBits = 31;
  const Value reciprocal = cast<uint32_t>(pipeline.integer(floor_div(int64_t{1} << kBits, max(divisor, 1))));
  const Value estimate = cast<int32_t>((cast<uint64_t>(natural) * cast<uint64_t>(reciprocal)) >> kBits);
  const Value rest = number - estimate * size;
  return bounded(estimate + Halide::select(rest < size, 0, 1), Halide::select(rest < size, rest, rest - size));
}

Indices position_in(Pipeline& pipeline, const Shape& shape, const Value& flat, bool axes_merge) {
  if (axes_merge) return merged_position(pipeline, shape, flat, true);
  Indices at(shape.size(), 0);
  const auto outermost = std::ranges::find_if(shape, [](const Dim& size) { return !size.is(1); }) - shape.begin();
  Value rest = flat;
  for (auto axis = std::ssize(shape) - 1; axis > outermost; --axis)
    std::tie(rest, at[axis]) = divided(pipeline, rest, shape[axis]);
  if (outermost < std::ssize(shape)) at[outermost] = rest;
  return at;
}

Clamped clamped(Pipeline& pipeline, const Value& index, const Dim& count, const Dim& covered) {
  if (count == covered) return {index, Halide::Internal::const_true()};
  return {Halide::min(index, pipeline.index(count) - 1), index < pipeline.index(count)};
}

int word_width(const Dim& count) { return floor_mod(count, kQuad).is(0) ? kQuad : 1; }

InWord in_word(Pipeline& pipeline, const Value& quad, const Value& lane, int width, const Dim& count,
               const Dim& covered) {
  if (width == 1) return {clamped(pipeline, quad * kQuad + lane, count, covered), 0, 1};
  return {clamped(pipeline, quad, floor_div(count, kQuad), floor_div(covered, kQuad)), lane, kQuad};
}

Value tree(int64_t count, const Combine& combine, const std::function<Value(int)>& leaf) {
  std::vector<Value> values;
  values.reserve(count);
  for (int i = 0; i < count; ++i) values.push_back(leaf(i));
  while (count > 1) {
    const int64_t kept = (count + 1) / 2;
    for (int64_t i = kept; i < count; ++i) values[i - kept] = combine(values[i - kept], values[i]);
    count = kept;
  }
  return values[0];
}

}  // namespace kiln::topi::gpu
