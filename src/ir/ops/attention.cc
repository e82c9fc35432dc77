#include "ir/ops/attention.h"

#include "ir/elements.h"
#include "ir/ops/checks.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(AttentionAttrs);

namespace {

using enum AttentionCall::Operand;

void expect_broadcast(Relation& rel, int operand, DType dtype, const Shape& shape, std::string_view role) {
  const TensorType& type = rel.tensor(operand);
  expect_dtype(type, dtype, role);
  expect_rank(type, static_cast<int>(shape.size()), role);
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type[axis].is(1)) continue;
    rel.require(equal(type[axis], shape[axis]), fmt::format("{} has size {{}} where {{}} or 1 is needed", role),
                {type[axis], shape[axis]}, "give it a size that broadcasts");
  }
}

TensorType attention_relation(Relation& rel) {
  if (rel.arg_count() < kBias) throw error("expected at least 5 operands, got {}", rel.arg_count());
  const TensorType& q = rel.tensor(kQuery);
  const TensorType& k = rel.tensor(kKey);
  const TensorType& v = rel.tensor(kValue);
  expect_float(q, "the query");
  expect_rank(q, 4, "the query");
  for (const auto& [type, role] : {std::pair(k, "the key"), std::pair(v, "the value")}) {
    if (q.dtype != DType::kF32 || !is_16_bit_float(type.dtype)) expect_dtype(type, q.dtype, role);
    expect_rank(type, 4, role);
    if (type[0].is(1)) continue;
    rel.require(equal(type[0], q[0]), fmt::format("{} has a batch of {{}}, and the query one of {{}}", role),
                {type[0], q[0]}, "give them the same batch");
  }
  rel.require(equal(q[3], k[3]), "a head of the query has size {}, and one of the key {}", {q[3], k[3]},
              "give them the same size, and check the numbers of heads");
  rel.require(both(equal(k[1], v[1]), equal(k[2], v[2])), "there are {} heads of {} keys, but {} heads of {} values",
              {k[1], k[2], v[1], v[2]}, "give a value for each key");
  if (q[1] != k[1]) {
    rel.require(equal(floor_div(q[1], k[1]) * k[1], q[1]), "{} heads of queries cannot share {} heads of keys evenly",
                {q[1], k[1]}, "give a number of key heads that divides the query heads");
  }

  expect_broadcast(rel, kFirst, DType::kI64, {q[0], q[2]}, "the first key");
  expect_broadcast(rel, kEnd, DType::kI64, {q[0], q[2]}, "the end of the keys");
  int next = kBias;
  if (next < rel.arg_count() && rel.tensor(next).rank() != 1)
    expect_broadcast(rel, next++, q.dtype, {q[0], q[1], k[2], q[2]}, "the mask");
  if (next < rel.arg_count()) expect_broadcast(rel, next++, q.dtype, {q[1]}, "the sink");
  require_operands(rel, next);
  return {q.dtype, {q[0], q[1], q[2], v[3]}};
}

TensorType key_range_relation(Relation& rel) {
  require_operands(rel, 1);
  const TensorType& bias = rel.tensor(0);
  expect_dtype(bias, DType::kF32, "the bias");
  expect_rank(bias, 4, "the bias");
  return {DType::kI64, {2, bias[0], bias[3]}};
}

KILN_OP("attention", attention_relation)
    .attrs<AttentionAttrs>()
    .fusion(Fusion::kAnchor)
    .describe(
        "attention(q, k, v, first, end[, bias][, sink]): `softmax(scale * q . k + bias) . v` for [batch, heads, "
        "sequence, size], where neighbouring heads of q may share one of k and v. A query sees the keys in [first, "
        "end), which are [batch, queries]. The bias is [batch, heads, keys, queries]. The sink is one more score for "
        "each head, with no value.");
KILN_OP("key_range", key_range_relation)
    .fusion(Fusion::kAnchor)
    .describe(
        "key_range(bias): `first` and `end` for an attention, stacked. The keys outside them have a bias over 1e30 "
        "below the query's highest, in every head.");

}  // namespace

AttentionCall AttentionCall::of(const Binding& call) {
  const std::vector<Expr>& args = call.args;
  return {.query = args[kQuery],
          .key = args[kKey],
          .value = args[kValue],
          .first = is_filled_with(args[kFirst], 0) ? Expr() : args[kFirst],
          .end = is_filled_with(args[kEnd], Dim::kMaxExtent) ? Expr() : args[kEnd],
          .bias = args.size() > kBias && args[kBias].rank() != 1 ? args[kBias] : Expr(),
          .sink = args.back().rank() == 1 ? args.back() : Expr(),
          .attrs = call.attrs.as<AttentionAttrs>()};
}

Expr op::attention(Builder& b, const AttentionCall& call) {
  const auto bound = [](const Expr& given, int64_t otherwise) {
    return given ? given : Expr::constant(DType::kI64, {1, 1}, Ints{otherwise});
  };
  std::vector<Expr> args = {call.query, call.key, call.value, bound(call.first, 0), bound(call.end, Dim::kMaxExtent)};
  if (call.bias) args.push_back(call.bias);
  if (call.sink) args.push_back(call.sink);
  return b.call("attention", std::move(args), call.attrs);
}

}  // namespace kiln
