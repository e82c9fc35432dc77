#pragma once

#include <string_view>
#include <utility>

#include "ir/ops/elementwise.h"

namespace kiln::onnx_frontend {

/// A value with its builder, so that a converter can write an elementwise formula as one: `x * (x / 6 + 0.5)`.
/// A number takes the element type of the term that it meets.
class Term {
 public:
  Term(Builder& builder, Expr value) : builder_(&builder), value_(std::move(value)) {}
  operator const Expr&() const { return value_; }  // NOLINT(google-explicit-constructor)
  const Expr* operator->() const { return &value_; }

  /// A tensor or a number.
  struct Operand {
    Operand(const Term& term) : tensor(term.value_) {}  // NOLINT(google-explicit-constructor)
    Operand(Expr value) : tensor(std::move(value)) {}   // NOLINT(google-explicit-constructor)
    Operand(double value) : number(value) {}            // NOLINT(google-explicit-constructor)
    [[nodiscard]] Expr as(DType dtype) const;

    Expr tensor;
    double number = 0;
  };

  [[nodiscard]] Term apply(std::string_view name) const { return call(name, {value_}); }
  [[nodiscard]] Term apply(std::string_view name, const Operand& y) const { return call(name, {value_, like(y)}); }
  [[nodiscard]] Term cast(DType to) const { return {*builder_, op::cast(*builder_, value_, to)}; }
  [[nodiscard]] Term number(double value) const { return {*builder_, like(value)}; }
  [[nodiscard]] Term clamp(const Operand& low, const Operand& high) const {
    return apply("max", low).apply("min", high);
  }
  /// This term where `condition` holds, and `otherwise` elsewhere.
  [[nodiscard]] Term when(const Term& condition, const Operand& otherwise) const {
    return call("where", {condition, value_, like(otherwise)});
  }

  Term operator+(const Operand& y) const { return apply("add", y); }
  Term operator-(const Operand& y) const { return apply("sub", y); }
  Term operator*(const Operand& y) const { return apply("mul", y); }
  Term operator/(const Operand& y) const { return apply("div", y); }
  Term operator<(const Operand& y) const { return apply("less", y); }
  Term operator>(const Operand& y) const { return call("less", {like(y), value_}); }

 private:
  [[nodiscard]] Expr like(const Operand& y) const { return y.as(value_.dtype()); }
  [[nodiscard]] Term call(std::string_view name, std::vector<Expr> args) const {
    return {*builder_, op::elementwise(*builder_, name, std::move(args))};
  }

  Builder* builder_;
  Expr value_;
};

inline Expr Term::Operand::as(DType dtype) const {
  if (tensor) return tensor;
  if (is_storage_only(dtype)) throw error("cannot compute with elements of type {}", dtype).help("cast them first");
  return Expr::scalar(dtype, number);
}

}  // namespace kiln::onnx_frontend
