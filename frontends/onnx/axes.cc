#include "frontends/onnx/axes.h"

#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

/// How many of `axes` come before `axis`.
Dim count_before(const std::vector<Dim>& axes, int axis) {
  Dim count = 0;
  for (const Dim& other : axes) count = count + less(other, axis);
  return count;
}

}  // namespace

std::vector<Dim> integer_list(Node& node, std::string_view attribute, int input) {
  return node.has_input(input) ? node.input_dims(input) : to_shape(node.integers(attribute));
}

Dim single_integer(Node& node, int input, std::string_view name) {
  return node.builder().to_dims(scalar_input(node, input, name)).front();
}

Expr scalar_input(Node& node, int input, std::string_view name) {
  const Expr x = node.input(input);
  node.builder().require(equal(volume(x.shape()), 1), fmt::format("{} must be one number, but has {{}} elements", name),
                         {volume(x.shape())}, "give a scalar");
  return op::reshape(node.builder(), x, {});
}

std::vector<Dim> checked_axes(Node& node, std::vector<Dim> axes, int rank) {
  Builder& b = node.builder();
  if (std::ssize(axes) > rank)
    throw error("{} axes are named, but the rank is {}", axes.size(), rank).help("name each axis at most once");
  for (size_t k = 0; k < axes.size(); ++k) {
    Dim& axis = axes[k];
    b.require(both(less_equal(-rank, axis), less(axis, rank)), "axis {} is out of range for rank {}", {axis, rank},
              "an axis must be at least -rank and less than rank");
    axis = floor_mod(clamp(axis, -rank, rank - 1), rank);
    for (size_t earlier = 0; earlier < k; ++earlier)
      b.require(negation(equal(axis, axes[earlier])), "axis {} is named twice", {axis}, "name each axis at most once");
  }
  return axes;
}

Shape with_entries(Shape others, const std::vector<Dim>& axes, const std::vector<Dim>& values) {
  for (int axis = 0; axis < std::ssize(others); ++axis)
    for (size_t k = 0; k < axes.size(); ++k) others[axis] = select(equal(axes[k], axis), values.at(k), others[axis]);
  return others;
}

Shape axis_flags(const std::vector<Dim>& axes, int rank) {
  Shape flags(rank, 0);
  for (int axis = 0; axis < rank; ++axis)
    for (const Dim& named : axes) flags[axis] = either(flags[axis], equal(named, axis));
  return flags;
}

Shape without_axes(const Shape& shape, const std::vector<Dim>& axes) {
  const int rank = static_cast<int>(shape.size());
  const int dropped = static_cast<int>(axes.size());
  Shape result;
  for (int position = 0; position < rank - dropped; ++position) {
    // It comes from the last axis that has `position` kept axes before it.
    Dim size = shape[position];
    for (int axis = position + 1; axis <= position + dropped; ++axis)
      size = select(equal(count_before(axes, axis), axis - position), shape[axis], size);
    result.push_back(size);
  }
  return result;
}

Shape with_unit_axes(const Shape& shape, const std::vector<Dim>& axes) {
  const int rank = static_cast<int>(shape.size() + axes.size());
  const Shape inserted = axis_flags(axes, rank);
  Shape result;
  for (int axis = 0; axis < rank; ++axis) {
    const Dim source = axis - count_before(axes, axis);
    Dim size = 1;
    for (int k = 0; k < std::ssize(shape); ++k) size = select(equal(source, k), shape[k], size);
    result.push_back(select(inserted[axis], 1, size));
  }
  return result;
}

Expr along_axis(Builder& b, const Expr& vector, int axis, int rank) {
  Shape shape(rank, 1);
  shape.at(axis) = volume(vector.shape());
  return op::reshape(b, vector, std::move(shape));
}

Elementwise positions_along(Builder& b, const Expr& x, int axis) {
  return {b, along_axis(b, op::iota(b, x.dim(axis)), axis, x.rank())};
}

}  // namespace kiln::onnx_frontend
