#pragma once
// Elementwise operators. Each operand has rank 0 or the result's rank, and each of its axes has size 1 or the result's.

#include "ir/builder.h"

namespace kiln {

enum class ExponentRounding : uint8_t { kUp, kDown, kNearest };
KILN_ENUM_NAMES(ExponentRounding, "up", "down", "nearest")

/// For `cast` and `bitcast`.
struct CastAttrs : dmlc::Parameter<CastAttrs> {
  DType to = DType::kF32;
  bool saturate = true;
  ExponentRounding rounding = ExponentRounding::kUp;
  DMLC_DECLARE_PARAMETER(CastAttrs) {
    DMLC_DECLARE_FIELD(to).describe("The result's type.");
    DMLC_DECLARE_FIELD(saturate).set_default(true).describe("Whether a float8 result clamps instead of overflowing.");
    DMLC_DECLARE_FIELD(rounding).set_default(ExponentRounding::kUp).describe("How an e8m0 result is rounded.");
  }
};

namespace op {

/// The shape that numpy's rules give, with a guard where it depends on sizes at run time.
Shape broadcast_shapes(Builder& b, const Shape& first, const Shape& second);
/// Calls an elementwise operator with numpy's broadcasting, adding the reshapes and expands that it takes.
Expr elementwise(Builder& b, std::string_view name, std::vector<Expr> args, Attrs attrs = {});
/// Gives `x` itself if it has that type.
Expr cast(Builder& b, const Expr& x, DType to);

inline Expr add(Builder& b, const Expr& x, const Expr& y) { return elementwise(b, "add", {x, y}); }
inline Expr sub(Builder& b, const Expr& x, const Expr& y) { return elementwise(b, "sub", {x, y}); }
inline Expr mul(Builder& b, const Expr& x, const Expr& y) { return elementwise(b, "mul", {x, y}); }
inline Expr div(Builder& b, const Expr& x, const Expr& y) { return elementwise(b, "div", {x, y}); }
inline Expr where(Builder& b, const Expr& condition, const Expr& x, const Expr& y) {
  return elementwise(b, "where", {condition, x, y});
}

}  // namespace op
}  // namespace kiln
