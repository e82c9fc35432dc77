#include "topi/attention/score.h"
#include "topi/border.h"

namespace kiln::topi {
namespace {

using enum AttentionCall::Operand;

Tensor attention(const Compute& c) {
  const AttentionCall call = AttentionCall::of(c.call());
  const DType dtype = call.query.dtype();
  Pipeline& pipeline = c.pipeline();
  const Axes rows = {{"batch", call.query.dim(0)}, {"head", call.query.dim(1)}, {"query", call.query.dim(2)}};
  const Axis keys{"key", call.key.dim(2)};
  const auto with = [&](const Axis& last) { return Axes{rows[0], rows[1], rows[2], last}; };
  const auto row_of = [](const Indices& at) { return Indices(at.begin(), at.begin() + 3); };
  const Value group = c.index(call.heads_in_group());
  const auto sees = [&](const Indices& at, const Value& key) {
    const auto bound = [&](int operand) { return key_bound(c.input(operand)({at[0], at[2]}), c.index(keys.extent)); };
    return bound(kFirst) <= key && key < bound(kEnd);
  };

  const Tensor product =
      pipeline.reduce("product", dtype, with(keys), {{"k", call.query.dim(3)}}, 0,
                      [&](const Value& so_far, const Indices& at, const Indices& k) {
                        return so_far + c.input(kQuery)({at[0], at[1], at[2], k[0]}) *
                                            widened(c.input(kKey), {at[0], at[1] / group, at[3], k[0]});
                      });
  const Tensor score = pipeline.map("score", dtype, with(keys), [&](const Indices& at) {
    const Value bias = call.bias ? c.input(kBias)({at[0], at[1], at[3], at[2]}) : Value();
    const Value seen = finished_score(call.attrs, product(at) * constant_like(product(at), call.attrs.scale), bias,
                                      c.input(kFirst)({at[0], at[2]}));
    return Halide::select(sees(at, at[3]), seen, hidden_score(seen));
  });
  const auto sink = [&](const Indices& at) { return c.inputs().back()({at[1]}); };
  const Tensor highest = pipeline.reduce("highest", dtype, rows, {keys}, lowest_score(dtype),
                                         [&](const Value& so_far, const Indices& at, const Indices& key) {
                                           return higher_score(so_far, score({at[0], at[1], at[2], key[0]}));
                                         });
  const auto exponential = [&](const Value& x, const Indices& row) {
    return exp_of_nonpositive(x - (call.sink ? higher_score(highest(row), sink(row)) : highest(row)), /*flushes=*/true);
  };
  const Tensor weight =
      pipeline.map("weight", dtype, with(keys), [&](const Indices& at) { return exponential(score(at), row_of(at)); });
  const Tensor sum =
      pipeline.reduce("sum", dtype, rows, {keys}, 0, [&](const Value& so_far, const Indices& at, const Indices& key) {
        return so_far + weight({at[0], at[1], at[2], key[0]});
      });
  const Tensor total = pipeline.map("total", dtype, rows, [&](const Indices& at) {
    return call.sink ? sum(at) + exponential(sink(at), at) : sum(at);
  });
  const Tensor mixed = pipeline.reduce("mixed", dtype, with({"column", call.value.dim(3)}), {keys}, 0,
                                       [&](const Value& so_far, const Indices& at, const Indices& key) {
                                         const Value value =
                                             widened(c.input(kValue), {at[0], at[1] / group, key[0], at[3]});
                                         return so_far + weight({at[0], at[1], at[2], key[0]}) / total(row_of(at)) *
                                                             Halide::select(sees(at, key[0]), value, zero_of(dtype));
                                       });
  return c.result([=](const Indices& at) {
    return Halide::select(is_zeroed(call.attrs, total(row_of(at)), c.index(keys.extent)), zero_of(dtype), mixed(at));
  });
}

Tensor key_range(const Compute& c) {
  const Tensor bias = c.input(0);
  const Axes rows = {{"batch", bias.dim(0)}, {"head", bias.dim(1)}, {"query", bias.dim(3)}};
  const Axis keys{"key", bias.dim(2)};
  const Tensor highest = c.pipeline().reduce("highest", DType::kF32, rows, {keys}, lowest_score(DType::kF32),
                                             [&](const Value& so_far, const Indices& at, const Indices& key) {
                                               return higher_score(so_far, bias({at[0], at[1], key[0], at[2]}));
                                             });
  // For each side, how many keys there are from the furthest that counts to the other side's end.
  const Value count = c.index(keys.extent);
  const Tensor reach = c.pipeline().reduce(
      "reach", DType::kI32, {{"side", 2}, rows[0], rows[2]}, {rows[1], keys}, 0,
      [&](const Value& so_far, const Indices& at, const Indices& step) {
        const Value least = highest({at[1], step[0], at[2]}) + static_cast<float>(AttentionAttrs::kOverwhelming);
        const Value element = bias({at[1], step[0], step[1], at[2]});
        const Value length = Halide::select(at[0] == 0, count - step[1], step[1] + 1);
        return Halide::max(so_far, Halide::select(element < least, 0, length));
      });
  return c.result([=](const Indices& at) {
    return Halide::cast<int64_t>(Halide::select(at[0] == 0, count - reach(at), reach(at)));
  });
}

KILN_COMPUTE("attention", attention);
KILN_COMPUTE("key_range", key_range);

}  // namespace
}  // namespace kiln::topi
