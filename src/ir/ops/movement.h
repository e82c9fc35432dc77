#pragma once
// Operators that move elements without computing on them. They take every type.

#include "ir/builder.h"

namespace kiln {

/// For `reshape`, and for `expand`, whose operand has the same rank and on each axis size 1 or the result's.
struct ShapeAttrs : dmlc::Parameter<ShapeAttrs> {
  List<Dim> shape;
  DMLC_DECLARE_PARAMETER(ShapeAttrs) { DMLC_DECLARE_FIELD(shape).describe("The result's shape."); }
};

struct TransposeAttrs : dmlc::Parameter<TransposeAttrs> {
  List<int64_t> perm;
  DMLC_DECLARE_PARAMETER(TransposeAttrs) { DMLC_DECLARE_FIELD(perm).describe("The operand's axis for each axis."); }
};

/// `result[i] = x[starts + i * steps]`, with one entry for every axis. The bounds are already clamped.
struct SliceAttrs : dmlc::Parameter<SliceAttrs> {
  List<Dim> starts, steps, sizes;
  DMLC_DECLARE_PARAMETER(SliceAttrs) {
    DMLC_DECLARE_FIELD(starts).describe("The first index taken.");
    DMLC_DECLARE_FIELD(steps).describe("The distance between indices, which may be negative.");
    DMLC_DECLARE_FIELD(sizes).describe("How many indices are taken.");
  }
};

/// For `concat`, and for `gather(x, indices)`.
struct AxisAttrs : dmlc::Parameter<AxisAttrs> {
  int axis = 0;
  DMLC_DECLARE_PARAMETER(AxisAttrs) { DMLC_DECLARE_FIELD(axis).set_lower_bound(0).describe("The axis worked along."); }
};

enum class PadMode : uint8_t { kConstant, kReflect, kEdge, kWrap };
KILN_ENUM_NAMES(PadMode, "constant", "reflect", "edge", "wrap")

/// `pad(x, value)`, where value has rank 0.
struct PadAttrs : dmlc::Parameter<PadAttrs> {
  List<Dim> before, after;
  PadMode mode = PadMode::kConstant;
  DMLC_DECLARE_PARAMETER(PadAttrs) {
    DMLC_DECLARE_FIELD(before).describe("Elements added at the start of each axis; negative ones crop.");
    DMLC_DECLARE_FIELD(after).describe("Elements added at the end of each axis.");
    DMLC_DECLARE_FIELD(mode).set_default(PadMode::kConstant).describe("What the added elements hold.");
  }
};

// Each of these gives `x` itself where it would change nothing.
namespace op {

Expr reshape(Builder& b, const Expr& x, Shape shape);
Expr unsqueeze(Builder& b, const Expr& x, int axis);
Expr squeeze(Builder& b, const Expr& x, int axis);
Expr transpose(Builder& b, const Expr& x, Ints perm);
/// Adds leading axes if `shape` has more.
Expr expand(Builder& b, const Expr& x, Shape shape);
Expr slice(Builder& b, const Expr& x, Shape starts, Shape steps, Shape sizes);
Expr slice_axis(Builder& b, const Expr& x, int axis, const Dim& start, const Dim& size, const Dim& step = 1);
Expr concat(Builder& b, std::vector<Expr> parts, int axis);
Expr pad(Builder& b, const Expr& x, Shape before, Shape after, const Expr& value, PadMode mode = PadMode::kConstant);
/// As ONNX's Gather: negative indices count from the end, and one out of range is an error.
Expr gather(Builder& b, const Expr& x, const Expr& indices, int axis);
/// 0, 1, ... count - 1, as i64.
Expr iota(Builder& b, const Dim& count);
/// A tensor of zeros.
Expr zeros(Builder& b, const TensorType& type);

}  // namespace op
}  // namespace kiln
