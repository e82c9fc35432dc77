#include "ir/ops/sampling.h"

#include "frontends/onnx/window.h"
#include "ir/ops/checks.h"
#include "ir/ops/indexing.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "ir/ops/sizes.h"

namespace kiln::onnx_frontend {
namespace {

/// The most samples that a bin of RoiAlign takes on an axis. A region that needs more is no region of an image.
constexpr int64_t kMostBinSamples = 1024;

SampleAttrs read_sampling(const Node& node) {
  SampleAttrs attrs;
  attrs.method = node.choice<Interpolation>("mode",
                                            {{"linear", Interpolation::kLinear},
                                             {"bilinear", Interpolation::kLinear},
                                             {"nearest", Interpolation::kNearest},
                                             {"cubic", Interpolation::kCubic},
                                             {"bicubic", Interpolation::kCubic}},
                                            Interpolation::kLinear);
  const Border mirror = node.flag("align_corners") ? Border::kMirrorAtCenter : Border::kMirrorAtEdge;
  attrs.border = node.choice<Border>(
      "padding_mode", {{"zeros", Border::kZeros}, {"border", Border::kClamp}, {"reflection", mirror}}, Border::kZeros);
  return attrs;
}

/// From coordinates in [-1, 1] to pixels of an image of `sizes`.
Expr grid_to_pixels(const Node& node, const Expr& grid, const Shape& sizes, Border border) {
  Builder& b = node.builder();
  const Elementwise size = Elementwise(b, b.from_dims(sizes, {std::ssize(sizes)})).cast(grid.dtype());
  const Expr last = size - 1;
  const Elementwise shifted = Elementwise(b, grid) + 1;
  const Elementwise pixels = (node.flag("align_corners") ? shifted * last : shifted * size - 1) * 0.5;
  if (border != Border::kClamp) return pixels;

  // A position outside the image moves to its last pixel before any filter is applied.
  return pixels.clamp(0, last).when(Elementwise(b, grid).apply("abs") > 1, pixels);
}

Expr convert_grid_sample(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const Expr grid = node.input(1);
  const Shape sizes = spatial_sizes(x);
  const int rank = x.rank() - 2;
  expect_rank(grid.type(), x.rank(), "the grid");
  b.require(equal(grid.dim(-1), rank), "the grid's last axis has {} coordinates, but the input has {} spatial axes",
            {grid.dim(-1), rank}, "give the grid the shape [N, output sizes..., spatial rank]");
  const SampleAttrs attrs = read_sampling(node);

  // The grid lists its coordinates from the innermost axis outwards.
  const Shape points = axes_between(grid.shape(), 1, rank + 1);
  const Expr listed = op::reshape(b, grid, {grid.dim(0), volume(points), rank});
  const Expr pixels = grid_to_pixels(node, op::slice_axis(b, listed, 2, rank - 1, rank, -1), sizes, attrs.border);
  const bool as_is = attrs.method == Interpolation::kNearest || is_float(x.dtype());
  const Expr image = op::to_channels_last(b, as_is ? x : op::cast(b, x, DType::kF64));
  const Expr y = op::cast(b, b.call("sample", {image, pixels}, attrs), x.dtype());
  return op::to_channels_first(b, op::reshape(b, y, joined(joined({x.dim(0)}, points), {x.dim(1)})));
}

int64_t read_bounded(const Node& node, std::string_view attribute, int64_t lowest, int64_t highest) {
  const int64_t value = node.integer(attribute, lowest);
  if (value < lowest || value > highest) {
    throw error("{} is {}", attribute, value).help(fmt::format("give a value from {} to {}", lowest, highest));
  }
  return value;
}

/// The greatest of the sample counts [R, 2], for x and for y.
Shape most_samples(Builder& b, const Expr& counts) {
  const Expr zero = Expr::scalar(counts.dtype(), 0);
  const Expr positive = op::where(b, op::elementwise(b, "less", {zero, counts}), counts, zero);
  const Expr greatest = op::elementwise(b, "max", {op::reduce(b, positive, Reducer::kMax, {0}), zero});
  const Expr bounded = op::elementwise(b, "min", {greatest, Expr::scalar(counts.dtype(), Dim::kMaxExtent)});
  Shape most = b.to_dims(op::cast(b, bounded, DType::kI64));
  for (Dim& count : most) {
    b.require(less_equal(count, kMostBinSamples), "a bin of a region spans {} pixels, and the limit is {}",
              {count, kMostBinSamples}, "clip the regions to the image, or set sampling_ratio");
    count = clamp(count, 0, kMostBinSamples);
  }
  return most;
}

Expr convert_roi_align(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const Expr rois = node.input(1);
  const Expr images = node.input(2);
  expect_rank(x.type(), 4, "the input");
  expect_rank(rois.type(), 2, "rois");
  b.require(equal(rois.dim(1), 4), "a region has {} coordinates", {rois.dim(1)}, "give x1, y1, x2 and y2 for each");
  RoiAlignAttrs attrs;
  attrs.height = read_bounded(node, "output_height", 1, Dim::kMaxExtent);
  attrs.width = read_bounded(node, "output_width", 1, Dim::kMaxExtent);
  attrs.maximum = node.choice<bool>("mode", {{"avg", false}, {"max", true}}, false);
  const bool half_pixel = node.choice<bool>("coordinate_transformation_mode",
                                            {{"half_pixel", true}, {"output_half_pixel", false}}, node.opset() >= 16);

  const auto number = [&](double value) { return Expr::scalar(x.dtype(), value); };
  const Expr scaled = op::mul(b, rois, number(node.real("spatial_scale", 1.0F)));
  const Expr points = half_pixel ? op::sub(b, scaled, number(0.5)) : scaled;
  const Expr corners = op::slice_axis(b, points, 1, 0, 2);
  Expr extents = op::sub(b, op::slice_axis(b, points, 1, 2, 2), corners);
  if (!half_pixel) extents = op::elementwise(b, "max", {extents, number(1)});
  const Expr bins = op::div(b, extents, op::cast(b, b.from_dims({attrs.width, attrs.height}, {2}), x.dtype()));

  // torchvision writes -1 for the adaptive ratio, which ONNX spells 0.
  const int64_t ratio =
      node.integer("sampling_ratio", 0) < 0 ? 0 : read_bounded(node, "sampling_ratio", 0, kMostBinSamples);
  const Expr counts =
      ratio > 0 ? op::expand(b, number(static_cast<double>(ratio)), bins.shape()) : op::elementwise(b, "ceil", {bins});
  const Shape most = ratio > 0 ? Shape(2, ratio) : most_samples(b, counts);
  attrs.most_columns = most[0];
  attrs.most_rows = most[1];
  // The gather checks the indices, and counts negative ones from the end.
  const Expr checked = op::gather(b, op::iota(b, x.dim(0)), images, 0);
  const Expr y = b.call("roi_align", {op::to_channels_last(b, x), checked, corners, bins, counts}, attrs);
  return op::to_channels_first(b, y);
}

/// The elements of an input that holds one size for each of `count` axes.
Shape read_sizes(const Node& node, int index, std::string_view name, int64_t count) {
  Builder& b = node.builder();
  const Expr input = node.input(index);
  expect_rank(input.type(), 1, name);
  b.require(equal(input.dim(0), count), fmt::format("{} has {{}} values, but needs {{}}", name), {input.dim(0), count},
            "give one size for each axis");
  Shape sizes = b.to_dims(op::reshape(b, input, {count}));
  for (Dim& size : sizes) size = checked_size(b, size, fmt::format("a size in {}", name));
  return sizes;
}

Expr convert_max_unpool(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const Expr indices = node.input(1);
  const Shape sizes = spatial_sizes(x);
  const Window window = read_explicit_window(node, to_shape(read_window_list(node, "kernel_shape", sizes.size(), 1)));
  Shape shape = {x.dim(0), x.dim(1)};
  for (int i = 0; i < window.rank(); ++i) {
    shape.push_back((sizes[i] - 1) * window.strides[i] + window.taps[i] - window.before[i] - window.after[i]);
  }
  // As in PyTorch and ONNX Runtime, the indices address the tensor that was pooled, which has the result's shape.
  if (node.has_input(2)) shape = read_sizes(node, 2, "output_shape", x.rank());
  const Dim count = volume(x.shape());
  b.require(equal(volume(indices.shape()), count), "there are {} indices for {} values",
            {volume(indices.shape()), count}, "give the two outputs of one MaxPool");
  const Expr flat =
      op::scatter_elements(b, op::zeros(b, {x.dtype(), {volume(shape)}}), op::reshape(b, indices, {count}),
                           op::reshape(b, x, {count}), 0, Combiner::kReplace);
  return op::reshape(b, flat, shape);
}

Expr convert_col2im(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  expect_rank(x.type(), 3, "the input");
  const int64_t rank = volume(node.input(1).shape()).value_or(0);
  if (rank < 1 || 2 * rank + 2 > kMaxRank) {
    throw error("image_shape is {}, and only 1 to {} spatial axes are supported", node.input(1).type(),
                kMaxRank / 2 - 1)
        .help("give it a fixed length in that range");
  }
  FoldPatchesAttrs attrs;
  attrs.sizes = read_sizes(node, 1, "image_shape", rank);
  const Window window = read_explicit_window(node, read_sizes(node, 2, "block_shape", rank));
  attrs.before = window.before;
  attrs.strides = window.strides;
  attrs.dilations = window.dilations;
  const Shape blocks = window_counts(b, window, attrs.sizes);
  const Dim taps = volume(window.taps);
  b.require(equal(floor_mod(x.dim(1), taps), 0), "the input's {} rows do not divide into blocks of {}",
            {x.dim(1), taps}, "give the input channels times the block's volume on axis 1");
  b.require(equal(x.dim(2), volume(blocks)), "the input has {} blocks, but {} fit the image",
            {x.dim(2), volume(blocks)}, "check image_shape, block_shape, strides, dilations and pads");
  const Shape split = joined(joined({x.dim(0), floor_div(x.dim(1), taps)}, window.taps), blocks);
  return b.call("fold_patches", {op::reshape(b, x, split)}, attrs);
}

KILN_ONNX_CONVERTER("GridSample", convert_grid_sample).since(16);
KILN_ONNX_CONVERTER("RoiAlign", convert_roi_align).since(10).limits("at most 1,024 samples on each axis of a bin");
KILN_ONNX_CONVERTER("MaxUnpool", convert_max_unpool).since(9);
KILN_ONNX_CONVERTER("Col2Im", convert_col2im).since(18).limits("at most 5 spatial axes");

}  // namespace
}  // namespace kiln::onnx_frontend
