// Resizes become the validated `upsampling` where they meet its constraints, as ONNX's do, and otherwise work on each
// axis that changes.
#include "ir/ops/resize.h"

#include "frontends/tflite/converter.h"
#include "ir/ops/checks.h"
#include "ir/ops/movement.h"
#include "ir/ops/sizes.h"

namespace kiln::tflite_frontend {
namespace {

struct Modes {
  Interpolation method;
  bool aligns_corners, has_half_pixels;

  [[nodiscard]] bool is_nearest() const { return method == Interpolation::kNearest; }
  /// Those of a bilinear resize.
  [[nodiscard]] Coordinates coordinates() const {
    if (aligns_corners) return Coordinates::kAlignCorners;
    return has_half_pixels ? Coordinates::kHalfPixel : Coordinates::kAsymmetric;
  }
};

std::optional<float> known_scale(const Dim& from, const Dim& to) {
  if (from.is_static() && to.is_static()) return static_cast<float>(to.value()) / static_cast<float>(from.value());
  const Dim whole = floor_div(to, from);
  return whole.is_static() && whole * from == to ? std::optional(static_cast<float>(whole.value())) : std::nullopt;
}

void note_fallback(const Node& node, std::optional<float> rows, std::optional<float> columns) {
  const auto text = [](std::optional<float> scale) { return scale ? fmt::to_string(*scale) : "?"; };
  const std::string missed = fmt::format(
      "upsampling needs {}; the scales are [1, {}, {}, 1]",
      rows && columns ? "the same scale on H and W" : "constant scales, but these are known only at run time",
      text(rows), text(columns));
  if (node.importer().options.strict_resize) {
    throw error("{} cannot become `upsampling`: {}", node.type(), missed)
        .help("change the node to meet that constraint, or compile without --strict-resize");
  }
  node.importer().remarks.push_back({node.builder().span(), missed});
}

Elementwise as_float(Builder& b, const Dim& size) { return Elementwise(b, b.from_dims({size}, {})).cast(DType::kF32); }

/// TFLite multiplies by the rounded inverse of the scale where `resize` divides, and so may pick another pixel.
Expr pick_nearest(Builder& b, const Expr& x, int axis, const Dim& size, const Modes& modes) {
  const Dim& from = x.dim(axis);
  const Dim corner = modes.aligns_corners ? less(1, size) : Dim(0);
  const Elementwise inverse = as_float(b, from - corner) / as_float(b, size - corner);
  const Elementwise centres = Elementwise(b, op::iota(b, size)).cast(DType::kF32) + (modes.has_half_pixels ? 0.5 : 0);
  // The minimum also keeps the product from fusing with the sum, which would round it differently.
  const Elementwise positions = (centres * inverse).apply("min", as_float(b, from - 1));
  AxisAttrs attrs;
  attrs.axis = axis;
  return b.call("gather", {x, (positions + (modes.aligns_corners ? 0.5 : 0)).cast(DType::kI32)}, attrs);
}

Expr resize_axis(Builder& b, const Expr& x, int axis, const Dim& size, const Modes& modes) {
  if (size == x.dim(axis)) return x;
  if (modes.is_nearest()) return pick_nearest(b, x, axis, size, modes);
  ResizeAttrs attrs;
  attrs.axis = axis;
  attrs.size = size;
  attrs.method = modes.method;
  attrs.coordinates = modes.coordinates();
  return b.call("resize", {x, as_float(b, size) / as_float(b, x.dim(axis))}, attrs);
}

template <typename Options, Interpolation kMethod>
Expr convert_resize(const Node& node) {
  Builder& b = node.builder();
  const auto& options = node.options<Options>();
  const Modes modes{kMethod, options.align_corners(), options.half_pixel_centers()};
  if (modes.aligns_corners && modes.has_half_pixels)
    throw error("align_corners and half_pixel_centers are both set").help("choose one, and convert the model again");
  Expr x = node.input(0);
  expect_rank(x.type(), 4, "the input");
  Shape sizes = node.dims(1, 2);
  for (int i = 0; i < 2; ++i) {
    b.require(less(0, sizes[i]), "cannot resize an axis to {} elements", {sizes[i]}, "give a positive size");
    b.require(less(0, x.dim(i + 1)), "cannot resize an empty axis", {}, "give an input that is not empty");
    sizes[i] = checked_size(b, sizes[i], "a size");
  }
  if (sizes == axes_between(x.shape(), 1, 3)) return x;
  if (!modes.is_nearest() && !is_float(x.dtype())) x = op::cast(b, x, DType::kF32);

  const std::optional<float> scale = known_scale(x.dim(1), sizes[0]), across = known_scale(x.dim(2), sizes[1]);
  const bool is_upsampling = scale && scale == across;
  if (!is_upsampling) note_fallback(node, scale, across);
  const bool repeats = is_upsampling && modes.is_nearest() && !modes.aligns_corners && *scale == std::floor(*scale);
  if (!is_upsampling || (modes.is_nearest() && !repeats))
    return resize_axis(b, resize_axis(b, x, 2, sizes[1], modes), 1, sizes[0], modes);
  UpsamplingAttrs attrs;
  attrs.scale = *scale;
  attrs.height = sizes[0];
  attrs.width = sizes[1];
  attrs.method = modes.method;
  if (!repeats) attrs.coordinates = modes.coordinates();
  return b.call("upsampling", {x}, attrs);
}

KILN_TFLITE_CONVERTER("RESIZE_BILINEAR", convert_resize<fb::ResizeBilinearOptions, Interpolation::kLinear>);
KILN_TFLITE_CONVERTER("RESIZE_NEAREST_NEIGHBOR",
                      convert_resize<fb::ResizeNearestNeighborOptions, Interpolation::kNearest>);

}  // namespace
}  // namespace kiln::tflite_frontend
