// MaxRoiPool. ONNX does not say where a bin's edges lie, so they are ONNX Runtime's, which are Caffe's.
#include "frontends/onnx/window.h"
#include "ir/ops/checks.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "ir/ops/sampling.h"

namespace kiln::onnx_frontend {
namespace {

Elementwise round_half_away_from_zero(const Elementwise& x) {
  const Elementwise magnitude = x.apply("abs");
  const Elementwise whole = magnitude.apply("floor");
  return whole.when(magnitude - whole < 0.5, whole + 1) * x.apply("sign");
}

/// Divides each region's pixels from `first` to `last`, which are [R, 1, 1], into `bins` that may overlap. Gives
/// i32[R, 2, bins]: where each starts and ends on an axis of `size`.
Expr bin_edges(Builder& b, const Elementwise& first, const Elementwise& last, int64_t bins, const Dim& size) {
  const Elementwise bin_size = (last - first + 1).apply("max", 1) / static_cast<double>(bins);
  const Elementwise number = Elementwise(b, op::reshape(b, op::iota(b, bins), {1, 1, bins})).cast(first->dtype());
  const Expr offsets = op::concat(b, {(bin_size * number).apply("floor"), (bin_size * (number + 1)).apply("ceil")}, 1);
  return (first + offsets).cast(DType::kI32).clamp(0, b.from_dims({size}, {}, DType::kI32));
}

Dim largest_bin(Builder& b, const Expr& edges, const Dim& size) {
  const Expr sizes = op::sub(b, op::slice_axis(b, edges, 1, 1, 1), op::slice_axis(b, edges, 1, 0, 1));
  return clamp(b.to_dims(op::reduce(b, sizes, Reducer::kMax, {0, 1, 2})).at(0), 0, size);
}

Expr convert_max_roi_pool(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const Expr rois = node.input(1);
  expect_rank(x.type(), 4, "the input");
  expect_rank(rois.type(), 2, "rois");
  b.require(equal(rois.dim(1), 5), "a region has {} values", {rois.dim(1)},
            "give the batch index, x1, y1, x2 and y2 for each");
  const Ints bins = read_window_list(node, "pooled_shape", 2, 1);
  const auto column = [&](int index, Shape shape) {
    return Elementwise(b, op::reshape(b, op::slice_axis(b, rois, 1, index, 1), std::move(shape)));
  };
  const auto pixel = [&](int index) {
    return round_half_away_from_zero(column(index, {rois.dim(0), 1, 1}) * node.real("spatial_scale", 1.0F));
  };
  const Expr rows = bin_edges(b, pixel(2), pixel(4), bins[0], x.dim(2));
  const Expr columns = bin_edges(b, pixel(1), pixel(3), bins[1], x.dim(3));
  // The gather checks the indices.
  const Expr images = op::gather(b, op::iota(b, x.dim(0)), column(0, {rois.dim(0)}).cast(DType::kI64), 0);

  RoiAlignAttrs attrs;
  attrs.height = bins[0];
  attrs.width = bins[1];
  attrs.most_rows = largest_bin(b, rows, x.dim(2));
  attrs.most_columns = largest_bin(b, columns, x.dim(3));
  attrs.maximum = true;
  return op::to_channels_first(b, b.call("roi_pool", {op::to_channels_last(b, x), images, rows, columns}, attrs));
}
KILN_ONNX_CONVERTER("MaxRoiPool", convert_max_roi_pool);

}  // namespace
}  // namespace kiln::onnx_frontend
