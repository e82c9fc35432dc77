#pragma once
// The attributes that convolutions and pools share, and the layout that they have in the IR.

#include "frontends/onnx/converter.h"

namespace kiln::onnx_frontend {

enum class AutoPad : uint8_t { kNotSet, kValid, kSameUpper, kSameLower };
AutoPad read_auto_pad(const Node& node);

/// A sliding window, with one entry for each spatial axis in each list.
struct Window {
  Shape taps;
  Ints strides, dilations;
  Shape before, after;

  [[nodiscard]] int rank() const { return static_cast<int>(taps.size()); }
  [[nodiscard]] Dim span(int axis) const { return (taps[axis] - 1) * dilations[axis] + 1; }
  /// The window that suits `to_image`.
  [[nodiscard]] Window for_image() const;
};

/// A list attribute of `count` values from `lowest` on. If it is absent, all are `lowest`.
Ints read_window_list(const Node& node, std::string_view attribute, size_t count, int64_t lowest);
/// Reads strides, dilations and pads, and leaves auto_pad aside.
Window read_explicit_window(const Node& node, Shape taps);
/// Reads them for a window that slides over `sizes`, with the padding that auto_pad asks for.
Window read_window(const Node& node, Shape taps, const Shape& sizes);
/// How many windows fit on each axis. Requires that one does.
Shape window_counts(Builder& b, const Window& window, const Shape& sizes);

/// The sizes after N and C, of which there must be at least one.
Shape spatial_sizes(const Expr& x);
/// Gives a tensor with one spatial axis a second, of size 1, before it, so that it runs on the 2D kernels.
Expr with_two_spatial_axes(Builder& b, const Expr& x);
/// [N, C, spatial...] to channels-last with at least two spatial axes, and back to a tensor of `rank`.
Expr to_image(Builder& b, const Expr& x);
Expr from_image(Builder& b, const Expr& image, int rank);

}  // namespace kiln::onnx_frontend
