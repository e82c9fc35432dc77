#include "ir/compose/packing.h"

#include <algorithm>

#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"

namespace kiln::compose {
namespace {

constexpr int64_t kNoAxis = -1;

Expr i64(int64_t value) { return Expr::constant<int64_t>(DType::kI64, {}, {value}); }

Expr not_equal(Builder& b, const Expr& x, const Expr& y) {
  return op::elementwise(b, "not", {op::elementwise(b, "equal", {x, y})});
}

/// How many elements the items from `first` to before `first + count` hold.
Dim count_elements(Builder& b, const Sequence& packed, const Dim& first, const Dim& count) {
  if (count.is(0)) return 0;
  if (const std::optional<Shape> shape = packed.packed_outline.shape()) return count * volume(*shape);
  // The magnitude of kNoAxis is 1, which leaves a product as it is.
  const Expr rows = op::elementwise(b, "abs", {op::slice_axis(b, packed.shapes, 0, first, count)});
  return read_sizes(b, op::reduce(b, op::reduce(b, rows, Reducer::kProduct, {1}), Reducer::kSum, {0})).at(0);
}

void require_within(Builder& b, const Sequence& packed, const Dim& end) {
  b.require(less_equal(end, packed.data.dim(0)), "the shapes of a sequence need {} elements, and its data has {}",
            {end, packed.data.dim(0)}, "give a table of shapes that matches the data");
}

/// Replaces `count` entries from `start` on the first axis with `inserted`, which may be null.
Expr splice(Builder& b, const Expr& x, const Dim& start, const Dim& count, const Expr& inserted) {
  std::vector<Expr> parts = {op::slice_axis(b, x, 0, 0, start)};
  if (inserted) parts.push_back(inserted);
  const Dim end = start + count;
  if (end != x.dim(0)) parts.push_back(op::slice_axis(b, x, 0, end, x.dim(0) - end));
  return op::concat(b, std::move(parts), 0);
}

/// The outline's sizes, with those that it lacks taken from `row`.
Shape complete_shape(Builder& b, const Outline& outline, const Expr& row) {
  Shape shape = read_sizes(b, row);
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = outline.axes.at(axis).value_or(shape[axis]);
  return shape;
}

}  // namespace

Sequence pack(Builder& b, const Sequence& sequence, const Dim& columns) {
  if (sequence.is_packed()) {
    Sequence wider = sequence;
    const Dim added = max(columns - sequence.shapes.dim(1), 0);
    if (!added.is(0)) {
      const Expr filler = op::expand(b, i64(kNoAxis), {sequence.length(), added});
      wider.shapes = op::concat(b, {sequence.shapes, filler}, 1);
    }
    return wider;
  }
  int64_t width = columns.value_or(0);
  for (const Expr& item : sequence.items) width = std::max<int64_t>(width, item.rank());
  std::vector<Expr> flat;
  std::vector<Dim> table;
  for (const Expr& item : sequence.items) {
    flat.push_back(op::reshape(b, item, {volume(item.shape())}));
    table.insert(table.end(), item.shape().begin(), item.shape().end());
    table.insert(table.end(), width - item.rank(), kNoAxis);
  }
  const Sequence packed{.dtype = sequence.dtype,
                        .data = flat.empty() ? op::zeros(b, {sequence.dtype, {0}}) : op::concat(b, std::move(flat), 0),
                        .shapes = b.from_dims(std::move(table), {std::ssize(sequence.items), width}),
                        .packed_outline = sequence.outline()};
  return pack(b, packed, columns);
}

Shape read_sizes(Builder& b, const Expr& sizes) {
  Shape result = b.to_dims(sizes);
  for (Dim& size : result) {
    b.require(both(less_equal(0, size), less_equal(size, Dim::kMaxExtent)), "{} is not a valid size", {size});
    size = clamp(size, 0, Dim::kMaxExtent);
  }
  return result;
}

void require_none(Builder& b, const Expr& faults, const std::string& message, const std::string& help) {
  if (volume(faults.shape()).is(0)) return;
  const Expr count =
      op::reduce(b, op::cast(b, faults, DType::kI32), Reducer::kSum, identity_permutation(faults.rank()));
  b.require(equal(b.to_dims(count).at(0), 0), message, {}, help);
}

Expr item_at(Builder& b, const Sequence& sequence, const Dim& position) {
  if (!sequence.is_packed() && position.is_static()) return sequence.items.at(position.value());
  const Sequence packed = pack(b, sequence);
  const std::optional<Shape> common = packed.packed_outline.shape();
  const Shape shape =
      common ? *common : complete_shape(b, packed.packed_outline, op::slice_axis(b, packed.shapes, 0, position, 1));
  const Dim start = count_elements(b, packed, 0, position);
  require_within(b, packed, start + volume(shape));
  return op::reshape(b, op::slice_axis(b, packed.data, 0, start, volume(shape)), shape);
}

Sequence insert_item(Builder& b, const Sequence& sequence, const Dim& position, const Expr& item) {
  if (!sequence.is_packed() && position.is_static()) {
    Sequence longer = sequence;
    longer.items.insert(longer.items.begin() + position.value(), item);
    return longer;
  }
  const Sequence packed = pack(b, sequence, item.rank());
  const Sequence added = pack(b, {sequence.dtype, {item}}, packed.shapes.dim(1));
  const Expr row = op::reshape(b, added.shapes, {1, packed.shapes.dim(1)});
  const Dim start = position == packed.length() ? packed.data.dim(0) : count_elements(b, packed, 0, position);
  require_within(b, packed, start);
  return {.dtype = sequence.dtype,
          .data = splice(b, packed.data, start, 0, added.data),
          .shapes = splice(b, packed.shapes, position, 0, row),
          .packed_outline = join(packed.packed_outline, added.packed_outline)};
}

Sequence erase_item(Builder& b, const Sequence& sequence, const Dim& position) {
  if (!sequence.is_packed() && position.is_static()) {
    Sequence shorter = sequence;
    shorter.items.erase(shorter.items.begin() + position.value());
    return shorter;
  }
  Sequence packed = pack(b, sequence);
  const Dim start = count_elements(b, packed, 0, position);
  const Dim count = count_elements(b, packed, position, 1);
  require_within(b, packed, start + count);
  packed.data = splice(b, packed.data, start, count, {});
  packed.shapes = splice(b, packed.shapes, position, 1, {});
  return packed;
}

Expr stack_items(Builder& b, const Sequence& sequence) {
  std::optional<Shape> shape = sequence.packed_outline.shape();
  if (!shape) {
    // The row of zeros gives a shape when there are no items.
    const Expr zeros = op::zeros(b, {DType::kI64, {1, sequence.shapes.dim(1)}});
    const Expr first = op::slice_axis(b, op::concat(b, {sequence.shapes, zeros}, 0), 0, 0, 1);
    require_none(b, not_equal(b, sequence.shapes, first), "the tensors to stack have different shapes",
                 "make them all the same shape, or keep them in a sequence");
    shape = complete_shape(b, sequence.packed_outline, first);
  }
  shape->insert(shape->begin(), sequence.length());
  return op::reshape(b, sequence.data, *shape);
}

Sequence assume_rank(Builder& b, const Sequence& sequence, int rank) {
  Sequence packed = pack(b, sequence, rank);
  const Expr has_axis = not_equal(b, packed.shapes, i64(kNoAxis));
  const Expr should_have = op::elementwise(b, "less", {op::iota(b, packed.shapes.dim(1)), i64(rank)});
  require_none(b, op::elementwise(b, "xor", {has_axis, should_have}),
               fmt::format("the items of the sequence must all have rank {}", rank),
               "feed items of that rank, or correct the shapes that the model declares");
  packed.shapes = op::slice_axis(b, packed.shapes, 1, 0, rank);
  packed.packed_outline = {Outline::Kind::kRanked, std::vector<std::optional<Dim>>(rank)};
  return packed;
}

}  // namespace kiln::compose
