#include "ir/ops/resize.h"

#include <cmath>

#include "topi/border.h"
#include "topi/compute.h"
#include "topi/interpolation.h"

namespace kiln::topi {
namespace {

/// How the indices of one axis of the result map to positions in the input.
///
/// Positions have the type of `scale`. Which neighbour is the nearest can hang on their last bit, so the formulas keep
/// the order of operations that ONNX gives them.
struct AxisMap {
  Coordinates coordinates;
  Value scale;
  Value input_size, output_size;
  /// Only for Coordinates::kCrop.
  Value start, end;

  [[nodiscard]] Value real(const Value& integer) const { return Halide::cast(scale.type(), integer); }

  [[nodiscard]] Value position(const Value& index) const {
    const Value i = real(index);
    const Value zero = constant_like(i, 0);
    const Value half = constant_like(i, 0.5);
    const Value last = real(input_size - 1);
    const Value steps = real(Halide::max(output_size - 1, 1));
    switch (coordinates) {
      case Coordinates::kHalfPixel:
        return (i + half) / scale - half;
      case Coordinates::kHalfPixelSymmetric: {
        const Value adjustment = real(output_size) / (scale * real(input_size));
        return real(input_size) * half * (1 - adjustment) + (i + half) / scale - half;
      }
      case Coordinates::kPytorchHalfPixel:
        return Halide::select(output_size > 1, (i + half) / scale - half, zero);
      case Coordinates::kAlignCorners:
        return i * last / steps;
      case Coordinates::kAsymmetric:
        return i / scale;
      case Coordinates::kHalfPixelForNearest:
        return Halide::select(scale == 1, i, (i + half) / scale);
      case Coordinates::kCrop:
        return Halide::select(output_size > 1, start * last + i * (end - start) * last / steps,
                              half * (start + end) * last);
    }
    throw InternalError("unknown coordinates");
  }

  [[nodiscard]] Value nearest(const Value& index, NearestRule rule) const {
    return clamp_index(to_index(rounded(position(index), rule)), input_size);
  }

 private:
  [[nodiscard]] Value rounded(const Value& position, NearestRule rule) const {
    const Value below = Halide::floor(position);
    const Value above = Halide::ceil(position);
    const Value half = constant_like(position, 0.5);
    switch (rule) {
      case NearestRule::kPreferFloor:
        return Halide::select(position - below <= half, below, above);
      case NearestRule::kPreferCeil:
        return Halide::select(position - below < half, below, above);
      case NearestRule::kFloor:
        return below;
      case NearestRule::kCeil:
        return above;
      case NearestRule::kByScale:
        return Halide::select(scale < 1, above, below);
    }
    throw InternalError("unknown rule for the nearest neighbour");
  }
};

/// The two elements around a position, and the share of the second.
struct Neighbours {
  Value low, high, share;

  Neighbours(const AxisMap& map, const Value& index) {
    const Value position = Halide::max(map.position(index), constant_like(map.scale, 0));
    low = clamp_index(Halide::cast<int32_t>(position), map.input_size);
    high = clamp_index(low + 1, map.input_size);
    share = position - Halide::floor(position);
  }
  [[nodiscard]] Value blend(const Value& at_low, const Value& at_high) const {
    return at_low * (1 - share) + at_high * share;
  }
};

bool repeats_pixels(const Compute& c) {
  const auto& attrs = c.attrs<UpsamplingAttrs>();
  if (attrs.scale != std::floor(attrs.scale) || attrs.scale >= static_cast<float>(Dim::kMaxExtent)) return false;
  const auto factor = static_cast<int64_t>(attrs.scale);
  return attrs.method == Interpolation::kNearest && attrs.coordinates == Coordinates::kAsymmetric &&
         attrs.nearest == NearestRule::kFloor && attrs.height == c.input(0).dim(1) * factor &&
         attrs.width == c.input(0).dim(2) * factor;
}

Tensor upsampling(const Compute& c) {
  const Tensor x = c.input(0);
  const UpsamplingAttrs attrs = c.attrs<UpsamplingAttrs>();
  if (repeats_pixels(c)) {
    const int factor = static_cast<int>(attrs.scale);
    return c.result([=](const Indices& at) { return x({at[0], at[1] / factor, at[2] / factor, at[3]}); });
  }

  const bool nearest = attrs.method == Interpolation::kNearest;
  const Value scale = nearest ? Value(attrs.scale) : constant_like(zero_of(x.dtype()), attrs.scale);
  const AxisMap rows = {attrs.coordinates, scale, c.index(x.dim(1)), c.index(attrs.height)};
  const AxisMap columns = {attrs.coordinates, scale, c.index(x.dim(2)), c.index(attrs.width)};
  if (nearest) {
    return c.result([=](const Indices& at) {
      return x({at[0], rows.nearest(at[1], attrs.nearest), columns.nearest(at[2], attrs.nearest), at[3]});
    });
  }
  Tensor::Body widened = [=](const Indices& at) {
    const Neighbours column(columns, at[2]);
    return column.blend(x({at[0], at[1], column.low, at[3]}), x({at[0], at[1], column.high, at[3]}));
  };
  // In a plane each lane gathers its own neighbours, which is worth doing once for all the rows that they go into.
  if (x.dim(3).is(1) && attrs.scale > 1)
    widened = c.pipeline().map("widened", x.dtype(), numbered_axes("d", {x.dim(0), x.dim(1), attrs.width, 1}), widened);
  return c.result([=](const Indices& at) {
    const Neighbours row(rows, at[1]);
    return row.blend(widened({at[0], row.low, at[2], at[3]}), widened({at[0], row.high, at[2], at[3]}));
  });
}

/// Reads `x` at `at`, but for `index` on `axis`.
Value read_along(const Tensor& x, Indices at, int axis, const Value& index) {
  at[axis] = index;
  return x(at);
}

Tensor resize_nearest(const Compute& c, const AxisMap& map) {
  const ResizeAttrs attrs = c.attrs<ResizeAttrs>();
  const Tensor source = c.pipeline().map("source", DType::kI32, {{"i", attrs.size}},
                                         [=](const Indices& at) { return map.nearest(at[0], attrs.nearest); });
  return c.result([=](const Indices& at) {
    return read_along(c.input(0), at, attrs.axis, clamp_index(source({at[attrs.axis]}), map.input_size));
  });
}

/// At least as many elements as the filter reads on each side. With antialiasing that grows with 1 / scale, and the
/// sizes bound the scale from below even where it is known only at run time.
Dim resize_reach(const ResizeAttrs& attrs, const Dim& input_size) {
  const int reach = filter_reach(attrs.method);
  return attrs.antialias ? max(ceil_div(2 * reach * input_size, max(2 * attrs.size - 1, 1)), reach) : Dim(reach);
}

Tensor resize_filtered(const Compute& c, const AxisMap& map) {
  const Tensor x = c.input(0);
  const ResizeAttrs attrs = c.attrs<ResizeAttrs>();
  const Dim reach = resize_reach(attrs, x.dim(attrs.axis));
  const Value zero = zero_of(x.dtype());
  const Axis position = {"i", attrs.size};
  const Axis tap = {"t", 2 * reach};
  Pipeline& p = c.pipeline();

  const Tensor first = p.map("first", DType::kI32, {position}, [=](const Indices& at) {
    return to_index(Halide::floor(map.position(at[0]))) - c.index(reach - 1);
  });
  Tensor weight = p.map("weight", x.dtype(), {position, tap}, [=](const Indices& at) {
    const Value index = first({at[0]}) + at[1];
    Value offset = map.real(index) - map.position(at[0]);
    if (attrs.antialias) offset *= Halide::min(map.scale, 1);
    const Value share = Halide::cast(zero.type(), filter_weight(attrs.method, offset, attrs.cubic_a));
    return attrs.exclude_outside ? Halide::select(is_within(index, map.input_size), share, zero) : share;
  });
  if (attrs.antialias || attrs.exclude_outside) {
    const Tensor total = p.reduce(
        "total", x.dtype(), {position}, {tap}, zero,
        [=](const Value& so_far, const Indices& at, const Indices& t) { return so_far + weight({at[0], t[0]}); });
    weight = p.map("share", x.dtype(), {position, tap}, [=](const Indices& at) { return weight(at) / total({at[0]}); });
  }

  const auto step = [=](const Value& so_far, const Indices& at, const Indices& t) {
    const Value index = clamp_index(first({at[attrs.axis]}) + t[0], map.input_size);
    return so_far + weighted(weight({at[attrs.axis], t[0]}), read_along(x, at, attrs.axis, index));
  };
  if (attrs.antialias) return p.reduce("sum", x.dtype(), numbered_axes("d", c.result_type().shape), {tap}, zero, step);
  return c.result([=](const Indices& at) {
    Value sum = zero;
    for (int t = 0; t < tap.extent.value(); ++t) sum = step(sum, at, {t});
    return sum;
  });
}

Tensor resize(const Compute& c) {
  const ResizeAttrs attrs = c.attrs<ResizeAttrs>();
  const bool crops = attrs.coordinates == Coordinates::kCrop;
  AxisMap map = {attrs.coordinates, c.input(1)({}), c.index(c.input(0).dim(attrs.axis)), c.index(attrs.size)};
  if (crops) {
    map.start = c.input(2)({});
    map.end = c.input(3)({});
  }
  Tensor resized = attrs.method == Interpolation::kNearest ? resize_nearest(c, map) : resize_filtered(c, map);
  if (!crops) return resized;
  return c.result([=](const Indices& at) {
    const Value position = map.position(at[attrs.axis]);
    const Value inside = position >= 0 && position <= map.real(map.input_size - 1);
    return Halide::select(inside, resized(at), Halide::cast(halide_type(resized.dtype()), Value(attrs.extrapolation)));
  });
}

KILN_COMPUTE("upsampling", upsampling);
KILN_COMPUTE("resize", resize);

}  // namespace
}  // namespace kiln::topi
