#pragma once
// Sliding windows, the channels-last layout in which the IR slides them, and convolutions.

#include "ir/ops/linear.h"

namespace kiln::compose {

/// A sliding window, with one entry for each spatial axis in each list.
struct Window {
  Shape taps;
  Ints strides, dilations;
  Shape before, after;

  [[nodiscard]] int rank() const { return static_cast<int>(taps.size()); }
  [[nodiscard]] Dim span(int axis) const { return (taps[axis] - 1) * dilations[axis] + 1; }
  /// The window that suits `to_image`.
  [[nodiscard]] Window for_image() const;
  /// Pads so that ceil(size / stride) windows fit. An odd element goes after, unless `more_before`.
  void pad_same(const Shape& sizes, bool more_before);
};

/// Along one axis, the outputs for which `output + shift` lies inside the input.
struct Overlap {
  Overlap(const Dim& input, const Dim& output, const Dim& shift)
      : start(min(max(shift, 0), input)),
        before(min(max(-shift, 0), output)),
        count(min(input - start, output - before)),
        after(output - before - count) {}

  /// The first input, and how many outputs come before those, are among them, and come after.
  Dim start, before, count, after;
};

/// How many windows fit on each axis. Requires that one does.
Shape window_counts(Builder& b, const Window& window, const Shape& sizes);

/// The sizes after N and C, of which there must be at least one.
Shape spatial_sizes(const Expr& x);
/// Gives a tensor with one spatial axis a second, of size 1, before it, so that it runs on the 2D kernels.
Expr with_two_spatial_axes(Builder& b, const Expr& x);
/// [N, C, spatial...] to channels-last with at least two spatial axes, and back to a tensor of `rank`.
Expr to_image(Builder& b, const Expr& x);
Expr from_image(Builder& b, const Expr& image, int rank);

ConvAttrs conv_attrs(const Window& window, int64_t groups);
/// Convolves a channels-last image with `w`, which is [O, C / groups, taps...].
Expr convolve_image(Builder& b, const Expr& image, const Expr& w, const Window& window, int64_t groups);
/// The caller has checked that `w` is [C, O / groups, taps...], and `bias` [O] or null. The window's padding is what is
/// cut from the whole result.
Expr convolve_image_transposed(Builder& b, const Expr& image, const Expr& w, const Expr& bias, const Window& window,
                               int64_t groups);

}  // namespace kiln::compose
