#pragma once
// Operators whose indices are data, as in ONNX. A negative index counts from the end. Kernels clamp indices, and the
// functions below put a `check_indices` before them, which makes one out of range an error.

#include "ir/builder.h"

namespace kiln {

enum class Combiner : uint8_t { kReplace, kAdd, kMul, kMax, kMin };
KILN_ENUM_NAMES(Combiner, "replace", "add", "mul", "max", "min")

struct ScatterAttrs : dmlc::Parameter<ScatterAttrs> {
  int axis = 0;
  Combiner combiner = Combiner::kReplace;
  DMLC_DECLARE_PARAMETER(ScatterAttrs) {
    DMLC_DECLARE_FIELD(axis).set_default(0).set_lower_bound(0).describe("The axis that the indices address.");
    DMLC_DECLARE_FIELD(combiner).set_default(Combiner::kReplace).describe("What an update does to the element there.");
  }
};

/// In row-major order, the indices address axes `first_axis`, `first_axis + 1` and so on, in rotation.
struct CheckIndicesAttrs : dmlc::Parameter<CheckIndicesAttrs> {
  List<Dim> sizes;
  int first_axis = 0;
  DMLC_DECLARE_PARAMETER(CheckIndicesAttrs) {
    DMLC_DECLARE_FIELD(sizes).describe("The size of each axis addressed.");
    DMLC_DECLARE_FIELD(first_axis).set_default(0).describe("The first axis addressed, for the message.");
  }
};

namespace op {

/// Requires each index to be in [-size, size): now if it is known, and otherwise at run time.
void check_indices(Builder& b, const Expr& indices, const Shape& sizes, int first_axis);

Expr gather_elements(Builder& b, const Expr& x, const Expr& indices, int axis);
Expr gather_nd(Builder& b, const Expr& x, const Expr& indices, int batch_axes);
Expr scatter_elements(Builder& b, const Expr& x, const Expr& indices, const Expr& updates, int axis, Combiner combiner);
Expr scatter_nd(Builder& b, const Expr& x, const Expr& indices, const Expr& updates, Combiner combiner);

}  // namespace op
}  // namespace kiln
