#include "ir/ops/numerical.h"

#include "ir/ops/checks.h"
#include "ir/ops/sizes.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(FourierAttrs);

namespace {

TensorType fourier_relation(Relation& rel) {
  require_operands(rel, 1);
  const TensorType& x = rel.tensor(0);
  expect_dtype(x, DType::kF64, "the signal");
  expect_rank(x, 4, "the signal");
  rel.require(equal(x[3], 2), "a complex number has 2 parts, not {}", {x[3]});
  return x;
}

TensorType determinant_relation(Relation& rel) {
  require_operands(rel, 1);
  const TensorType& x = rel.tensor(0);
  expect_dtype(x, DType::kF64, "the input");
  expect_rank_at_least(x, 2, "the input");
  rel.require(equal(x[-2], x[-1]), "a matrix of {} rows and {} columns has no determinant", {x[-2], x[-1]},
              "give square matrices on the last two axes");
  return {x.dtype, axes_between(x.shape, 0, x.rank() - 2)};
}

KILN_OP("fourier", fourier_relation)
    .attrs<FourierAttrs>()
    .runtime([](const Binding& call) {
      return RuntimeCall{"fourier", {call.attrs.as<FourierAttrs>().inverse ? 1 : 0}};
    })
    .describe(
        "fourier(x): The unscaled discrete Fourier transform along axis 1 of complex numbers, f64[outer, n, inner, "
        "2].");
KILN_OP("determinant", determinant_relation)
    .runtime([](const Binding&) { return RuntimeCall{"determinant"}; })
    .describe("determinant(x): The determinant of each matrix of f64[batch..., n, n].");

}  // namespace
}  // namespace kiln
