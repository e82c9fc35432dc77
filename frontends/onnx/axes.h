#pragma once
// Axes and other integers that a model may give only at run time. They are Dims, which fold when they are constant.

#include <string_view>
#include <vector>

#include "frontends/onnx/converter.h"

namespace kiln::onnx_frontend {

/// A list that older opsets give as an attribute and newer ones as an input. Empty if the node has neither.
std::vector<Dim> integer_list(Node& node, std::string_view attribute, int input);

/// The one element of an integer input. `name` is the input's, for the error.
Dim single_integer(Node& node, int input, std::string_view name);

/// An input of one element, with rank 0.
Expr scalar_input(Node& node, int input, std::string_view name);

/// Requires each axis to be in [-rank, rank) and none to repeat, and counts them from the start.
std::vector<Dim> checked_axes(Node& node, std::vector<Dim> axes, int rank);

/// `others`, with `values[k]` in place of the entry for `axes[k]`.
Shape with_entries(Shape others, const std::vector<Dim>& axes, const std::vector<Dim>& values);

/// For each axis of that rank, whether it is among `axes`.
Shape axis_flags(const std::vector<Dim>& axes, int rank);

/// `shape` without the sizes of `axes`.
Shape without_axes(const Shape& shape, const std::vector<Dim>& axes);

/// `shape` with a 1 inserted at each of `axes`, which count in the result.
Shape with_unit_axes(const Shape& shape, const std::vector<Dim>& axes);

/// A tensor of rank 1 as one of rank `rank` that varies along `axis`.
Expr along_axis(Builder& b, const Expr& vector, int axis, int rank);

/// Each element's index on `axis`, shaped to broadcast over `x`.
Elementwise positions_along(Builder& b, const Expr& x, int axis);

}  // namespace kiln::onnx_frontend
