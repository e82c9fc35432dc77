// Upsample and Resize become the validated `upsampling` where they meet its constraints, and otherwise a `resize` of
// each axis that changes.
#include "ir/ops/resize.h"

#include <algorithm>
#include <cmath>

#include "frontends/onnx/resize_extent.h"
#include "frontends/onnx/saturate.h"
#include "ir/ops/checks.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

struct Resampling {
  Expr x;
  /// With no axis and size yet.
  ResizeAttrs attrs;
  std::vector<ResizedAxis> axes;
  /// Only for Coordinates::kCrop: the starts of `axes`, then their ends.
  Expr region;

  /// The type that elements are combined in.
  [[nodiscard]] DType working_type() const {
    if (attrs.method == Interpolation::kNearest || is_float(x.dtype())) return x.dtype();
    expect_number(x.type(), "the input of an interpolating resize");
    return bit_width(x.dtype()) > 16 ? DType::kF64 : DType::kF32;
  }
  [[nodiscard]] DType position_type() const {
    return attrs.method == Interpolation::kNearest ? DType::kF32 : working_type();
  }
  [[nodiscard]] bool changes(const ResizedAxis& one) const { return one.known_scale != 1.0F || region; }
  /// What happens to an axis, whether or not the node names it.
  [[nodiscard]] ResizedAxis on(int axis) const {
    const auto found = std::ranges::find(axes, axis, &ResizedAxis::axis);
    return found == axes.end() ? ResizedAxis{axis, x.dim(axis), {}, 1.0F} : *found;
  }
};

std::string describe_scales(const Resampling& r) {
  std::vector<std::string> scales;
  for (int axis = 0; axis < r.x.rank(); ++axis) {
    const std::optional<float> scale = r.on(axis).known_scale;
    scales.push_back(scale ? fmt::format("{}", *scale) : "?");
  }
  return fmt::format("[{}]", fmt::join(scales, ", "));
}

/// Ranks 2 and 3 count as [H, W] and [C, H, W].
std::optional<std::string> missed_upsampling_constraint(const Resampling& r) {
  const int rank = r.x.rank();
  if (rank < 2 || rank > 4) return fmt::format("a 4D input (or rank 2 or 3), but the input has rank {}", rank);
  if (std::ranges::any_of(r.axes, [](const ResizedAxis& one) { return !one.known_scale; })) {
    return "constant scales, but these are known only at run time";
  }
  for (int axis = 0; axis < rank - 2; ++axis) {
    if (r.on(axis).known_scale != 1.0F) return "scale 1 on N and C";
  }
  const float scale = r.on(rank - 1).known_scale.value_or(0);
  if (r.on(rank - 2).known_scale != scale) return "the same scale on H and W";
  if (scale == 0) return "a result that is not empty";
  if (r.attrs.method == Interpolation::kCubic) return "the mode nearest or linear, but the mode is cubic";
  if (r.attrs.method == Interpolation::kLinear && r.attrs.antialias && scale < 1) return "a mode without antialias";
  if (r.region) return "a coordinate mode that does not crop";
  return std::nullopt;
}

/// Whether, at a whole scale, the modes amount to floor(index / scale).
bool repeats_pixels(const ResizeAttrs& attrs, float scale) {
  if (attrs.method != Interpolation::kNearest || scale != std::floor(scale)) return false;
  switch (attrs.coordinates) {
    case Coordinates::kHalfPixel:
    case Coordinates::kHalfPixelSymmetric:
    case Coordinates::kPytorchHalfPixel:
      return attrs.nearest == NearestRule::kPreferFloor || attrs.nearest == NearestRule::kPreferCeil;
    case Coordinates::kAsymmetric:
      return attrs.nearest == NearestRule::kFloor || attrs.nearest == NearestRule::kByScale ||
             (attrs.nearest == NearestRule::kPreferFloor && scale == 2);
    case Coordinates::kHalfPixelForNearest:
      return attrs.nearest == NearestRule::kFloor;
    default:
      return false;
  }
}

Expr emit_upsampling(Builder& b, const Resampling& r, const Expr& x) {
  const ResizedAxis rows = r.on(x.rank() - 2);
  const ResizedAxis columns = r.on(x.rank() - 1);
  UpsamplingAttrs attrs;
  attrs.scale = rows.known_scale.value_or(1);
  attrs.height = rows.size;
  attrs.width = columns.size;
  if (!repeats_pixels(r.attrs, attrs.scale)) {
    attrs.method = r.attrs.method;
    attrs.coordinates = r.attrs.coordinates;
    attrs.nearest = r.attrs.nearest;
  }
  Expr y = x;
  while (y.rank() < 4) y = op::unsqueeze(b, y, 0);
  y = op::to_channels_first(b, b.call("upsampling", {op::to_channels_last(b, y)}, attrs));
  while (y.rank() > x.rank()) y = op::squeeze(b, y, 0);
  return y;
}

Expr emit_resizes(Builder& b, const Resampling& r, Expr x) {
  const auto count = static_cast<int64_t>(r.axes.size());
  // Inner axes cost the most for each element, so they go first, before an enlargement of the others multiplies that.
  for (int64_t i = count - 1; i >= 0; --i) {
    const ResizedAxis& one = r.axes[i];
    if (!r.changes(one)) continue;
    std::vector<Expr> args = {x, one.scale};
    if (r.region) {
      const bool whole =
          r.region.is_constant() && r.region.to_doubles()[i] == 0 && r.region.to_doubles()[i + count] == 1;
      if (whole && one.known_scale == 1.0F) continue;
      for (const int64_t bound : {i, i + count}) {
        args.push_back(op::cast(b, element_of(b, r.region, bound), r.position_type()));
      }
    }
    ResizeAttrs attrs = r.attrs;
    attrs.axis = one.axis;
    attrs.size = one.size;
    x = b.call("resize", args, attrs);
  }
  return x;
}

Expr emit(const Node& node, const Resampling& r) {
  Builder& b = node.builder();
  if (std::ranges::none_of(r.axes, [&](const ResizedAxis& one) { return r.changes(one); })) return r.x;
  const auto missed = missed_upsampling_constraint(r);
  if (missed) node.note_fallback(fmt::format("upsampling needs {}; the scales are {}", *missed, describe_scales(r)));
  const Expr x = op::cast(b, r.x, r.working_type());
  const Expr y = missed ? emit_resizes(b, r, x) : emit_upsampling(b, r, x);
  return y.dtype() == r.x.dtype() ? y : round_and_saturate(b, y, r.x.dtype());
}

void expect_vector(const Node& node, const Expr& values, std::string_view name, size_t count, std::string_view unit) {
  expect_rank(values.type(), 1, name);
  const auto wanted = static_cast<int64_t>(count);
  node.builder().require(equal(values.dim(0), wanted), fmt::format("{} has {{}} values, but needs {{}}", name),
                         {values.dim(0), wanted}, fmt::format("give {} for each axis that is resized", unit));
}

std::vector<ResizedAxis> read_scales(const Node& node, const Resampling& r, const Ints& axes, const Expr& scales) {
  expect_float(scales.type(), "scales");
  expect_vector(node, scales, "scales", axes.size(), "one scale");
  return axes_from_scales(node.builder(), r.x.shape(), axes, scales, r.position_type());
}

/// Upsample, and Resize before opset 11, have no choice of coordinates.
Resampling read_early_form(const Node& node, const Expr& scales) {
  Resampling r = {node.input(0)};
  r.attrs.method = node.choice<Interpolation>(
      "mode",
      {{"nearest", Interpolation::kNearest}, {"linear", Interpolation::kLinear}, {"bilinear", Interpolation::kLinear}},
      Interpolation::kNearest);
  r.attrs.nearest = NearestRule::kByScale;
  r.axes = read_scales(node, r, identity_permutation(r.x.rank()), scales);
  return r;
}

Expr upsample_scales(const Node& node) {
  if (node.opset() >= 9) return node.input(1);
  const std::vector<float> scales = node.opset() < 7 && !node.has("scales")
                                        ? std::vector<float>{1, 1, node.real("height_scale"), node.real("width_scale")}
                                        : node.reals("scales");
  return Expr::constant(DType::kF32, {static_cast<int64_t>(scales.size())}, scales);
}

Expr convert_upsample(Node& node) {
  const Resampling r = read_early_form(node, upsample_scales(node));
  if (std::ranges::any_of(r.axes, [](const ResizedAxis& one) { return one.known_scale.value_or(1) < 1; })) {
    throw error("Upsample's scales must be at least 1, but are {}", describe_scales(r))
        .help("export with opset 10 or later, whose Resize can shrink");
  }
  return emit(node, r);
}

/// A string attribute whose values are `names`, those of the first enumerators of an enum.
template <typename Enum>
Enum named_choice(const Node& node, std::string_view attribute, std::span<const std::string_view> names,
                  Enum fallback) {
  std::vector<std::pair<std::string_view, Enum>> options;
  for (const std::string_view name : names) options.emplace_back(name, static_cast<Enum>(options.size()));
  return node.choice(attribute, options, fallback);
}

ResizeAttrs read_modes(const Node& node) {
  ResizeAttrs attrs;
  attrs.method = named_choice(node, "mode", kInterpolationNames, Interpolation::kNearest);
  attrs.coordinates = named_choice(node, "coordinate_transformation_mode", kCoordinatesNames, Coordinates::kHalfPixel);
  const auto onnx_rules = std::span(kNearestRuleNames).first(static_cast<size_t>(NearestRule::kByScale));
  attrs.nearest = named_choice(node, "nearest_mode", onnx_rules, NearestRule::kPreferFloor);
  attrs.cubic_a = node.real("cubic_coeff_a", attrs.cubic_a);
  attrs.antialias = node.flag("antialias");
  attrs.exclude_outside = node.flag("exclude_outside");
  attrs.extrapolation = node.real("extrapolation_value", 0.0F);
  return attrs;
}

Ints read_axes(const Node& node, int rank) {
  Ints axes;
  for (const int64_t stated : node.integers("axes")) {
    const int axis = node.axis(stated, rank);
    if (std::ranges::count(axes, axis) > 0) throw error("axes names axis {} twice", axis).help("name each axis once");
    axes.push_back(axis);
  }
  return axes.empty() ? identity_permutation(rank) : axes;
}

/// Opset 11 has no optional roi and scales, so exporters give empty tensors for them.
bool is_given(const Node& node, int index) { return node.has_input(index) && !volume(node.input(index).shape()).is(0); }

Expr convert_resize(Node& node) {
  if (node.opset() < 11) return emit(node, read_early_form(node, node.input(1)));
  Builder& b = node.builder();
  Resampling r = {node.input(0), read_modes(node)};
  const Ints axes = read_axes(node, r.x.rank());
  const bool by_sizes = is_given(node, 3);
  const bool surely_by_scales = is_given(node, 2) && is_static(node.input(2).shape());
  if (by_sizes ? surely_by_scales : !is_given(node, 2)) {
    throw error("Resize has {} sizes", by_sizes ? "both scales and" : "neither scales nor").help("give one of the two");
  }
  if (by_sizes) {
    const Expr sizes = node.input(3);
    expect_vector(node, sizes, "sizes", axes.size(), "one size");
    const auto policy = node.choice<AspectPolicy>("keep_aspect_ratio_policy",
                                                  {{"stretch", AspectPolicy::kStretch},
                                                   {"not_larger", AspectPolicy::kNotLarger},
                                                   {"not_smaller", AspectPolicy::kNotSmaller}},
                                                  AspectPolicy::kStretch);
    const Shape wanted = b.to_dims(op::reshape(b, sizes, {static_cast<int64_t>(axes.size())}));
    r.axes = axes_from_sizes(b, r.x.shape(), axes, wanted, policy, r.position_type());
  } else {
    r.axes = read_scales(node, r, axes, node.input(2));
  }
  if (r.attrs.coordinates == Coordinates::kCrop) {
    if (!is_given(node, 1)) throw error("tf_crop_and_resize needs the input roi").help("give the region to crop");
    r.region = node.input(1);
    expect_vector(node, r.region, "roi", 2 * axes.size(), "a start and an end");
  }
  return emit(node, r);
}

KILN_ONNX_CONVERTER("Upsample", convert_upsample);
KILN_ONNX_CONVERTER("Resize", convert_resize).since(10);

}  // namespace
}  // namespace kiln::onnx_frontend
