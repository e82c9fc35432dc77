#include "topi/attention/blockwise.h"

#include "topi/attention/path.h"

namespace kiln::topi {
namespace {

bool is_possible(const AttentionCall& call) {
  // A row's peak and sum take two lanes beside its values.
  return call.query.dtype() == DType::kF32 && call.heads_in_group().is_static() && call.query.dim(3).is_static() &&
         call.value.dim(3).value_or(0) >= 2;
}

bool blockwise(FusedCall& call) {
  const AttentionCall operands = AttentionCall::of(call.head());
  if (!is_possible(operands)) return false;
  const Dim is_few = less(operands.query.dim(2), call.target().float_lanes());
  if (!is_few.is(1)) attention::build_for_many_queries(call, negation(is_few));
  if (!is_few.is(0)) attention::build_for_few_queries(call, is_few);
  return true;
}

KILN_VARIANT("attention", "blockwise", 10, blockwise);

}  // namespace

bool suits_blockwise(const AttentionCall& call, const Target& target) {
  if (!is_possible(call)) return false;
  // A tile of such wide heads outgrows the first-level cache, which costs a tenth more at size 512 and 1,024 keys.
  constexpr int64_t kWidestHead = 256, kFewKeys = 2048;
  if (call.query.dim(3).value() > kWidestHead && call.key.dim(2).upper_bound() <= kFewKeys) return false;
  // The path for few queries takes them one at a time, where a product would share each load among them: 8 queries of
  // 8 keys take it six times as long.
  const int64_t lanes = target.float_lanes();
  const Dim& queries = call.query.dim(2);
  const bool spares_a_copy = !call.heads_in_group().is(1) || is_16_bit_float(call.key.dtype());
  return queries.upper_bound() >= lanes || (call.key.dim(2).upper_bound() >= lanes && (queries.is(1) || spares_a_copy));
}

}  // namespace kiln::topi
