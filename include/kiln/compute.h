#pragma once
// Says what an operator computes, and nothing of how. docs/reference/dsl.md is the manual.
//
//   const Tensor a = placeholder("A", {64, 32}), b = placeholder("B", {32, 16});
//   const Value i = axis("i", 64), j = axis("j", 16), k = axis("k", 32);
//   const Tensor c = compute("C", {i, j}, sum(a(i, k) * b(k, j), {k}));
//
// Element types have NumPy's names, such as "float32". Handles are immutable and cheap to copy. A mistake throws Error.

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kiln/error.h"

namespace kiln::dsl {

/// A scalar: an element, an index, a size or a condition.
class Value {
 public:
  /// A number takes the type of what it is combined with.
  template <std::integral T>
  Value(T number) : Value(integer(static_cast<int64_t>(number))) {}  // NOLINT(google-explicit-constructor)
  Value(double number);                                              // NOLINT(google-explicit-constructor)

  [[nodiscard]] std::string dtype() const;
  /// A size or a condition on sizes, if it is known when compiling.
  [[nodiscard]] std::optional<int64_t> known() const;

  struct Node;
  explicit Value(std::shared_ptr<const Node> node) : node_(std::move(node)) {}
  [[nodiscard]] const Node& node() const { return *node_; }

 private:
  static Value integer(int64_t number);
  std::shared_ptr<const Node> node_;
};
using Values = std::vector<Value>;

/// A placeholder, a compute, or in a converter a tensor of the model.
class Tensor {
 public:
  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::string dtype() const;
  [[nodiscard]] Values shape() const;
  [[nodiscard]] int rank() const;

  /// An element. An index that can fall outside the shape is refused when the operator is built.
  [[nodiscard]] Value at(const Values& indices) const;
  template <typename... Indices>
  Value operator()(const Indices&... indices) const {
    return at({Value(indices)...});
  }

  struct Node;
  explicit Tensor(std::shared_ptr<const Node> node) : node_(std::move(node)) {}
  [[nodiscard]] const Node& node() const { return *node_; }

 private:
  std::shared_ptr<const Node> node_;
};
using Tensors = std::vector<Tensor>;

/// A size that is left open until the operator is called. Sizes of one name are equal.
Value size(const std::string& name);
/// An index that runs from 0 to `extent` - 1. Its loop has its name.
Value axis(const std::string& name, const Value& extent);
Tensor placeholder(const std::string& name, const Values& shape, const std::string& dtype = "float32");
/// The tensor that holds `element` at each point of `axes`.
Tensor compute(const std::string& name, const Values& axes, const Value& element);

Value sum(const Value& term, const Values& axes);
Value product(const Value& term, const Values& axes);
Value max_over(const Value& term, const Values& axes);
Value min_over(const Value& term, const Values& axes);
/// The int32 position along `axis` of the first greatest or least term, or of the first NaN.
Value argmax(const Value& term, const Value& axis);
Value argmin(const Value& term, const Value& axis);
/// Makes a compute a scan: its own element one step back along `axis`, or `first` at the start. It has `first`'s type.
///   compute("running", {i, t}, previous(t, 0.0) + x(i, t))
Value previous(const Value& axis, const Value& first);

Value cast(const Value& x, const std::string& dtype);
/// Any elementwise operator of the IR, such as "erf" or "pow"; or "floor_divide" or "true_divide", as in NumPy.
Value call(const std::string& function, const Values& operands);

/// The side that is not taken may read outside a tensor, if `condition` compares the indices that make it so.
inline Value where(const Value& condition, const Value& a, const Value& b) { return call("where", {condition, a, b}); }
inline Value minimum(const Value& a, const Value& b) { return call("min", {a, b}); }
inline Value maximum(const Value& a, const Value& b) { return call("max", {a, b}); }
inline Value clamp(const Value& x, const Value& low, const Value& high) { return maximum(minimum(x, high), low); }
inline Value abs(const Value& x) { return call("abs", {x}); }
inline Value exp(const Value& x) { return call("exp", {x}); }
inline Value log(const Value& x) { return call("log", {x}); }
inline Value sqrt(const Value& x) { return call("sqrt", {x}); }
inline Value tanh(const Value& x) { return call("tanh", {x}); }
inline Value floor(const Value& x) { return call("floor", {x}); }

inline Value operator-(const Value& x) { return call("neg", {x}); }
inline Value operator+(const Value& a, const Value& b) { return call("add", {a, b}); }
inline Value operator-(const Value& a, const Value& b) { return call("sub", {a, b}); }
inline Value operator*(const Value& a, const Value& b) { return call("mul", {a, b}); }
/// A quotient of integers is rounded down, and a remainder has the divisor's sign. Both are 0 if the divisor is.
Value operator/(const Value& a, const Value& b);
inline Value operator%(const Value& a, const Value& b) { return call("mod", {a, b}); }

inline Value operator!(const Value& x) { return call("not", {x}); }
inline Value operator&&(const Value& a, const Value& b) { return call("and", {a, b}); }
inline Value operator||(const Value& a, const Value& b) { return call("or", {a, b}); }
inline Value operator==(const Value& a, const Value& b) { return call("equal", {a, b}); }
inline Value operator!=(const Value& a, const Value& b) { return !(a == b); }
inline Value operator<(const Value& a, const Value& b) { return call("less", {a, b}); }
inline Value operator<=(const Value& a, const Value& b) { return call("less_equal", {a, b}); }
inline Value operator>(const Value& a, const Value& b) { return b < a; }
inline Value operator>=(const Value& a, const Value& b) { return b <= a; }

}  // namespace kiln::dsl
