#include "ir/ops/random.h"

#include "ir/ops/operands.h"
#include "ir/ops/sizes.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(RandomAttrs);

namespace {

TensorType random_relation(Relation& rel) {
  require_operands(rel, 0);
  return {DType::kF64, rel.attrs<RandomAttrs>().shape};
}

RuntimeCall call_random(const Binding& call) {
  const auto& attrs = call.attrs.as<RandomAttrs>();
  return {"random", joined({attrs.seeded ? 1 : 0, attrs.seed}, attrs.shape)};
}

KILN_OP("random", random_relation)
    .attrs<RandomAttrs>()
    .effect()
    .runtime(call_random)
    .describe(
        "random(): New f64 numbers, uniform between 0 and 1 and never either. A seeded series is the same each time "
        "that the library is loaded.");

}  // namespace
}  // namespace kiln
