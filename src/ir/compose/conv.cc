#include "ir/compose/conv.h"

#include "ir/ops/checks.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"

namespace kiln::compose {
namespace {

/// Keeps the number of calls that one node becomes small.
constexpr int64_t kMostPlanes = 16;

template <typename Items>
Items all_but_first(const Items& items) {
  return Items(items.begin() + 1, items.end());
}

/// A 3D convolution is a sum of 2D ones, one for each plane of the kernel, with the depth as part of the batch. Those
/// run on the tuned kernels.
Expr convolve_by_planes(Builder& b, const Expr& x, const Expr& w, const Window& window, int64_t groups) {
  const Window plane = {all_but_first(window.taps), all_but_first(window.strides), all_but_first(window.dilations),
                        all_but_first(window.before), all_but_first(window.after)};
  const Dim depth = count_windows(b, x.dim(1), window.before[0] + window.after[0], window.span(0), window.strides[0]);
  const Expr padded =
      op::pad(b, x, {0, window.before[0], 0, 0, 0}, {0, window.after[0], 0, 0, 0}, Expr::scalar(x.dtype(), 0));
  Expr sum;
  for (int64_t tap = 0; tap < window.taps[0].value(); ++tap) {
    const Expr slices = op::slice_axis(b, padded, 1, tap * window.dilations[0], depth, window.strides[0]);
    const Expr images = op::reshape(b, slices, {x.dim(0) * depth, x.dim(2), x.dim(3), x.dim(4)});
    const Expr filters = op::squeeze(b, op::slice_axis(b, w, 2, tap, 1), 2);
    const Expr term = b.call("conv", {images, filters}, conv_attrs(plane, groups));
    sum = sum ? op::add(b, term, sum) : term;
  }
  return op::reshape(b, sum, {x.dim(0), depth, sum.dim(1), sum.dim(2), sum.dim(3)});
}

}  // namespace

Window Window::for_image() const {
  if (rank() != 1) return *this;
  return {{1, taps[0]}, {1, strides[0]}, {1, dilations[0]}, {0, before[0]}, {0, after[0]}};
}

void Window::pad_same(const Shape& sizes, bool more_before) {
  for (int i = 0; i < rank(); ++i) {
    const Dim total = max(floor_div(sizes[i] - 1, strides[i]) * strides[i] + span(i) - sizes[i], 0);
    before[i] = floor_div(more_before ? total + 1 : total, 2);
    // A total of span - 1 gives as many windows as the exact one, and leaves their number a simple expression.
    after[i] = (total.is_static() ? total : span(i) - 1) - before[i];
  }
}

Shape window_counts(Builder& b, const Window& window, const Shape& sizes) {
  Shape counts;
  for (int i = 0; i < window.rank(); ++i) {
    const Dim padding = window.before[i] + window.after[i];
    counts.push_back(count_windows(b, sizes[i], padding, window.span(i), window.strides[i]));
  }
  return counts;
}

Shape spatial_sizes(const Expr& x) {
  if (x.rank() < 3) {
    throw error("the input needs a batch axis, a channel axis and at least one spatial axis, but is {}", x.type())
        .help("add the missing axes, with size 1");
  }
  return {x.shape().begin() + 2, x.shape().end()};
}

Expr with_two_spatial_axes(Builder& b, const Expr& x) { return x.rank() == 3 ? op::unsqueeze(b, x, 2) : x; }

// The unit axis comes and goes on the channels-last side, where it cancels between neighbouring layers.
Expr to_image(Builder& b, const Expr& x) {
  const Expr image = op::to_channels_last(b, x);
  return x.rank() == 3 ? op::unsqueeze(b, image, 1) : image;
}

Expr from_image(Builder& b, const Expr& image, int rank) {
  return op::to_channels_first(b, rank == 3 ? op::squeeze(b, image, 1) : image);
}

ConvAttrs conv_attrs(const Window& window, int64_t groups) {
  ConvAttrs attrs;
  attrs.strides = window.strides;
  attrs.dilations = window.dilations;
  attrs.before = window.before;
  attrs.after = window.after;
  attrs.groups = groups;
  return attrs;
}

Expr convolve_image(Builder& b, const Expr& image, const Expr& w, const Window& window, int64_t groups) {
  if (window.rank() == 3 && w.dtype() == DType::kF32 && is_static(w.shape()) && w.dim(2).value() <= kMostPlanes) {
    return convolve_by_planes(b, image, w, window, groups);
  }
  return b.call("conv", {image, w}, conv_attrs(window, groups));
}

}  // namespace kiln::compose
