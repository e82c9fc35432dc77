#pragma once

#include <string_view>
#include <utility>

#include "ir/ops/elementwise.h"

namespace kiln::compose {

/// A value with its builder, so that a converter can write an elementwise formula as one: `x * (x / 6 + 0.5)`.
/// A number takes the element type of the tensor that it meets.
class Elementwise {
 public:
  Elementwise(Builder& builder, Expr value) : builder_(&builder), value_(std::move(value)) {}
  operator const Expr&() const { return value_; }  // NOLINT(google-explicit-constructor)
  const Expr* operator->() const { return &value_; }

  /// A tensor or a number.
  struct Operand {
    Operand(const Elementwise& x) : tensor(x.value_) {}  // NOLINT(google-explicit-constructor)
    Operand(Expr value) : tensor(std::move(value)) {}    // NOLINT(google-explicit-constructor)
    Operand(double value) : number(value) {}             // NOLINT(google-explicit-constructor)
    [[nodiscard]] Expr as(DType dtype) const;

    Expr tensor;
    double number = 0;
  };

  [[nodiscard]] Elementwise apply(std::string_view name) const { return call(name, {value_}); }
  [[nodiscard]] Elementwise apply(std::string_view name, const Operand& y) const {
    return call(name, {value_, like(y)});
  }
  [[nodiscard]] Elementwise cast(DType to) const { return {*builder_, op::cast(*builder_, value_, to)}; }
  [[nodiscard]] Elementwise number(double value) const { return {*builder_, like(value)}; }
  [[nodiscard]] Elementwise clamp(const Operand& low, const Operand& high) const {
    return apply("max", low).apply("min", high);
  }
  /// This value where `condition` holds, and `otherwise` elsewhere.
  [[nodiscard]] Elementwise when(const Elementwise& condition, const Operand& otherwise) const {
    return call("where", {condition, value_, like(otherwise)});
  }

  Elementwise operator+(const Operand& y) const { return apply("add", y); }
  Elementwise operator-(const Operand& y) const { return apply("sub", y); }
  Elementwise operator*(const Operand& y) const { return apply("mul", y); }
  Elementwise operator/(const Operand& y) const { return apply("div", y); }
  Elementwise operator<(const Operand& y) const { return apply("less", y); }
  Elementwise operator>(const Operand& y) const { return call("less", {like(y), value_}); }

 private:
  [[nodiscard]] Expr like(const Operand& y) const { return y.as(value_.dtype()); }
  [[nodiscard]] Elementwise call(std::string_view name, std::vector<Expr> args) const {
    return {*builder_, op::elementwise(*builder_, name, std::move(args))};
  }

  Builder* builder_;
  Expr value_;
};

inline Expr Elementwise::Operand::as(DType dtype) const {
  if (tensor) return tensor;
  if (is_storage_only(dtype)) throw error("cannot compute with elements of type {}", dtype).help("cast them first");
  return Expr::scalar(dtype, number);
}

}  // namespace kiln::compose
