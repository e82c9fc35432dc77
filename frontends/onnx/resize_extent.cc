#include "frontends/onnx/resize_extent.h"

#include <cmath>

#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "ir/ops/sizes.h"

namespace kiln::onnx_frontend {
namespace {

/// Past any size, and exact as a float.
constexpr float kTooLarge = 0x1p40F;

Dim checked_axis_size(Builder& b, const Dim& size, int64_t axis) {
  return checked_size(b, size, fmt::format("the new size of axis {}", axis));
}

/// floor(size * scale), with the product rounded to float32 as ONNX Runtime does it: 10 * 0.7f is 7, though 0.7f is
/// just below 0.7. Empty if a Dim cannot express that.
std::optional<Dim> scaled_size(const Dim& size, float scale) {
  if (size.is_static()) return static_cast<int64_t>(std::min(static_cast<float>(size.value()) * scale, kTooLarge));
  // With so few bits in the scale, the product is exact at any size that an image has.
  for (int64_t denominator = 1; denominator <= 64; denominator *= 2) {
    const float numerator = scale * static_cast<float>(denominator);
    if (numerator == std::floor(numerator) && numerator <= 1024) {
      return floor_div(size * static_cast<int64_t>(numerator), denominator);
    }
  }
  return std::nullopt;
}

Dim scaled_size_at_run_time(Builder& b, const Dim& size, const Expr& scale, int64_t axis) {
  const auto number = [](float value) { return Expr::scalar(DType::kF32, value); };
  const Expr product = op::mul(b, op::cast(b, b.from_dims({size}, {}), DType::kF32), scale);
  const Expr valid = op::elementwise(
      b, "and",
      {op::elementwise(b, "less", {number(0), scale}), op::elementwise(b, "less", {product, number(kTooLarge)})});
  const Dim scaled = b.to_dims(op::cast(b, op::where(b, valid, product, number(-1)), DType::kI64)).at(0);
  b.require(less_equal(0, scaled), "the scale of axis {} is not positive, or is too large", {axis},
            "give positive, finite scales");
  return checked_axis_size(b, scaled, axis);
}

/// `to / from`, if that is the same at every size.
std::optional<double> known_ratio(const Dim& to, const Dim& from) {
  if (to == from) return 1;
  if (to.is_static() && from.is_static()) {
    return from.is(0) ? std::nullopt
                      : std::optional(static_cast<double>(to.value()) / static_cast<double>(from.value()));
  }
  // One sample proposes a whole factor, and the expressions prove it.
  const auto sample = [](const Dim& dim) { return dim.substitute([](const Dim&) { return Dim(1024); }); };
  const Dim factor = floor_div(sample(to), sample(from));
  if (factor.value() > 0 && from * factor == to) return static_cast<double>(factor.value());
  return std::nullopt;
}

ResizedAxis axis_from_ratio(Builder& b, int64_t axis, const Dim& size, const Dim& to, const Dim& from, DType real) {
  if (const auto ratio = known_ratio(to, from)) {
    return {static_cast<int>(axis), size, Expr::scalar(real, *ratio), static_cast<float>(*ratio)};
  }
  const Expr numerator = op::cast(b, b.from_dims({to}, {}), real);
  return {static_cast<int>(axis), size, op::div(b, numerator, op::cast(b, b.from_dims({from}, {}), real)), {}};
}

}  // namespace

Expr element_of(Builder& b, const Expr& vector, int64_t index) {
  return op::reshape(b, op::slice_axis(b, vector, 0, index, 1), {});
}

std::vector<ResizedAxis> axes_from_scales(Builder& b, const Shape& shape, const Ints& axes, const Expr& scales,
                                          DType real) {
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& from = shape[axes[i]];
    ResizedAxis one = {static_cast<int>(axes[i])};
    std::optional<Dim> size;
    if (scales.is_constant()) {
      const auto scale = static_cast<float>(scales.to_doubles()[i]);
      if (!std::isfinite(scale) || scale <= 0) {
        throw error("the scale of axis {} is {}", axes[i], scale).help("give positive, finite scales");
      }
      one.known_scale = scale;
      one.scale = Expr::scalar(DType::kF32, scale);
      size = scaled_size(from, scale);
    } else {
      one.scale = op::cast(b, element_of(b, scales, static_cast<int64_t>(i)), DType::kF32);
    }
    one.size = size ? checked_axis_size(b, *size, axes[i]) : scaled_size_at_run_time(b, from, one.scale, axes[i]);
    one.scale = op::cast(b, one.scale, real);
    resized.push_back(one);
  }
  return resized;
}

std::vector<ResizedAxis> axes_from_sizes(Builder& b, const Shape& shape, const Ints& axes, Shape sizes,
                                         AspectPolicy policy, DType real) {
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) sizes[i] = checked_axis_size(b, sizes[i], axes[i]);
  if (policy == AspectPolicy::kStretch) {
    for (size_t i = 0; i < axes.size(); ++i) {
      resized.push_back(axis_from_ratio(b, axes[i], sizes[i], sizes[i], shape[axes[i]], real));
    }
    return resized;
  }

  // The smallest or largest ratio of the axes serves them all.
  Dim to = 1;
  Dim from = 1;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim ours = sizes[i] * from;
    const Dim theirs = to * shape[axes[i]];
    const Dim better = i == 0 ? 1 : policy == AspectPolicy::kNotLarger ? less(ours, theirs) : less(theirs, ours);
    to = select(better, sizes[i], to);
    from = select(better, shape[axes[i]], from);
  }
  for (const int64_t axis : axes) {
    const Dim size = checked_axis_size(b, floor_div(2 * to * shape[axis] + from, 2 * from), axis);
    resized.push_back(axis_from_ratio(b, axis, size, to, from, real));
  }
  return resized;
}

}  // namespace kiln::onnx_frontend
