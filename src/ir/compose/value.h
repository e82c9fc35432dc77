#pragma once
// What a name in a model stands for. The IR has only tensors, so sequences and optionals end here.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/expr.h"

namespace kiln::compose {

/// What several tensors have in common: the items of a sequence, or the values that a loop carries in turn.
struct Outline {
  enum class Kind : uint8_t {
    kNothing,  ///< There are no tensors.
    kRanked,   ///< `axes` has the size of each axis on which all agree.
    kAnyRank,
  };
  Kind kind = Kind::kNothing;
  std::vector<std::optional<Dim>> axes;

  static Outline of(const Shape& shape) { return {Kind::kRanked, {shape.begin(), shape.end()}}; }
  /// The shape that all have, if there is one.
  [[nodiscard]] std::optional<Shape> shape() const;
  bool operator==(const Outline&) const = default;
};

Outline join(const Outline& first, const Outline& second);

/// A list of tensors where its length is known, which costs nothing at run time, and otherwise packed.
struct Sequence {
  DType dtype = DType::kF32;
  std::vector<Expr> items;
  /// Packed: the items' elements end to end, and a row of sizes for each item, filled up with -1 past its rank.
  Expr data, shapes;
  Outline packed_outline;

  [[nodiscard]] bool is_packed() const { return static_cast<bool>(data); }
  [[nodiscard]] Dim length() const { return is_packed() ? shapes.dim(0) : Dim(std::ssize(items)); }
  [[nodiscard]] Outline outline() const;
};

/// A tensor or a sequence, which may be optional; or nothing, for an input that is left out.
struct Value {
  Value() = default;
  Value(Expr value) : tensor(std::move(value)) {}  // NOLINT(google-explicit-constructor)
  Value(Sequence value)                            // NOLINT(google-explicit-constructor)
      : sequence(std::make_shared<const Sequence>(std::move(value))) {}

  Expr tensor;
  std::shared_ptr<const Sequence> sequence;
  /// For an optional, a bool of rank 0. While it is false, the tensor or sequence means nothing.
  Expr present;

  explicit operator bool() const { return tensor || sequence; }
  [[nodiscard]] DType dtype() const { return sequence ? sequence->dtype : tensor.dtype(); }
};

/// "f32[2, 3]", or "optional sequence of f32".
std::string to_string(const Value& value);

Expr bool_constant(bool value);
/// The value of a bool with one element, if it is known at compile time.
std::optional<bool> known_truth(const Expr& condition);

}  // namespace kiln::compose
