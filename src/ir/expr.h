#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/attrs.h"
#include "ir/type.h"

namespace kiln {

/// The immutable, row-major bytes of a constant, aligned to its element size. `owner` keeps them alive.
struct Bytes {
  std::span<const std::byte> view;
  std::shared_ptr<const void> owner;

  /// Allocates `size` bytes, which `fill` must write in full.
  static Bytes make(size_t size, const std::function<void(std::byte*)>& fill);
  static Bytes copy_of(const void* data, size_t size);
};

/// A tensor value: a constant, a function's parameter or a binding's result. Immutable, and compared by identity.
///
/// A value does not point at the binding that makes it, so no traversal or destructor recurses along a graph.
class Expr {
 public:
  Expr() = default;
  /// `tracked` holds the elements of a small integer or bool tensor, where they are known as Dims.
  static Expr variable(TensorType type, std::string name = {}, std::optional<std::vector<Dim>> tracked = {});
  /// `file_bits` is 0 for the width of the type.
  static Expr constant(TensorType type, Bytes bytes, std::string name = {}, int file_bits = 0);
  template <typename T>
  static Expr constant(DType dtype, const Ints& shape, const std::vector<T>& values) {
    return constant({dtype, to_shape(shape)}, Bytes::copy_of(values.data(), values.size() * sizeof(T)));
  }
  /// A constant of rank 0, of a type that is not storage-only.
  static Expr scalar(DType dtype, double value);

  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Expr&) const = default;
  [[nodiscard]] const void* identity() const { return node_.get(); }

  [[nodiscard]] const TensorType& type() const;
  [[nodiscard]] DType dtype() const { return type().dtype; }
  [[nodiscard]] const Shape& shape() const { return type().shape; }
  [[nodiscard]] int rank() const { return type().rank(); }
  [[nodiscard]] const Dim& dim(int64_t axis) const { return type()[axis]; }
  /// The model's name for it, if it has one.
  [[nodiscard]] const std::string& name() const;

  [[nodiscard]] bool is_constant() const;
  [[nodiscard]] const Bytes& bytes() const;
  /// The width of the elements in the model's file that a constant was computed from.
  [[nodiscard]] int file_bits() const;
  template <typename T>
  [[nodiscard]] std::span<const T> elements() const {
    return {reinterpret_cast<const T*>(bytes().view.data()), bytes().view.size() / sizeof(T)};
  }
  /// A constant's elements, converted. Its type must not be storage-only.
  [[nodiscard]] std::vector<double> to_doubles() const;
  /// The elements of an integer or bool tensor that is tracked, or a constant of at most kMaxTracked elements.
  [[nodiscard]] std::optional<std::vector<Dim>> tracked() const;
  static constexpr int64_t kMaxTracked = 64;

 private:
  struct Node;
  std::shared_ptr<const Node> node_;
};

/// A node of the user's model.
struct SourceNode {
  std::string name;
  std::string op_type;
  int opset = 0;
  bool operator==(const SourceNode&) const = default;
};

/// The nodes that a binding came from, in the model's order.
using Span = std::vector<std::shared_ptr<const SourceNode>>;
Span merge(const Span& first, const Span& second);
/// `node "/head/Reshape" (Reshape, opset 13)`, for Error::at.
std::string describe(const Span& span);

struct Op;
struct Function;
using FunctionPtr = std::shared_ptr<const Function>;

/// `results = op(args) {attrs} bodies`.
struct Binding {
  const Op* op = nullptr;
  std::vector<Expr> args;
  Attrs attrs;
  std::vector<Expr> results;
  std::vector<FunctionPtr> bodies;
  Span span;

  [[nodiscard]] bool is(std::string_view op_name) const;
  [[nodiscard]] const Expr& result() const { return results.at(0); }
};

/// A flat list of bindings in the order in which they run. It reads only its parameters, constants and its own
/// bindings' results, but may mention the symbols of the functions around it.
///
/// An axis of a parameter whose size is a bare symbol, not yet defined, defines that symbol. So does such an axis of a
/// result of an operator that `defines_symbols`.
struct Function {
  std::vector<Expr> params;
  std::vector<Binding> bindings;
  std::vector<Expr> results;
};

}  // namespace kiln

template <>
struct std::hash<kiln::Expr> {
  size_t operator()(const kiln::Expr& expr) const { return std::hash<const void*>()(expr.identity()); }
};
