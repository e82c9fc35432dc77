// With the two elements of a pair on an axis of their own, swapping them is a slice that steps backwards:
//
//   (u, v)  =>  (u, v) * cos + (v, u) * (-1, 1) * sin
//
// Slices and reshapes are views, so this is one elementwise kernel, which can write straight into a cache.
#include "ir/compose/rotary.h"

#include "ir/compose/elementwise.h"
#include "ir/ops/movement.h"

namespace kiln::compose {

Expr rotate(Builder& b, const Expr& x, const Rotation& rotation) {
  const Dim pairs = rotation.cos.dim(-1);
  const Dim turned = pairs * 2;
  b.require(less_equal(turned, x.dim(3)), "the cosines are for {} pairs, and a head has only {} elements",
            {pairs, x.dim(3)}, "give tables that are at most half as wide as a head");
  const int pair_axis = rotation.interleaved ? 4 : 3;
  const auto with_pairs = [&](Shape shape, const Dim& count, const Dim& size) {
    shape.push_back(count);
    shape.insert(shape.begin() + pair_axis, size);
    return shape;
  };
  const auto angles = [&](const Expr& table) {
    const Shape rows = {table.rank() < 3 ? 1 : table.dim(0), table.rank() < 2 ? 1 : table.dim(-2), 1};
    return op::reshape(b, op::cast(b, table, x.dtype()), with_pairs(rows, pairs, 1));
  };
  const Shape heads = {x.dim(0), x.dim(1), x.dim(2)};
  const Elementwise pair(b, op::reshape(b, op::slice_axis(b, x, 3, 0, turned), with_pairs(heads, pairs, 2)));
  const Elementwise swapped(b, op::slice_axis(b, pair, pair_axis, 1, 2, -1));
  const Expr signs = Expr::constant(DType::kF32, to_ints(with_pairs({1, 1, 1}, 1, 2)), std::vector{-1.0F, 1.0F});
  const Elementwise along = pair * angles(rotation.cos);
  const Elementwise across = swapped * op::cast(b, signs, x.dtype());
  Expr result = op::reshape(b, along + across * angles(rotation.sin), {x.dim(0), x.dim(1), x.dim(2), turned});
  if (turned == x.dim(3)) return result;
  return op::concat(b, {result, op::slice_axis(b, x, 3, turned, x.dim(3) - turned)}, 3);
}

}  // namespace kiln::compose
