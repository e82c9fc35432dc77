#include "topi/attention/blockwise.h"

#include "topi/attention/path.h"

namespace kiln::topi {
namespace {

bool blockwise(FusedCall& call) {
  const AttentionCall operands = AttentionCall::of(call.head());
  if (!has_blockwise_kernel(operands)) return false;
  const Dim is_few = less(operands.query.dim(2), call.target().float_lanes());
  if (!is_few.is(1)) attention::build_for_many_queries(call, negation(is_few));
  if (!is_few.is(0)) attention::build_for_few_queries(call, is_few);
  return true;
}

KILN_VARIANT("attention", "blockwise", 10, blockwise);

}  // namespace

bool has_blockwise_kernel(const AttentionCall& call) {
  // A row's peak and sum take two lanes beside its values.
  return call.query.dtype() == DType::kF32 && call.heads_in_group().is_static() && call.query.dim(3).is_static() &&
         call.value.dim(3).value_or(0) >= 2;
}

}  // namespace kiln::topi
