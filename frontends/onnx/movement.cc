// Operators that reorder, join, repeat or surround elements.
#include "ir/ops/movement.h"

#include <algorithm>

#include "frontends/onnx/axes.h"
#include "frontends/onnx/converter.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/sizes.h"

namespace kiln::onnx_frontend {
namespace {

Expr convert_transpose(Node& node) {
  const Expr x = node.input(0);
  Ints perm = node.integers("perm");
  if (perm.empty()) {
    perm = identity_permutation(x.rank());
    std::ranges::reverse(perm);
  }
  return op::transpose(node.builder(), x, std::move(perm));
}
KILN_ONNX_CONVERTER("Transpose", convert_transpose).keeps_narrow_floats();

Expr convert_expand(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  Shape shape = node.input_dims(1);
  for (Dim& size : shape) size = checked_size(b, size, "a size in the shape");
  return op::expand(b, x, op::broadcast_shapes(b, x.shape(), shape));
}
KILN_ONNX_CONVERTER("Expand", convert_expand).since(8).keeps_narrow_floats();

Expr repeat_axis(Builder& b, const Expr& x, int axis, const Dim& repeats) {
  if (repeats.is(1)) return x;
  Shape repeated = x.shape();
  repeated[axis] = repeats * x.dim(axis);
  if (x.dim(axis).is(1)) return op::expand(b, x, std::move(repeated));
  Shape copies = x.shape();
  copies.insert(copies.begin() + axis, repeats);
  return op::reshape(b, op::expand(b, op::unsqueeze(b, x, axis), std::move(copies)), std::move(repeated));
}

/// Before opset 6, the inputs are one count and one axis, in the data's own type.
Shape single_axis_repeats(Node& node, int rank) {
  Builder& b = node.builder();
  const auto read = [&](int input, std::string_view name) {
    return b.to_dims(op::cast(b, scalar_input(node, input, name), DType::kI64));
  };
  const Shape tiles = read(1, "tiles");
  return with_entries(Shape(rank, 1), checked_axes(node, read(2, "axis"), rank), tiles);
}

Expr convert_tile(Node& node) {
  Builder& b = node.builder();
  Expr x = node.input(0);
  const Shape repeats = node.opset() < 6 ? single_axis_repeats(node, x.rank()) : node.input_dims(1);
  if (std::ssize(repeats) != x.rank())
    throw error("repeats has {} entries for {}", repeats.size(), x.type()).help("give one for each axis");
  for (int axis = x.rank(); axis-- > 0;) x = repeat_axis(b, x, axis, checked_size(b, repeats[axis], "a repeat count"));
  return x;
}
KILN_ONNX_CONVERTER("Tile", convert_tile).keeps_narrow_floats();

Expr padding_value(Node& node, DType dtype) {
  Builder& b = node.builder();
  if (node.has("value")) return op::cast(b, Expr::scalar(DType::kF32, node.real("value")), dtype);
  // PyTorch exports an empty tensor here for "no value".
  if (node.has_input(2) && !volume(node.input(2).shape()).is(0)) return scalar_input(node, 2, "constant_value");
  return op::zeros(b, {dtype, {}});
}

Expr convert_pad(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const auto mode = node.choice<PadMode>("mode",
                                         {{"constant", PadMode::kConstant},
                                          {"reflect", PadMode::kReflect},
                                          {"edge", PadMode::kEdge},
                                          {"wrap", PadMode::kWrap}},
                                         PadMode::kConstant);
  Shape pads = integer_list(node, node.opset() < 2 ? "paddings" : "pads", 1);
  const Shape axes =
      node.has_input(3) ? checked_axes(node, node.input_dims(3), x.rank()) : to_shape(identity_permutation(x.rank()));
  const int count = static_cast<int>(axes.size());
  if (pads.size() != 2 * axes.size())
    throw error("pads has {} entries for {} axes", pads.size(), count).help("give all the starts, then all the ends");
  for (Dim& amount : pads) {
    if (within_index_range(amount) != amount)
      b.require(both(less_equal(-Dim::kMaxExtent, amount), less_equal(amount, Dim::kMaxExtent)),
                "a pad of {} is past the limit of {}", {amount, Dim::kMaxExtent}, "check the values in pads");
    amount = within_index_range(amount);
  }
  const Shape none(x.rank(), 0);
  return op::pad(b, x, with_entries(none, axes, axes_between(pads, 0, count)),
                 with_entries(none, axes, axes_between(pads, count, 2 * count)), padding_value(node, x.dtype()), mode);
}
KILN_ONNX_CONVERTER("Pad", convert_pad).keeps_narrow_floats();

int64_t block_size(Node& node) {
  if (node.input(0).rank() != 4)
    throw error("the input is {}", node.input(0).type()).help("give it the axes N, C, H, W");
  const int64_t block = node.integer("blocksize");
  if (block < 1 || block > Dim::kMaxExtent) throw error("blocksize is {}", block).help("give a positive block size");
  return block;
}

Dim exact_quotient(Builder& b, const Dim& size, int64_t divisor, std::string_view what) {
  b.require(equal(floor_mod(size, divisor), 0), fmt::format("the {} is {{}}, which is no multiple of {{}}", what),
            {size, divisor}, "change blocksize, or the size of the input");
  return floor_div(size, divisor);
}

/// Whether the position in a block is the slower part of a channel's index.
bool is_block_major(Node& node) { return node.choice<bool>("mode", {{"DCR", true}, {"CRD", false}}, true); }

Expr convert_depth_to_space(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const int64_t block = block_size(node);
  const Dim channels = exact_quotient(b, x.dim(1), block * block, "number of channels");
  const Expr moved = is_block_major(node)
                         ? op::transpose(b, op::reshape(b, x, {x.dim(0), block, block, channels, x.dim(2), x.dim(3)}),
                                         {0, 3, 4, 1, 5, 2})
                         : op::transpose(b, op::reshape(b, x, {x.dim(0), channels, block, block, x.dim(2), x.dim(3)}),
                                         {0, 1, 4, 2, 5, 3});
  return op::reshape(b, moved, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block});
}
KILN_ONNX_CONVERTER("DepthToSpace", convert_depth_to_space).keeps_narrow_floats();

Expr convert_space_to_depth(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const int64_t block = block_size(node);
  const Dim height = exact_quotient(b, x.dim(2), block, "height");
  const Dim width = exact_quotient(b, x.dim(3), block, "width");
  const Expr blocks = op::reshape(b, x, {x.dim(0), x.dim(1), height, block, width, block});
  const Ints perm = is_block_major(node) ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4};
  return op::reshape(b, op::transpose(b, blocks, perm), {x.dim(0), x.dim(1) * block * block, height, width});
}
KILN_ONNX_CONVERTER("SpaceToDepth", convert_space_to_depth).keeps_narrow_floats();

}  // namespace
}  // namespace kiln::onnx_frontend
