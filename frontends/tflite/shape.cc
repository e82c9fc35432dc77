// Operators that give elements another shape or order, and those that make a tensor from sizes.
#include <algorithm>
#include <cmath>

#include "frontends/tflite/converter.h"
#include "ir/ops/checks.h"
#include "ir/ops/movement.h"
#include "ir/ops/sizes.h"

namespace kiln::tflite_frontend {
namespace {

Shape read_sizes(const Node& node, int index, std::optional<int64_t> count = {}) {
  Shape sizes = node.dims(index, count);
  for (Dim& size : sizes) size = checked_size(node.builder(), size, "a size");
  return sizes;
}

Expr convert_reshape(const Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const bool is_operand = node.has_input(1) && node.stored(1).rank() == 1;
  Shape shape = is_operand ? node.dims(1) : to_shape(integers_of(node.options<fb::ReshapeOptions>().new_shape()));
  if (!is_operand && shape == Shape{0}) shape.clear();  // How old converters write a scalar's.
  const auto open = std::ranges::find(shape, Dim(-1));
  if (open != shape.end()) *open = 1;
  for (Dim& size : shape) size = checked_size(b, size, "a size");
  if (open != shape.end()) *open = floor_div(volume(x.shape()), volume(shape));
  return op::reshape(b, x, shape);
}

Expr convert_squeeze(const Node& node) {
  const Expr x = node.input(0);
  Ints axes = integers_of(node.options<fb::SqueezeOptions>().squeeze_dims());
  for (int64_t& axis : axes) axis = checked_axis(axis, x.rank());
  Shape kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.dim(axis);
    const bool goes = axes.empty() ? size.is(1) : std::ranges::count(axes, axis) > 0;
    if (goes) {
      node.builder().require(equal(size, 1), "axis {} cannot be squeezed, since it has size {}", {axis, size},
                             "give an input of the shape that the model declares");
    } else {
      if (axes.empty()) {
        node.builder().require(negation(equal(size, 1)), "axis {} has size 1 only in this run, which changes a rank",
                               {axis}, "fix that size with --shape");
      }
      kept.push_back(size);
    }
  }
  return op::reshape(node.builder(), x, kept);
}

Expr convert_expand_dims(const Node& node) {
  const Expr x = node.input(0);
  return op::unsqueeze(node.builder(), x, checked_axis(node.integers(1, 1)[0], x.rank() + 1));
}

Expr convert_transpose(const Node& node) {
  const Expr x = node.input(0);
  Ints perm = node.integers(1, x.rank());
  for (int64_t& axis : perm) axis = checked_axis(axis, x.rank());
  return op::transpose(node.builder(), x, perm);
}

Expr convert_tile(const Node& node) {
  Builder& b = node.builder();
  Expr x = node.input(0);
  const Shape repeats = read_sizes(node, 1, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis].is(1)) continue;
    Shape tiled = x.shape(), copies = x.shape();
    tiled[axis] = tiled[axis] * repeats[axis];
    copies.insert(copies.begin() + axis, repeats[axis]);
    x = op::reshape(b, op::expand(b, op::unsqueeze(b, x, axis), copies), tiled);
  }
  return x;
}

Expr convert_broadcast_to(const Node& node) {
  const Expr x = node.input(0);
  return op::expand(node.builder(), x, op::broadcast_shapes(node.builder(), x.shape(), read_sizes(node, 1)));
}

Expr rearranged(Builder& b, const Expr& x, const Shape& split, const Ints& perm, const Shape& merged) {
  return op::reshape(b, op::transpose(b, op::reshape(b, x, split), perm), merged);
}

Dim blocks_in(Builder& b, const Dim& size, const Dim& block) {
  b.require(both(less(0, block), equal(floor_mod(size, block), 0)), "a size of {} does not divide into blocks of {}",
            {size, block}, "give an input of the shape that the model declares");
  return floor_div(size, block);
}

Expr convert_depth_to_space(const Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  expect_rank(x.type(), 4, "the input");
  const Dim block = node.options<fb::DepthToSpaceOptions>().block_size();
  const Dim channels = blocks_in(b, blocks_in(b, x.dim(3), block), block);
  return rearranged(b, x, {x.dim(0), x.dim(1), x.dim(2), block, block, channels}, {0, 1, 3, 2, 4, 5},
                    {x.dim(0), x.dim(1) * block, x.dim(2) * block, channels});
}

Expr convert_space_to_depth(const Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  expect_rank(x.type(), 4, "the input");
  const Dim block = node.options<fb::SpaceToDepthOptions>().block_size();
  const Dim rows = blocks_in(b, x.dim(1), block), columns = blocks_in(b, x.dim(2), block);
  return rearranged(b, x, {x.dim(0), rows, block, columns, block, x.dim(3)}, {0, 1, 3, 2, 4, 5},
                    {x.dim(0), rows, columns, block * block * x.dim(3)});
}

/// The operands of the two operators that move blocks to and from the batch, as those of an image of rank 4.
struct Blocks {
  explicit Blocks(const Node& node) : image(node.input(0)), is_row(image.rank() == 3) {
    if (is_row) image = op::unsqueeze(node.builder(), image, 2);
    expect_rank(image.type(), 4, "the input");
    sizes = read_sizes(node, 1, is_row ? 1 : 2);
    sizes.resize(2, 1);
    Shape margins = read_sizes(node, 2, is_row ? 2 : 4);
    margins.resize(4);
    before = {0, margins[0], margins[2], 0};
    after = {0, margins[1], margins[3], 0};
  }

  Expr image;
  bool is_row;
  Shape sizes, before, after;
};

Expr convert_space_to_batch(const Node& node) {
  Builder& b = node.builder();
  const Blocks in(node);
  const Expr x = op::pad(b, in.image, in.before, in.after, Expr::scalar(in.image.dtype(), 0));
  const Dim rows = blocks_in(b, x.dim(1), in.sizes[0]), columns = blocks_in(b, x.dim(2), in.sizes[1]);
  const Expr y = rearranged(b, x, {x.dim(0), rows, in.sizes[0], columns, in.sizes[1], x.dim(3)}, {2, 4, 0, 1, 3, 5},
                            {volume(in.sizes) * x.dim(0), rows, columns, x.dim(3)});
  return in.is_row ? op::squeeze(b, y, 2) : y;
}

Expr convert_batch_to_space(const Node& node) {
  Builder& b = node.builder();
  const Blocks in(node);
  const Expr& x = in.image;
  const Dim batch = blocks_in(b, x.dim(0), volume(in.sizes));
  Expr y = rearranged(b, x, {in.sizes[0], in.sizes[1], batch, x.dim(1), x.dim(2), x.dim(3)}, {2, 3, 0, 4, 1, 5},
                      {batch, x.dim(1) * in.sizes[0], x.dim(2) * in.sizes[1], x.dim(3)});
  for (const int axis : {1, 2})
    y = op::slice_axis(b, y, axis, in.before[axis], y.dim(axis) - in.before[axis] - in.after[axis]);
  return in.is_row ? op::squeeze(b, y, 2) : y;
}

Expr convert_shape(const Node& node) {
  const Expr x = node.stored(0);
  return node.builder().from_dims(x.shape(), {x.rank()});
}

Expr convert_rank(const Node& node) { return Expr::scalar(DType::kI32, node.stored(0).rank()); }

Expr convert_broadcast_args(const Node& node) {
  const Shape first = read_sizes(node, 0);
  const Shape shape = op::broadcast_shapes(node.builder(), first, read_sizes(node, 1));
  return node.builder().from_dims(shape, {std::ssize(shape)});
}

Expr convert_fill(const Node& node) {
  const Expr value = op::reshape(node.builder(), node.input(1), {});
  return op::expand(node.builder(), value, read_sizes(node, 0));
}

Expr convert_zeros_like(const Node& node) { return op::zeros(node.builder(), node.input(0).type()); }

Expr convert_range(const Node& node) {
  Builder& b = node.builder();
  const auto scalar = [&](int index) { return Elementwise(b, op::reshape(b, node.input(index), {})); };
  const Elementwise start = scalar(0), step = scalar(2);
  Dim count;
  if (is_float(start->dtype())) {
    count = b.to_dims(((scalar(1) - start) / step).apply("ceil").cast(DType::kI32))[0];
  } else {
    const Dim first = node.dims(0, 1)[0], span = node.dims(1, 1)[0] - first, stride = node.dims(2, 1)[0];
    count = -floor_div(-span, stride);
  }
  const Elementwise positions(b, op::iota(b, checked_size(b, count, "the length of the range")));
  return positions.cast(start->dtype()) * step + start;
}

Expr convert_one_hot(const Node& node) {
  Builder& b = node.builder();
  const Expr indices = op::cast(b, node.stored(0), DType::kI64);
  const int axis = checked_axis(node.options<fb::OneHotOptions>().axis(), indices.rank() + 1);
  Shape along(indices.rank() + 1, 1);
  along[axis] = read_sizes(node, 1, 1)[0];
  const Elementwise positions(b, op::reshape(b, op::iota(b, along[axis]), along));
  return node.operand(2).when(positions.apply("equal", op::unsqueeze(b, indices, axis)), node.input(3));
}

KILN_TFLITE_CONVERTER("RESHAPE", convert_reshape);
KILN_TFLITE_CONVERTER("SQUEEZE", convert_squeeze);
KILN_TFLITE_CONVERTER("EXPAND_DIMS", convert_expand_dims);
KILN_TFLITE_CONVERTER("TRANSPOSE", convert_transpose);
KILN_TFLITE_CONVERTER("TILE", convert_tile);
KILN_TFLITE_CONVERTER("BROADCAST_TO", convert_broadcast_to);
KILN_TFLITE_CONVERTER("DEPTH_TO_SPACE", convert_depth_to_space);
KILN_TFLITE_CONVERTER("SPACE_TO_DEPTH", convert_space_to_depth);
KILN_TFLITE_CONVERTER("SPACE_TO_BATCH_ND", convert_space_to_batch);
KILN_TFLITE_CONVERTER("BATCH_TO_SPACE_ND", convert_batch_to_space);
KILN_TFLITE_CONVERTER("SHAPE", convert_shape);
KILN_TFLITE_CONVERTER("RANK", convert_rank);
KILN_TFLITE_CONVERTER("BROADCAST_ARGS", convert_broadcast_args);
KILN_TFLITE_CONVERTER("FILL", convert_fill);
KILN_TFLITE_CONVERTER("ZEROS_LIKE", convert_zeros_like);
KILN_TFLITE_CONVERTER("RANGE", convert_range);
KILN_TFLITE_CONVERTER("ONE_HOT", convert_one_hot);

}  // namespace
}  // namespace kiln::tflite_frontend
