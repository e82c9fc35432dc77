#include "ir/ops/sampling.h"

#include "ir/ops/sizes.h"
#include "topi/border.h"
#include "topi/compute.h"
#include "topi/interpolation.h"
#include "topi/math.h"

namespace kiln::topi {
namespace {

/// The pixel that stands in for `index`, which may be outside the image.
Value border_index(Border border, const Value& index, const Value& size) {
  if (border == Border::kZeros || border == Border::kClamp) return clamp_index(index, size);
  const bool at_edge = border == Border::kMirrorAtEdge;
  const Value period = at_edge ? 2 * size : 2 * size - 2;
  const Value phase = index % period;
  return clamp_index(Halide::select(phase < size, phase, period - phase - (at_edge ? 1 : 0)), size);
}

Tensor sample_nearest(const Compute& c) {
  const Tensor x = c.input(0);
  const Border border = c.attrs<SampleAttrs>().border;
  return c.result([=](const Indices& at) {
    GuardedIndices read;
    read.add_safe(at[0]);
    for (int axis = 0; axis < x.rank() - 2; ++axis) {
      const Value index = to_index(Halide::round(c.input(1)({at[0], at[1], axis})));
      const Value size = c.index(x.dim(axis + 1));
      read.add(border == Border::kZeros ? index : border_index(border, index, size), size);
    }
    read.add_safe(at[2]);
    return Halide::select(read.inside, x(read.at), zero_of(x.dtype()));
  });
}

/// For each position and tap on one axis, the pixel read and its weight.
struct AxisTaps {
  Tensor index, weight;
};

AxisTaps axis_taps(const Compute& c, int axis) {
  constexpr double kCubicA = -0.75;
  const SampleAttrs attrs = c.attrs<SampleAttrs>();
  const Tensor positions = c.input(1);
  const DType dtype = c.input(0).dtype();
  const Value size = c.index(c.input(0).dim(axis + 1));
  const int reach = filter_reach(attrs.method);
  const Axes axes = {{"n", positions.dim(0)}, {"t", 2 * reach}, {"p", positions.dim(1)}};
  const auto position = [=](const Indices& at) { return positions({at[0], at[2], axis}); };
  const auto pixel = [=](const Indices& at) { return to_index(Halide::floor(position(at))) + at[1] - (reach - 1); };
  const auto weight = [=](const Indices& at) {
    const Value fraction = position(at) - Halide::floor(position(at));
    const Value offset = Halide::cast(fraction.type(), at[1] - (reach - 1)) - fraction;
    const Value share = Halide::cast(halide_type(dtype), filter_weight(attrs.method, offset, kCubicA));
    return attrs.border == Border::kZeros ? Halide::select(is_within(pixel(at), size), share, zero_of(dtype)) : share;
  };
  return {c.pipeline().map("index", DType::kI32, axes,
                           [=](const Indices& at) { return border_index(attrs.border, pixel(at), size); }),
          c.pipeline().map("weight", dtype, axes, weight)};
}

Tensor sample(const Compute& c) {
  const Interpolation method = c.attrs<SampleAttrs>().method;
  if (method == Interpolation::kNearest) return sample_nearest(c);
  const Tensor x = c.input(0);
  const int rank = x.rank() - 2;
  std::vector<AxisTaps> taps;
  taps.reserve(rank);
  for (int axis = 0; axis < rank; ++axis) taps.push_back(axis_taps(c, axis));

  const Value zero = zero_of(x.dtype());
  const auto step = [=](const Value& so_far, const Indices& at, const Indices& tap) {
    Indices source = {at[0]};
    Value weight = constant_like(zero, 1);
    for (int axis = 0; axis < rank; ++axis) {
      const Indices entry = {at[0], tap[axis], at[1]};
      source.push_back(clamp_index(taps[axis].index(entry), c.index(x.dim(axis + 1))));
      weight *= taps[axis].weight(entry);
    }
    source.push_back(at[2]);
    return so_far + weighted(weight, x(source));
  };
  return c.pipeline().reduce("sum", x.dtype(), numbered_axes("d", c.result_type().shape),
                             numbered_axes("t", Shape(rank, 2 * filter_reach(method))), zero, step);
}

/// One sample of one bin, on one axis.
struct BinSample {
  /// Whether the bin has this many samples.
  Value taken;
  Value index[2], weight[2];

  /// `coordinate` is 0 for x and 1 for y.
  BinSample(const Compute& c, int coordinate, const Value& region, const Value& bin, const Value& sample) {
    const Value corner = c.input(2)({region, coordinate});
    const Value step = c.input(3)({region, coordinate});
    const Value count = c.input(4)({region, coordinate});
    const auto real = [&](const Value& integer) { return Halide::cast(corner.type(), integer); };
    const Value size = c.index(c.input(0).dim(2 - coordinate));
    const Value position = corner + real(bin) * step + (real(sample) + constant_like(step, 0.5)) * step / count;
    const Value near = position >= -1 && position <= real(size);
    const Value clamped = Halide::select(near, Halide::clamp(position, real(0), real(size - 1)), real(0));
    const Value share = clamped - Halide::floor(clamped);
    taken = real(sample) < count;
    index[0] = clamp_index(to_index(Halide::floor(clamped)), size);
    index[1] = clamp_index(index[0] + 1, size);
    weight[0] = Halide::select(near, 1 - share, real(0));
    weight[1] = share;
  }
};

Tensor roi_align(const Compute& c) {
  const Tensor x = c.input(0);
  const Tensor counts = c.input(4);
  const RoiAlignAttrs attrs = c.attrs<RoiAlignAttrs>();
  const Value zero = zero_of(x.dtype());
  const auto step = [=](const Value& so_far, const Indices& at, const Indices& sample) {
    const Value image = clamp_index(Halide::cast<int32_t>(c.input(1)({at[0]})), c.index(x.dim(0)));
    const BinSample row(c, 1, at[0], at[1], sample[0]);
    const BinSample column(c, 0, at[0], at[2], sample[1]);
    Value combined = so_far;
    for (int i = 0; i < 2; ++i) {
      for (int j = 0; j < 2; ++j) {
        const Value term = row.weight[i] * column.weight[j] * x({image, row.index[i], column.index[j], at[3]});
        combined = attrs.maximum ? Halide::max(combined, term) : combined + term;
      }
    }
    return Halide::select(row.taken && column.taken, combined, so_far);
  };
  const Tensor sum = c.pipeline().reduce("sum", x.dtype(), numbered_axes("d", c.result_type().shape),
                                         {{"y", attrs.most_rows}, {"x", attrs.most_columns}},
                                         attrs.maximum ? zero.type().min() : zero, step);
  return c.result([=](const Indices& at) {
    const Value columns = counts({at[0], 0});
    const Value rows = counts({at[0], 1});
    return Halide::select(rows > 0 && columns > 0, attrs.maximum ? sum(at) : sum(at) / (rows * columns), zero);
  });
}

Tensor roi_pool(const Compute& c) {
  const Tensor x = c.input(0);
  const RoiAlignAttrs attrs = c.attrs<RoiAlignAttrs>();
  // For the bin at `at`, along the image's axis 1 or 2.
  const auto start = [=](const Indices& at, int axis) { return c.input(axis + 1)({at[0], 0, at[axis]}); };
  const auto end = [=](const Indices& at, int axis) { return c.input(axis + 1)({at[0], 1, at[axis]}); };
  const auto step = [=](const Value& so_far, const Indices& at, const Indices& offset) {
    GuardedIndices read;
    read.add(Halide::cast<int32_t>(c.input(1)({at[0]})), c.index(x.dim(0)));
    for (const int axis : {1, 2}) {
      const Value index = start(at, axis) + offset[axis - 1];
      read.add(index, c.index(x.dim(axis)));
      read.inside = read.inside && index < end(at, axis);
    }
    read.add_safe(at[3]);
    return Halide::select(read.inside, maximum(so_far, x(read.at)), so_far);
  };
  const Value zero = zero_of(x.dtype());
  const Tensor peak = c.pipeline().reduce("sum", x.dtype(), numbered_axes("d", c.result_type().shape),
                                          {{"y", attrs.most_rows}, {"x", attrs.most_columns}}, zero.type().min(), step);
  return c.result([=](const Indices& at) {
    return Halide::select(start(at, 1) < end(at, 1) && start(at, 2) < end(at, 2), peak(at), zero);
  });
}

Tensor fold_patches(const Compute& c) {
  const Tensor x = c.input(0);
  const FoldPatchesAttrs attrs = c.attrs<FoldPatchesAttrs>();
  const int rank = static_cast<int>(attrs.sizes.size());
  const Value zero = zero_of(x.dtype());
  const auto step = [=](const Value& so_far, const Indices& at, const Indices& tap) {
    GuardedIndices read = {{at[0], at[1]}};
    for (const Value& index : tap) read.add_safe(index);
    for (int i = 0; i < rank; ++i) {
      const Value stride = c.index(attrs.strides[i]);
      const Value start = at[i + 2] + c.index(attrs.before[i]) - tap[i] * c.index(attrs.dilations[i]);
      read.add(start / stride, c.index(x.dim(2 + rank + i)));
      read.inside = read.inside && start % stride == 0;
    }
    return so_far + Halide::select(read.inside, x(read.at), zero);
  };
  return c.pipeline().reduce("sum", x.dtype(), numbered_axes("d", c.result_type().shape),
                             numbered_axes("t", axes_between(x.shape(), 2, 2 + rank)), zero, step);
}

KILN_COMPUTE("sample", sample);
KILN_COMPUTE("roi_align", roi_align);
KILN_COMPUTE("roi_pool", roi_pool);
KILN_COMPUTE("fold_patches", fold_patches);

}  // namespace
}  // namespace kiln::topi
