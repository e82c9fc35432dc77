#include "ir/ops/reduce.h"

#include <algorithm>

#include "ir/ops/checks.h"
#include "ir/ops/cumulate.h"
#include "ir/ops/operands.h"
#include "ir/ops/track.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(ReduceAttrs);
DMLC_REGISTER_PARAMETER(CumulateAttrs);

namespace {

void require_reducible(const TensorType& x, Reducer reducer) {
  const bool compares = reducer == Reducer::kMax || reducer == Reducer::kMin;
  if (is_storage_only(x.dtype) || (x.dtype == DType::kBool && !compares))
    throw error("cannot take the {} of {}", to_string(reducer), x).help("cast it to a wider type first");
}

TensorType reduced_type(TensorType type, const ReduceAttrs& attrs) {
  require_one_per_axis(type, attrs.reduced.size(), "reduced");
  require_reducible(type, attrs.reducer);
  for (int axis = 0; axis < type.rank(); ++axis) type.shape[axis] = select(attrs.reduced[axis], 1, type[axis]);
  return type;
}

TensorType reduce_relation(Relation& rel) {
  require_operands(rel, 1);
  return reduced_type(rel.tensor(0), rel.attrs<ReduceAttrs>());
}

Dim combine(Reducer reducer, const Dim& a, const Dim& b) {
  if (reducer == Reducer::kSum) return a + b;
  if (reducer == Reducer::kProduct) return a * b;
  return reducer == Reducer::kMax ? max(a, b) : min(a, b);
}

Tracked track_reduce(const Binding& call) {
  const auto& attrs = call.attrs.as<ReduceAttrs>();
  if (attrs.reducer == Reducer::kMean || !is_static(attrs.reduced)) return std::nullopt;
  return track_elements(call, [&](const auto& operands, const Ints& at) {
    const KnownTensor& x = operands[0];
    std::optional<Dim> total;
    for_each_position(x.shape, [&](const Ints& source) {
      for (size_t axis = 0; axis < at.size(); ++axis)
        if (attrs.reduced[axis].is(0) && source[axis] != at[axis]) return;
      total = total ? combine(attrs.reducer, *total, x.at(source)) : x.at(source);
    });
    return total;
  });
}

std::optional<Attrs> permute_reduce(const Binding& call, const Ints& perm) {
  ReduceAttrs attrs = call.attrs.as<ReduceAttrs>();
  attrs.reduced = permute(attrs.reduced, perm);
  return attrs;
}

KILN_OP("reduce", reduce_relation)
    .attrs<ReduceAttrs>()
    .fusion(Fusion::kAnchor)
    .track(track_reduce)
    .permute(permute_reduce)
    .describe("reduce(x): Combines the elements along some axes, which keep size 1.");

TensorType variance_relation(Relation& rel) {
  require_operands(rel, 2);
  const TensorType& x = rel.tensor(0);
  expect_float(x, "the input");
  TensorType type = reduced_type(x, rel.attrs<ReduceAttrs>());
  if (rel.tensor(1) != type) throw error("the mean must be {}, but is {}", type, rel.tensor(1));
  return type;
}

KILN_OP("variance", variance_relation)
    .attrs<ReduceAttrs>()
    .fusion(Fusion::kAnchor)
    .permute(permute_reduce)
    .describe("variance(x, mean): As `reduce`, of `(x - mean)^2`, where `mean` has the result's shape.");

TensorType cumulate_relation(Relation& rel) {
  require_operands(rel, 1);
  const auto& attrs = rel.attrs<CumulateAttrs>();
  require_axis(rel.tensor(0), attrs.axis);
  require_reducible(rel.tensor(0), attrs.reducer);
  if (attrs.reducer == Reducer::kMean) throw error("a mean cannot be cumulated");
  return rel.tensor(0);
}

KILN_OP("cumulate", cumulate_relation)
    .attrs<CumulateAttrs>()
    .describe("cumulate(x): Combines each element with all those before it along an axis, by any reducer but mean.");

ReduceAttrs along(const Ints& axes, int rank, Reducer reducer) {
  ReduceAttrs attrs;
  attrs.reducer = reducer;
  attrs.reduced.assign(rank, 0);
  for (const int64_t axis : axes) attrs.reduced.at(axis < 0 ? axis + rank : axis) = 1;
  return attrs;
}

}  // namespace

Expr op::reduce(Builder& b, const Expr& x, Reducer reducer, const Ints& axes) {
  const ReduceAttrs attrs = along(axes, x.rank(), reducer);
  if (std::ranges::all_of(axes, [&](int64_t axis) { return x.dim(axis).is(1); })) return x;
  return b.call("reduce", {x}, attrs);
}

Expr op::variance(Builder& b, const Expr& x, const Expr& mean, const Ints& axes) {
  return b.call("variance", {x, mean}, along(axes, x.rank(), Reducer::kMean));
}

}  // namespace kiln
