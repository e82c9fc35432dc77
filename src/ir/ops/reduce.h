#pragma once
// Operators that combine elements along axes.

#include "ir/builder.h"

namespace kiln {

enum class Reducer : uint8_t { kSum, kMean, kMax, kMin, kProduct };
KILN_ENUM_NAMES(Reducer, "sum", "mean", "max", "min", "product")

/// `reduce` keeps the rank: a reduced axis has size 1.
struct ReduceAttrs : dmlc::Parameter<ReduceAttrs> {
  Reducer reducer = Reducer::kSum;
  List<Dim> reduced;
  DMLC_DECLARE_PARAMETER(ReduceAttrs) {
    DMLC_DECLARE_FIELD(reducer).describe("How elements combine.");
    DMLC_DECLARE_FIELD(reduced).describe("For each axis, a condition that says whether it is reduced.");
  }
};

struct SoftmaxAttrs : dmlc::Parameter<SoftmaxAttrs> {
  int axis = 0;
  bool logarithm = false;
  bool flushes = false;
  DMLC_DECLARE_PARAMETER(SoftmaxAttrs) {
    DMLC_DECLARE_FIELD(axis).set_lower_bound(0).describe("The axis that sums to 1.");
    DMLC_DECLARE_FIELD(logarithm).set_default(false).describe("Whether to give the logarithm.");
    DMLC_DECLARE_FIELD(flushes).set_default(false).describe("Whether a denormal result may be 0.");
  }
};

/// `normalize(x)` is `(x - mean) / sqrt(variance + epsilon)` along the last axis. Scale and bias are separate calls.
struct NormalizeAttrs : dmlc::Parameter<NormalizeAttrs> {
  float epsilon = 0;
  DMLC_DECLARE_PARAMETER(NormalizeAttrs) { DMLC_DECLARE_FIELD(epsilon).describe("Added to the variance."); }
};

namespace op {

Expr reduce(Builder& b, const Expr& x, Reducer reducer, const Ints& axes);
/// The mean of `(x - mean)^2` along `axes`. `mean` has the shape of the result.
Expr variance(Builder& b, const Expr& x, const Expr& mean, const Ints& axes);

}  // namespace op
}  // namespace kiln
