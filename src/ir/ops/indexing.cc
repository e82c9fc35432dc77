#include "ir/ops/indexing.h"

#include <algorithm>

#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "ir/ops/operands.h"
#include "ir/ops/sizes.h"
#include "ir/ops/track.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(ScatterAttrs);
DMLC_REGISTER_PARAMETER(CheckIndicesAttrs);

namespace {

void require_index_type(const TensorType& indices) {
  if (indices.dtype != DType::kI64 && indices.dtype != DType::kI32)
    throw error("indices must be i32 or i64, got {}", indices).help("cast them to int64");
}

void require_same_shape(Relation& rel, const Shape& given, const Shape& needed, std::string_view what) {
  Dim same = given.size() == needed.size() ? 1 : 0;
  for (size_t axis = 0; axis < std::min(given.size(), needed.size()); ++axis)
    same = both(same, equal(given[axis], needed[axis]));
  rel.require(same,
              fmt::format("{} have shape {}, but must have {}", what, shape_placeholders(given.size()),
                          shape_placeholders(needed.size())),
              joined(given, needed), "make the shapes of the data, the indices and the updates agree");
}

Shape gathered_shape(const Shape& x, const Shape& indices, int axis) {
  return joined(joined(axes_between(x, 0, axis), indices), axes_between(x, axis + 1, static_cast<int>(x.size())));
}

TensorType gather_relation(Relation& rel) {
  require_operands(rel, 2);
  const TensorType& x = rel.tensor(0);
  const int axis = rel.attrs<AxisAttrs>().axis;
  require_axis(x, axis);
  require_index_type(rel.tensor(1));
  return {x.dtype, gathered_shape(x.shape, rel.tensor(1).shape, axis)};
}

Tracked track_gather(const Binding& call) {
  const int axis = call.attrs.as<AxisAttrs>().axis;
  const int index_rank = call.args[1].rank();
  return track_elements(call, [&](const auto& operands, Ints at) -> std::optional<Dim> {
    const auto begin = at.begin() + axis;
    const Dim& index = operands[1].at(Ints(begin, begin + index_rank));
    const int64_t size = operands[0].shape[axis];
    if (!index.is_static() || index.value() < -size || index.value() >= size) return std::nullopt;
    at.insert(at.erase(begin, begin + index_rank), index.value() < 0 ? index.value() + size : index.value());
    return operands[0].at(at);
  });
}

KILN_OP("gather", gather_relation)
    .attrs<AxisAttrs>()
    .fusion(Fusion::kInjective)
    .track(track_gather)
    .describe("gather(x, indices): For each index, that slice of an axis.");

void require_element_indices(Relation& rel, int axis) {
  const TensorType& x = rel.tensor(0);
  const TensorType& indices = rel.tensor(1);
  require_axis(x, axis);
  require_index_type(indices);
  if (indices.rank() != x.rank())
    throw error("the indices {} and the data {} differ in rank", indices, x).help("give both the same rank");
  for (int k = 0; k < x.rank(); ++k)
    if (k != axis)
      rel.require(less_equal(indices[k], x[k]), "on axis {} the indices have size {}, and the data only {}",
                  {k, indices[k], x[k]}, "the indices may be larger than the data only on the axis that they address");
}

TensorType gather_elements_relation(Relation& rel) {
  require_operands(rel, 2);
  require_element_indices(rel, rel.attrs<AxisAttrs>().axis);
  return {rel.tensor(0).dtype, rel.tensor(1).shape};
}
KILN_OP("gather_elements", gather_elements_relation)
    .attrs<AxisAttrs>()
    .fusion(Fusion::kInjective)
    .describe(
        "gather_elements(x, indices): For each index, the element at its own position with one coordinate replaced by "
        "it.");

/// How many axes of `x` each row of `indices` addresses.
int index_depth(const TensorType& x, const TensorType& indices, int batch_axes) {
  if (batch_axes < 0 || batch_axes >= std::min(x.rank(), indices.rank()))
    throw error("the data {} and the indices {} must both have more than {} axes", x, indices, batch_axes);
  if (!indices[-1].is_static())
    throw error("the last axis of the indices {} decides a rank, so a dynamic size there is unsupported", indices)
        .help("fix that size in the model, or with --shape");
  if (indices[-1].value() > x.rank() - batch_axes)
    throw error("indices of {} coordinates cannot address {} past its {} batch axes", indices[-1], x, batch_axes)
        .help("the last axis of the indices holds one coordinate for each axis addressed");
  return static_cast<int>(indices[-1].value());
}

Shape addressed_shape(const TensorType& x, const TensorType& indices, int batch_axes) {
  require_index_type(indices);
  const int depth = index_depth(x, indices, batch_axes);
  return joined(axes_between(indices.shape, 0, indices.rank() - 1),
                axes_between(x.shape, batch_axes + depth, x.rank()));
}

TensorType gather_nd_relation(Relation& rel) {
  require_operands(rel, 2);
  const TensorType& x = rel.tensor(0);
  const TensorType& indices = rel.tensor(1);
  const int batch_axes = rel.attrs<AxisAttrs>().axis;
  Shape shape = addressed_shape(x, indices, batch_axes);
  require_same_shape(rel, axes_between(indices.shape, 0, batch_axes), axes_between(x.shape, 0, batch_axes),
                     "the batch axes of the indices");
  return {x.dtype, std::move(shape)};
}
KILN_OP("gather_nd", gather_nd_relation)
    .attrs<AxisAttrs>()
    .fusion(Fusion::kInjective)
    .describe(
        "gather_nd(x, indices): For each row of coordinates, the slice that they address. `axis` is the number of "
        "batch axes.");

TensorType scattered_type(Relation& rel, const Shape& updates_shape) {
  const TensorType& x = rel.tensor(0);
  if (rel.tensor(2).dtype != x.dtype)
    throw error("cannot scatter {} into {}", rel.tensor(2), x).help("cast the updates to the data's type");
  if (rel.attrs<ScatterAttrs>().combiner != Combiner::kReplace && is_storage_only(x.dtype))
    throw error("cannot combine elements of {}", x).help("cast it to a wider type first");
  require_same_shape(rel, rel.tensor(2).shape, updates_shape, "the updates");
  return x;
}

TensorType scatter_elements_relation(Relation& rel) {
  require_operands(rel, 3);
  require_element_indices(rel, rel.attrs<ScatterAttrs>().axis);
  return scattered_type(rel, rel.tensor(1).shape);
}
KILN_OP("scatter_elements", scatter_elements_relation)
    .attrs<ScatterAttrs>()
    .describe(
        "scatter_elements(x, indices, updates): x with the elements that gather_elements would read updated, in "
        "order.");

TensorType scatter_nd_relation(Relation& rel) {
  require_operands(rel, 3);
  return scattered_type(rel, addressed_shape(rel.tensor(0), rel.tensor(1), 0));
}
KILN_OP("scatter_nd", scatter_nd_relation)
    .attrs<ScatterAttrs>()
    .describe(
        "scatter_nd(x, indices, updates): x with the slices that gather_nd would read updated, in order. `axis` is 0.");

std::vector<TensorType> check_indices_relation(Relation& rel) {
  require_operands(rel, 1);
  if (rel.tensor(0).dtype != DType::kI64) throw error("check_indices takes i64, got {}", rel.tensor(0));
  if (rel.attrs<CheckIndicesAttrs>().sizes.empty()) throw error("check_indices needs the size of an axis");
  return {};
}
RuntimeCall call_check_indices(const Binding& call) {
  const auto& attrs = call.attrs.as<CheckIndicesAttrs>();
  return {"check_indices", joined({attrs.first_axis}, attrs.sizes), {}};
}
KILN_OP("check_indices", check_indices_relation)
    .attrs<CheckIndicesAttrs>()
    .effect()
    .runtime(call_check_indices)
    .describe("check_indices(indices): Stops the run with a message if an index is out of range. It has no results.");

void require_in_range(Builder& b, const Dim& index, const Dim& size, int axis) {
  b.require(less(index.lower_bound() >= 0 ? index : max(index, -1 - index), size),
            "index {} is out of range for axis {}, whose size is {}", {index, axis, size},
            "an index must be at least -size and less than size");
}

/// Checks the least and the greatest index on each axis.
template <typename Index>
void check_constant_indices(Builder& b, std::span<const Index> indices, const Shape& sizes, int first_axis) {
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    Index least = indices[axis];
    Index greatest = indices[axis];
    for (size_t k = axis; k < indices.size(); k += sizes.size()) {
      least = std::min(least, indices[k]);
      greatest = std::max(greatest, indices[k]);
    }
    require_in_range(b, greatest, sizes[axis], first_axis + static_cast<int>(axis));
    if (least < 0) require_in_range(b, least, sizes[axis], first_axis + static_cast<int>(axis));
  }
}

AxisAttrs along(int axis) {
  AxisAttrs attrs;
  attrs.axis = axis;
  return attrs;
}

ScatterAttrs along(int axis, Combiner combiner) {
  ScatterAttrs attrs;
  attrs.axis = axis;
  attrs.combiner = combiner;
  return attrs;
}

}  // namespace

void op::check_indices(Builder& b, const Expr& indices, const Shape& sizes, int first_axis) {
  require_index_type(indices.type());
  if (sizes.empty() || volume(indices.shape()).is(0)) return;
  if (indices.is_constant() && indices.dtype() == DType::kI64) {
    check_constant_indices(b, indices.elements<int64_t>(), sizes, first_axis);
  } else if (indices.is_constant()) {
    check_constant_indices(b, indices.elements<int32_t>(), sizes, first_axis);
  } else if (const Tracked known = indices.tracked()) {
    for (size_t k = 0; k < known->size(); ++k)
      require_in_range(b, (*known)[k], sizes[k % sizes.size()], first_axis + static_cast<int>(k % sizes.size()));
  } else {
    CheckIndicesAttrs attrs;
    attrs.sizes = sizes;
    attrs.first_axis = first_axis;
    b.call_multi("check_indices", {cast(b, indices, DType::kI64)}, attrs);
  }
}

Expr op::gather(Builder& b, const Expr& x, const Expr& indices, int axis) {
  if (axis < 0) axis += x.rank();
  require_axis(x.type(), axis);
  check_indices(b, indices, {x.dim(axis)}, axis);
  if (const Tracked known = indices.tracked(); known && known->size() == 1) {
    const Dim& index = known->front();
    const Expr taken = slice_axis(b, x, axis, index + select(less(index, 0), x.dim(axis), 0), 1);
    return reshape(b, taken, gathered_shape(x.shape(), indices.shape(), axis));
  }
  return b.call("gather", {x, indices}, along(axis));
}

Expr op::gather_elements(Builder& b, const Expr& x, const Expr& indices, int axis) {
  require_axis(x.type(), axis);
  check_indices(b, indices, {x.dim(axis)}, axis);
  return b.call("gather_elements", {x, indices}, along(axis));
}

Expr op::gather_nd(Builder& b, const Expr& x, const Expr& indices, int batch_axes) {
  const int depth = index_depth(x.type(), indices.type(), batch_axes);
  check_indices(b, indices, axes_between(x.shape(), batch_axes, batch_axes + depth), batch_axes);
  return b.call("gather_nd", {x, indices}, along(batch_axes));
}

Expr op::scatter_elements(Builder& b, const Expr& x, const Expr& indices, const Expr& updates, int axis,
                          Combiner combiner) {
  require_axis(x.type(), axis);
  check_indices(b, indices, {x.dim(axis)}, axis);
  return b.call("scatter_elements", {x, indices, updates}, along(axis, combiner));
}

Expr op::scatter_nd(Builder& b, const Expr& x, const Expr& indices, const Expr& updates, Combiner combiner) {
  check_indices(b, indices, axes_between(x.shape(), 0, index_depth(x.type(), indices.type(), 0)), 0);
  return b.call("scatter_nd", {x, indices, updates}, along(0, combiner));
}

}  // namespace kiln
