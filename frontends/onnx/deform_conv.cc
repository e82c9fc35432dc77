// A deformable convolution samples the input at each tap's shifted position, and multiplies the samples by the weight.
#include "frontends/onnx/conv.h"
#include "ir/ops/checks.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "ir/ops/sampling.h"
#include "ir/ops/sizes.h"

namespace kiln::onnx_frontend {
namespace {

/// Where an ordinary convolution reads, as i64[windows, taps, spatial rank].
Expr regular_positions(Builder& b, const Window& window, const Shape& counts) {
  const int rank = window.rank();
  const Shape grid = joined(counts, window.taps);
  const auto steps_along = [&](int axis, int64_t step) {
    Shape shape(grid.size(), 1);
    shape[axis] = grid[axis];
    return op::reshape(b, op::mul(b, op::iota(b, grid[axis]), b.from_dims({step}, {})), shape);
  };
  std::vector<Expr> coordinates;
  for (int i = 0; i < rank; ++i) {
    const Expr starts = op::sub(b, steps_along(i, window.strides[i]), b.from_dims({window.before[i]}, {}));
    const Expr positions = op::expand(b, op::add(b, starts, steps_along(rank + i, window.dilations[i])), grid);
    coordinates.push_back(op::reshape(b, positions, {volume(counts), volume(window.taps), 1}));
  }
  return op::concat(b, coordinates, 2);
}

Expr shaped_input(const Node& node, int index, std::string_view name, const Shape& shape) {
  Expr input = node.input(index);
  expect_rank(input.type(), static_cast<int>(shape.size()), name);
  for (int axis = 0; axis < input.rank(); ++axis) {
    node.builder().require(
        equal(input.dim(axis), shape[axis]), fmt::format("{} has size {{}} on axis {}, but needs {{}}", name, axis),
        {input.dim(axis), shape[axis]}, "give values for every offset group, tap and output position");
  }
  return input;
}

Expr convert_deform_conv(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const Expr w = node.input(1);
  const Shape sizes = spatial_sizes(x);
  const Window window = read_explicit_window(node, read_taps(node, x, w));
  const Shape counts = window_counts(b, window, sizes);
  const int64_t groups = read_groups(node);
  const int64_t offset_groups = node.integer("offset_group", 1);
  const Dim& batch = x.dim(0);
  const Dim& channels = x.dim(1);
  b.require(equal(channels, w.dim(1) * groups), "the input has {} channels, but the weight is for {} (group is {})",
            {channels, w.dim(1) * groups, groups}, "give an input with the weight's channels on axis 1");
  b.require(equal(floor_mod(w.dim(0), groups), 0), "the weight's {} filters do not divide into {} groups",
            {w.dim(0), groups}, "choose a group that divides the channels");
  b.require(both(less(0, offset_groups), equal(floor_mod(channels, offset_groups), 0)),
            "{} channels do not divide into {} offset groups", {channels, offset_groups},
            "choose an offset_group that divides the channels");

  // Each offset group of each image is sampled as an image of its own.
  const int rank = window.rank();
  const Dim taps = volume(window.taps);
  const Dim windows = volume(counts);
  const Dim images = batch * offset_groups;
  const Dim depth = floor_div(channels, offset_groups);
  const Expr offsets = shaped_input(node, 2, "offset", joined({batch, offset_groups * taps * rank}, counts));
  const Expr shifts = op::to_channels_last(b, op::reshape(b, offsets, {images, taps * rank, windows}));
  const Expr regular = op::reshape(b, regular_positions(b, window, counts), {windows, taps * rank});
  const Expr positions = op::add(b, shifts, op::cast(b, regular, x.dtype()));
  const Expr image = op::to_channels_last(b, op::reshape(b, x, joined({images, depth}, sizes)));
  Expr samples = b.call("sample", {image, op::reshape(b, positions, {images, windows * taps, rank})}, SampleAttrs());
  if (node.has_input(4)) {
    const Expr mask = shaped_input(node, 4, "mask", joined({batch, offset_groups * taps}, counts));
    const Expr by_window = op::to_channels_last(b, op::reshape(b, mask, {images, taps, windows}));
    samples = op::mul(b, samples, op::reshape(b, by_window, {images, windows * taps, 1}));
  }

  // With a window's samples as its channels, what remains is a pointwise convolution.
  const Expr patches =
      op::transpose(b, op::reshape(b, samples, {batch, offset_groups, windows, taps, depth}), {0, 2, 1, 4, 3});
  const Window pointwise = {{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}};
  Expr y = b.call("conv",
                  {op::reshape(b, patches, {batch, 1, windows, channels * taps}),
                   op::reshape(b, w, {w.dim(0), w.dim(1) * taps, 1, 1})},
                  conv_attrs(pointwise, groups));
  if (const Expr bias = read_bias(node, 3, w.dim(0))) y = op::add(b, y, bias);
  return op::to_channels_first(b, op::reshape(b, y, joined(joined({batch}, counts), {w.dim(0)})));
}

KILN_ONNX_CONVERTER("DeformConv", convert_deform_conv).since(19);

}  // namespace
}  // namespace kiln::onnx_frontend
