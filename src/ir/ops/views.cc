// The movement operators that strides can often express: reshape, transpose, expand and slice.
#include <algorithm>

#include "ir/ops/movement.h"
#include "ir/ops/operands.h"
#include "ir/ops/sizes.h"
#include "ir/ops/track.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(ShapeAttrs);
DMLC_REGISTER_PARAMETER(TransposeAttrs);
DMLC_REGISTER_PARAMETER(SliceAttrs);

namespace {

ShapeAttrs shape_attrs(Shape shape) {
  ShapeAttrs attrs;
  attrs.shape = std::move(shape);
  return attrs;
}

SliceAttrs slice_attrs(Shape starts, Shape steps, Shape sizes) {
  SliceAttrs attrs;
  attrs.starts = std::move(starts);
  attrs.steps = std::move(steps);
  attrs.sizes = std::move(sizes);
  return attrs;
}

void refuse_negative_sizes(const Shape& shape) {
  if (std::ranges::any_of(shape, [](const Dim& size) { return size.upper_bound() < 0; }))
    throw error("the shape {} has a negative size", shape_text(shape));
}

TensorType reshape_relation(Relation& rel) {
  require_operands(rel, 1);
  const TensorType& x = rel.tensor(0);
  const Shape& shape = rel.attrs<ShapeAttrs>().shape;
  refuse_negative_sizes(shape);
  const Dim before = volume(x.shape);
  const Dim after = volume(shape);
  if (before != after)
    rel.require(equal(before, after),
                fmt::format("cannot turn the {{}} elements of shape {} into the {{}} of shape {}",
                            shape_placeholders(x.shape.size()), shape_placeholders(shape.size())),
                joined(joined({before}, x.shape), joined({after}, shape)),
                "give inputs of sizes that the model was exported for");
  return {x.dtype, shape};
}

Tracked track_reshape(const Binding& call) {
  size_t next = 0;
  return track_elements(call, [&](const auto& operands, const Ints&) { return operands[0].elements.at(next++); });
}

std::optional<View> view_reshape(const Binding& call, const View& operand) {
  const Shape& from = call.args[0].shape();
  const Shape& to = call.result().shape();
  View view = {operand.offset, dense_strides(to)};
  if (operand.strides == dense_strides(from) || volume(to).is(0)) return view;
  for (const AxisGroup& group : reshape_groups(from, to)) {
    for (size_t k = 1; k < group.from.size(); ++k) {
      const int inner = group.from[k];
      if (operand.strides[group.from[k - 1]] != operand.strides[inner] * from[inner]) return std::nullopt;
    }
    Dim stride = group.from.empty() ? Dim(1) : operand.strides[group.from.back()];
    for (size_t k = group.to.size(); k-- > 0;) {
      view.strides[group.to[k]] = stride;
      stride = stride * to[group.to[k]];
    }
  }
  return view;
}

KILN_OP("reshape", reshape_relation)
    .attrs<ShapeAttrs>()
    .fusion(Fusion::kInjective)
    .track(track_reshape)
    .view(view_reshape)
    .describe("reshape(x): The same elements in row-major order, in another shape.");

TensorType transpose_relation(Relation& rel) {
  require_operands(rel, 1);
  const TensorType& x = rel.tensor(0);
  const Ints& perm = rel.attrs<TransposeAttrs>().perm;
  if (!std::ranges::is_permutation(perm, identity_permutation(x.rank())))
    throw error("perm {} is not an order of the {} axes of {}", perm, x.rank(), x).help("name each axis exactly once");
  return {x.dtype, permute(x.shape, perm)};
}

Tracked track_transpose(const Binding& call) {
  const Ints inverse = inverse_permutation(call.attrs.as<TransposeAttrs>().perm);
  return track_elements(call,
                        [&](const auto& operands, const Ints& at) { return operands[0].at(permute(at, inverse)); });
}

std::optional<View> view_transpose(const Binding& call, const View& operand) {
  return View{operand.offset, permute(operand.strides, call.attrs.as<TransposeAttrs>().perm)};
}

KILN_OP("transpose", transpose_relation)
    .attrs<TransposeAttrs>()
    .fusion(Fusion::kInjective)
    .track(track_transpose)
    .view(view_transpose)
    .describe("transpose(x): The axes in another order.");

TensorType expand_relation(Relation& rel) {
  require_operands(rel, 1);
  const TensorType& x = rel.tensor(0);
  const Shape& shape = rel.attrs<ShapeAttrs>().shape;
  require_one_per_axis(x, shape.size(), "the shape");
  refuse_negative_sizes(shape);
  for (int axis = 0; axis < x.rank(); ++axis)
    rel.require(either(equal(x[axis], 1), equal(x[axis], shape[axis])), "cannot expand axis {} from size {} to {}",
                {axis, x[axis], shape[axis]}, "only an axis of size 1 can grow");
  return {x.dtype, shape};
}

Tracked track_expand(const Binding& call) {
  return track_elements(call, [](const auto& operands, const Ints& at) { return operands[0].at(at); });
}

std::optional<View> view_expand(const Binding& call, const View& operand) {
  View view = operand;
  for (int axis = 0; axis < call.result().rank(); ++axis) {
    const Dim& size = call.args[0].dim(axis);
    if (size != call.result().dim(axis)) view.strides[axis] = select(equal(size, 1), 0, view.strides[axis]);
  }
  return view;
}

std::optional<Attrs> permute_expand(const Binding& call, const Ints& perm) {
  return shape_attrs(permute(call.result().shape(), perm));
}

KILN_OP("expand", expand_relation)
    .attrs<ShapeAttrs>()
    .fusion(Fusion::kInjective)
    .track(track_expand)
    .view(view_expand)
    .permute(permute_expand)
    .describe("expand(x): Repeats the axes of size 1. x already has the result's rank.");

TensorType slice_relation(Relation& rel) {
  require_operands(rel, 1);
  const TensorType& x = rel.tensor(0);
  const auto& attrs = rel.attrs<SliceAttrs>();
  require_one_per_axis(x, attrs.starts.size(), "starts");
  require_one_per_axis(x, attrs.steps.size(), "steps");
  require_one_per_axis(x, attrs.sizes.size(), "sizes");
  refuse_negative_sizes(attrs.sizes);
  // Callers clamp or guard symbolic bounds themselves, so only what is plainly wrong is refused.
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (attrs.sizes[axis].value_or(0) == 0) continue;
    const Dim& first = attrs.starts[axis];
    const Dim last = first + (attrs.sizes[axis] - 1) * attrs.steps[axis];
    if (min(first, last).upper_bound() < 0 || max(first, last).lower_bound() >= x[axis].upper_bound())
      throw error("cannot take indices {} to {} from axis {} of {}", first, last, axis, x);
  }
  return {x.dtype, attrs.sizes};
}

Tracked track_slice(const Binding& call) {
  const auto& attrs = call.attrs.as<SliceAttrs>();
  if (!is_static(attrs.starts) || !is_static(attrs.steps)) return std::nullopt;
  return track_elements(call, [&](const auto& operands, Ints at) {
    for (size_t axis = 0; axis < at.size(); ++axis)
      at[axis] = attrs.starts[axis].value() + at[axis] * attrs.steps[axis].value();
    return operands[0].at(at);
  });
}

std::optional<View> view_slice(const Binding& call, const View& operand) {
  const auto& attrs = call.attrs.as<SliceAttrs>();
  View view = operand;
  Dim skipped = 0;
  for (size_t axis = 0; axis < view.strides.size(); ++axis) {
    skipped = skipped + attrs.starts[axis] * operand.strides[axis];
    if (!attrs.sizes[axis].is(1)) view.strides[axis] = operand.strides[axis] * attrs.steps[axis];
  }
  // An empty slice may start past the end of the buffer, and its first element must still be readable.
  view.offset = view.offset + select(equal(volume(attrs.sizes), 0), 0, skipped);
  return view;
}

std::optional<Attrs> permute_slice(const Binding& call, const Ints& perm) {
  const auto& attrs = call.attrs.as<SliceAttrs>();
  return slice_attrs(permute(attrs.starts, perm), permute(attrs.steps, perm), permute(attrs.sizes, perm));
}

KILN_OP("slice", slice_relation)
    .attrs<SliceAttrs>()
    .fusion(Fusion::kInjective)
    .track(track_slice)
    .view(view_slice)
    .permute(permute_slice)
    .describe("slice(x): `x[starts + i * steps]`, with an entry for every axis. The bounds are not clamped.");

}  // namespace

Expr op::reshape(Builder& b, const Expr& x, Shape shape) {
  return shape == x.shape() ? x : b.call("reshape", {x}, shape_attrs(std::move(shape)));
}

Expr op::unsqueeze(Builder& b, const Expr& x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + (axis < 0 ? axis + x.rank() + 1 : axis), 1);
  return reshape(b, x, std::move(shape));
}

Expr op::squeeze(Builder& b, const Expr& x, int axis) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + (axis < 0 ? axis + x.rank() : axis));
  return reshape(b, x, std::move(shape));
}

Expr op::transpose(Builder& b, const Expr& x, Ints perm) {
  if (perm == identity_permutation(x.rank())) return x;
  TransposeAttrs attrs;
  attrs.perm = std::move(perm);
  return b.call("transpose", {x}, attrs);
}

Expr op::expand(Builder& b, const Expr& x, Shape shape) {
  const size_t added = shape.size() - std::min(shape.size(), x.shape().size());
  const Expr ranked = reshape(b, x, joined(Shape(added, 1), x.shape()));
  return shape == ranked.shape() ? ranked : b.call("expand", {ranked}, shape_attrs(std::move(shape)));
}

Expr op::slice(Builder& b, const Expr& x, Shape starts, Shape steps, Shape sizes) {
  if (sizes == x.shape() && starts == Shape(sizes.size(), 0) && steps == Shape(sizes.size(), 1)) return x;
  return b.call("slice", {x}, slice_attrs(std::move(starts), std::move(steps), std::move(sizes)));
}

Expr op::slice_axis(Builder& b, const Expr& x, int axis, const Dim& start, const Dim& size, const Dim& step) {
  if (axis < 0) axis += x.rank();
  Shape starts(x.rank(), 0);
  Shape steps(x.rank(), 1);
  Shape sizes = x.shape();
  starts.at(axis) = start;
  steps.at(axis) = step;
  sizes.at(axis) = size;
  return slice(b, x, std::move(starts), std::move(steps), std::move(sizes));
}

}  // namespace kiln
