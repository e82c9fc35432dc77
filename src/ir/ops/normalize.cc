// The operators that rescale the elements along one axis.
#include "ir/ops/checks.h"
#include "ir/ops/reduce.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(SoftmaxAttrs);
DMLC_REGISTER_PARAMETER(NormalizeAttrs);

namespace {

TensorType softmax_relation(Relation& rel) {
  require_operands(rel, 1);
  expect_float(rel.tensor(0), "the input");
  expect_rank_at_least(rel.tensor(0), rel.attrs<SoftmaxAttrs>().axis + 1, "the input");
  return rel.tensor(0);
}

std::optional<Attrs> permute_softmax(const Binding& call, const Ints& perm) {
  SoftmaxAttrs attrs = call.attrs.as<SoftmaxAttrs>();
  attrs.axis = static_cast<int>(inverse_permutation(perm).at(attrs.axis));
  return Attrs(attrs);
}

TensorType normalize_relation(Relation& rel) {
  require_operands(rel, 1);
  expect_float(rel.tensor(0), "the input");
  expect_rank_at_least(rel.tensor(0), 1, "the input");
  return rel.tensor(0);
}

KILN_OP("softmax", softmax_relation)
    .attrs<SoftmaxAttrs>()
    .fusion(Fusion::kAnchor)
    .permute(permute_softmax)
    .describe("softmax(x): Exponentials that sum to 1 along an axis, or their logarithms.");
KILN_OP("normalize", normalize_relation)
    .attrs<NormalizeAttrs>()
    .fusion(Fusion::kAnchor)
    .describe("normalize(x): `(x - mean) / sqrt(variance + epsilon)` along the last axis.");
KILN_OP("normalize_rms", normalize_relation)
    .attrs<NormalizeAttrs>()
    .fusion(Fusion::kAnchor)
    .describe("normalize_rms(x): `x / sqrt(mean(x * x) + epsilon)` along the last axis.");

}  // namespace
}  // namespace kiln
