#include "ir/ops/linear.h"

#include "topi/border.h"
#include "topi/compute.h"
#include "topi/math.h"

namespace kiln::topi {
namespace {

Tensor matmul(const Compute& c) {
  const Tensor a = c.input(0);
  const Tensor b = c.input(1);
  const TensorType& type = c.result_type();
  Axes axes = numbered_axes("b", type.shape);
  axes[axes.size() - 2].name = "m";
  axes.back().name = "n";
  const auto step = [=](const Value& so_far, const Indices& at, const Indices& k) {
    Indices in_a = at;
    in_a.back() = k[0];
    Indices in_b(at.end() - b.rank(), at.end());
    in_b[in_b.size() - 2] = k[0];
    return so_far + broadcast_read(a, in_a) * broadcast_read(b, in_b);
  };
  return c.pipeline().reduce("sum", type.dtype, axes, {{"k", a.dim(-1)}}, zero_of(type.dtype), step);
}

Axes image_axes(const Shape& shape) {
  Axes axes = numbered_axes("d", shape);
  axes.front().name = "n";
  axes.back().name = "c";
  return axes;
}

/// The taps of a weight, then the channels that one filter reads.
Axes filter_axes(const Tensor& w, const Dim& channels) {
  Axes axes = numbered_axes("t", Shape(w.shape().begin() + 2, w.shape().end()));
  axes.push_back({"k", channels});
  return axes;
}

/// Where the input is read for one tap of the window at `at`, but for the channel.
template <typename WindowAttrs>
GuardedIndices tap_position(const Compute& c, const Indices& at, const Indices& tap) {
  const auto& attrs = c.attrs<WindowAttrs>();
  GuardedIndices read;
  read.add_safe(at[0]);
  for (int i = 0; i < c.input(0).rank() - 2; ++i) {
    const Value index = at[i + 1] * c.index(attrs.strides[i]) + tap[i] * c.index(attrs.dilations[i]);
    if (attrs.before[i].is(0) && attrs.after[i].is(0)) {
      read.add_safe(index);
    } else {
      read.add(index - c.index(attrs.before[i]), c.index(c.input(0).dim(i + 1)));
    }
  }
  return read;
}

Tensor conv(const Compute& c) {
  const Tensor x = c.input(0);
  const Tensor w = c.input(1);
  const int64_t groups = c.attrs<ConvAttrs>().groups;
  const Value zero = zero_of(x.dtype());
  const auto step = [=](const Value& so_far, const Indices& at, const Indices& tap) {
    const Value group = groups == 1 ? Value(0) : at.back() / c.index(floor_div(w.dim(0), groups));
    GuardedIndices read = tap_position<ConvAttrs>(c, at, tap);
    read.add_safe(group * c.index(w.dim(1)) + tap.back());
    Indices in_w = {at.back(), tap.back()};
    in_w.insert(in_w.end(), tap.begin(), tap.end() - 1);
    return so_far + Halide::select(read.inside, x(read.at), zero) * w(in_w);
  };
  return c.pipeline().reduce("sum", x.dtype(), image_axes(c.result_type().shape), filter_axes(w, w.dim(1)), zero, step);
}

Tensor conv_transpose(const Compute& c) {
  const Tensor x = c.input(0);
  const Tensor w = c.input(1);
  const ConvAttrs attrs = c.attrs<ConvAttrs>();
  const Dim group_inputs = floor_div(w.dim(0), attrs.groups);
  const Value zero = zero_of(x.dtype());
  const auto step = [=](const Value& so_far, const Indices& at, const Indices& tap) {
    const Value group = attrs.groups == 1 ? Value(0) : at.back() / c.index(w.dim(1));
    const Value channel = group * c.index(group_inputs) + tap.back();
    Indices in_w = {channel, attrs.groups == 1 ? at.back() : at.back() % c.index(w.dim(1))};
    GuardedIndices read;
    read.add_safe(at[0]);
    for (int i = 0; i < x.rank() - 2; ++i) {
      const Value stride = c.index(attrs.strides[i]);
      const Value spread = at[i + 1] + c.index(attrs.before[i]) - tap[i] * c.index(attrs.dilations[i]);
      read.add(spread / stride, c.index(x.dim(i + 1)));
      read.inside = read.inside && spread % stride == 0;
      in_w.push_back(tap[i]);
    }
    read.add_safe(channel);
    return so_far + Halide::select(read.inside, x(read.at) * w(in_w), zero);
  };
  return c.pipeline().reduce("sum", x.dtype(), image_axes(c.result_type().shape), filter_axes(w, group_inputs), zero,
                             step);
}

Axes window_axes(const Compute& c) { return numbered_axes("t", to_shape(c.attrs<PoolAttrs>().window)); }

Tensor pool(const Compute& c) {
  const Tensor x = c.input(0);
  const bool is_max = c.attrs<PoolAttrs>().pooling == Pooling::kMax;
  const Value neutral = is_max ? halide_type(x.dtype()).min() : zero_of(x.dtype());
  const auto step = [=](const Value& so_far, const Indices& at, const Indices& tap) {
    GuardedIndices read = tap_position<PoolAttrs>(c, at, tap);
    read.add_safe(at.back());
    const Value element = Halide::select(read.inside, x(read.at), neutral);
    return is_max ? maximum(so_far, element) : so_far + element;
  };
  return c.pipeline().reduce("sum", x.dtype(), image_axes(c.result_type().shape), window_axes(c), neutral, step);
}

Tensor pool_argmax(const Compute& c) {
  const Tensor x = c.input(0);
  const Tensor labels = c.input(1);
  const Tensor peak = pool(c);
  const auto step = [=](const Value& so_far, const Indices& at, const Indices& tap) {
    GuardedIndices read = tap_position<PoolAttrs>(c, at, tap);
    const Value label = labels(Indices(read.at.begin() + 1, read.at.end()));
    read.add_safe(at.back());
    const Value element = x(read.at);
    const Value is_peak = is_float(x.dtype()) ? element == peak(at) || topi::is_nan(element) : element == peak(at);
    return Halide::select(so_far < 0 && read.inside && is_peak, label, so_far);
  };
  return c.pipeline().reduce("first", DType::kI64, image_axes(c.result_type().shape), window_axes(c),
                             Halide::cast<int64_t>(-1), step);
}

KILN_COMPUTE("matmul", matmul);
KILN_COMPUTE("conv", conv);
KILN_COMPUTE("conv_transpose", conv_transpose);
KILN_COMPUTE("pool", pool);
KILN_COMPUTE("pool_argmax", pool_argmax);

}  // namespace
}  // namespace kiln::topi
