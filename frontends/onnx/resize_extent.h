#pragma once
// What a Resize does to each axis, from its scales or its sizes.

#include "frontends/onnx/converter.h"

namespace kiln::onnx_frontend {

struct ResizedAxis {
  int axis = 0;
  Dim size;
  /// A float of rank 0.
  Expr scale;
  /// Empty if the scale depends on the input.
  std::optional<float> known_scale;
};

/// `scales` holds one float for each of `axes`. ResizedAxis::scale gets the type `real`.
std::vector<ResizedAxis> axes_from_scales(Builder& b, const Shape& shape, const Ints& axes, const Expr& scales,
                                          DType real);

enum class AspectPolicy : uint8_t { kStretch, kNotLarger, kNotSmaller };
std::vector<ResizedAxis> axes_from_sizes(Builder& b, const Shape& shape, const Ints& axes, Shape sizes,
                                         AspectPolicy policy, DType real);

/// An element of a vector, with rank 0.
Expr element_of(Builder& b, const Expr& vector, int64_t index);

}  // namespace kiln::onnx_frontend
