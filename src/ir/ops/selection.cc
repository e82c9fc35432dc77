#include "ir/ops/selection.h"

#include <algorithm>

#include "ir/ops/checks.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(TopKAttrs);
DMLC_REGISTER_PARAMETER(UniqueAttrs);
DMLC_REGISTER_PARAMETER(SuppressionAttrs);

namespace {

/// A count that the data decides.
Dim count_up_to(Relation& rel, std::string_view hint, const Dim& most) {
  return rel.fresh_symbol(hint, 0, std::clamp<int64_t>(most.upper_bound(), 1, Dim::kMaxExtent));
}

void expect_ordered(const TensorType& x) {
  if (x.dtype != DType::kBool) expect_number(x, "the input");
}

TensorType nonzero_relation(Relation& rel) {
  require_operands(rel, 1);
  const TensorType& x = rel.tensor(0);
  expect_dtype(x, DType::kBool, "the input");
  return {DType::kI64, {x.rank(), count_up_to(rel, "found", volume(x.shape))}};
}

KILN_OP("nonzero", nonzero_relation)
    .defining_symbols()
    .runtime([](const Binding&) { return RuntimeCall{"nonzero"}; })
    .describe("nonzero(x): The positions of a bool tensor's true elements, as i64[rank, found].");

std::vector<TensorType> top_k_relation(Relation& rel) {
  require_operands(rel, 1);
  const auto& attrs = rel.attrs<TopKAttrs>();
  TensorType values = rel.tensor(0);
  expect_ordered(values);
  require_axis(values, attrs.axis);
  rel.require(less_equal(attrs.k, values[attrs.axis]), "k is {}, but the axis has only {} elements",
              {attrs.k, values[attrs.axis]}, "limit k to the size of the axis, with Min");
  values.shape[attrs.axis] = attrs.k;
  return {values, {DType::kI64, values.shape}};
}

RuntimeCall call_top_k(const Binding& call) {
  const auto& attrs = call.attrs.as<TopKAttrs>();
  return {"top_k", {attrs.axis, attrs.k, attrs.largest ? 1 : 0}};
}

KILN_OP("top_k", top_k_relation)
    .attrs<TopKAttrs>()
    .runtime(call_top_k)
    .describe(
        "top_k(x): The k best elements along an axis, best first, and their positions. NaN sorts after every number, "
        "and of equal elements the earlier comes first.");

std::vector<TensorType> unique_relation(Relation& rel) {
  require_operands(rel, 1);
  const TensorType& x = rel.tensor(0);
  expect_ordered(x);
  expect_rank(x, 2, "the input");
  const TensorType for_each_distinct = {DType::kI64, {count_up_to(rel, "distinct", x[0])}};
  return {for_each_distinct, {DType::kI64, {x[0]}}, for_each_distinct};
}

KILN_OP("unique", unique_relation)
    .attrs<UniqueAttrs>()
    .defining_symbols()
    .runtime([](const Binding& call) { return RuntimeCall{"unique", {call.attrs.as<UniqueAttrs>().sorted ? 1 : 0}}; })
    .describe(
        "unique(x): For the distinct rows of a matrix, gives each one's first position, each row's number among them, "
        "and each one's count.");

TensorType suppression_relation(Relation& rel) {
  if (rel.arg_count() != 5) require_operands(rel, 4);
  const TensorType& boxes = rel.tensor(0);
  const TensorType& scores = rel.tensor(1);
  expect_rank(boxes, 3, "boxes");
  expect_rank(scores, 3, "scores");
  for (int index = 0; index < rel.arg_count(); ++index) {
    expect_dtype(rel.tensor(index), index == 2 ? DType::kI64 : DType::kF32, "an operand");
    if (index >= 2) expect_rank(rel.tensor(index), 0, "a limit or threshold");
  }
  const std::string help = "give boxes as [batch, boxes, 4] and scores as [batch, classes, boxes]";
  rel.require(equal(boxes[2], 4), "a box has {} coordinates instead of 4", {boxes[2]}, help);
  rel.require(equal(boxes[0], scores[0]), "boxes has a batch of {}, and scores of {}", {boxes[0], scores[0]}, help);
  rel.require(equal(boxes[1], scores[2]), "there are {} boxes, but scores for {}", {boxes[1], scores[2]}, help);
  return {DType::kI64, {count_up_to(rel, "kept", volume(scores.shape)), 3}};
}

RuntimeCall call_suppression(const Binding& call) {
  return {"non_max_suppression", {call.attrs.as<SuppressionAttrs>().centered ? 1 : 0}};
}

KILN_OP("non_max_suppression", suppression_relation)
    .attrs<SuppressionAttrs>()
    .defining_symbols()
    .runtime(call_suppression)
    .describe(
        "non_max_suppression(boxes, scores, limit, iou_threshold[, score_threshold]): Keeps the boxes that no better "
        "box of their class overlaps. boxes is f32[batch, n, 4], scores is f32[batch, classes, n] and the rest have "
        "rank 0. Gives i64[kept, 3], with the batch, class and box of each.");

}  // namespace
}  // namespace kiln
