#include "ir/ops/learned.h"

#include <cmath>

#include "ir/ops/checks.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(ForestAttrs);

namespace {

TensorType forest_relation(Relation& rel) {
  require_operands(rel, 7);
  const auto& attrs = rel.attrs<ForestAttrs>();
  const TensorType& x = rel.tensor(0);
  expect_rank(x, 2, "the input");
  if (x.dtype != DType::kF64) expect_dtype(x, DType::kF32, "the input");
  const auto table = [&](int index, DType dtype, int rank, std::string_view role) -> const TensorType& {
    expect_dtype(rel.tensor(index), dtype, role);
    expect_rank(rel.tensor(index), rank, role);
    return rel.tensor(index);
  };
  table(1, DType::kI32, 1, "roots");
  const TensorType &branches = table(2, DType::kI32, 2, "branches"), &bounds = table(3, x.dtype, 2, "bounds");
  const TensorType &starts = table(4, DType::kI32, 1, "starts"), &targets = table(5, DType::kI32, 1, "targets");
  const TensorType& weights = table(6, x.dtype, 1, "weights");
  rel.require(less(0, x[1]), "the input has no features", {});
  rel.require(equal(branches[1], 4), "a branch has 4 entries, not {}", {branches[1]});
  rel.require(equal(bounds[1], 2), "a branch has 2 bounds, not {}", {bounds[1]});
  rel.require(equal(bounds[0], branches[0]), "{} branches have {} pairs of bounds", {branches[0], bounds[0]});
  rel.require(less(1, starts[0]), "the trees have no leaves", {});
  rel.require(equal(targets[0], weights[0]), "{} weights have {} targets", {weights[0], targets[0]});
  if (attrs.targets < 1) throw error("a forest cannot have {} targets", attrs.targets);
  if (attrs.reducer == Reducer::kMean || attrs.reducer == Reducer::kProduct)
    throw error("a forest combines its weights by sum, min or max");
  return {x.dtype, {x[0], attrs.targets}};
}

RuntimeCall forest_call(const Binding& call) {
  const auto& attrs = call.attrs.as<ForestAttrs>();
  const int direction = attrs.reducer == Reducer::kSum ? 0 : attrs.reducer == Reducer::kMax ? 1 : -1;
  return {call.result().dtype() == DType::kF64 ? "forest_f64" : "forest_f32", {attrs.targets, direction}};
}

TensorType couple_pairs_relation(Relation& rel) {
  require_operands(rel, 1);
  const TensorType& x = rel.tensor(0);
  expect_dtype(x, DType::kF32, "the input");
  expect_rank(x, 2, "the input");
  const int64_t pairs = x[1].is_static() ? x[1].value() : 0;
  const auto classes = static_cast<int64_t>(std::sqrt(2 * static_cast<double>(pairs))) + 1;
  if (pairs == 0 || classes * (classes - 1) / 2 != pairs)
    throw error("the input must have a column for each pair of a fixed number of classes");
  return {x.dtype, {x[0], classes}};
}

KILN_OP("forest", forest_relation)
    .attrs<ForestAttrs>()
    .runtime(forest_call)
    .describe(
        "forest(x, roots, branches, bounds, starts, targets, weights): The scores that decision trees give each row of "
        "x, which is f32 or f64. A row of branches, i32[n, 4], has a feature, and the later node that follows if that "
        "is outside the row of bounds, within it, and NaN. Node n + i is a leaf, whose targets and weights run from "
        "`starts[i]` to `starts[i + 1]`.");
KILN_OP("couple_pairs", couple_pairs_relation)
    .runtime([](const Binding& call) { return RuntimeCall{"couple_pairs", {call.result().dim(1)}}; })
    .describe(
        "couple_pairs(x): The probability of each class, from that of the first of each pair against the second. x is "
        "f32[samples, pairs], in the order (0, 1), (0, 2), ..., (1, 2), ...");

}  // namespace
}  // namespace kiln
