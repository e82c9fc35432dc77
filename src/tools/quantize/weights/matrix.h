#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/expr.h"

namespace kiln::quantize {

/// A float32, float16 or bfloat16 constant of rank 2, seen with a row for each column of a product's result, or for
/// each entry of an embedding. A product sums along the rows.
class Matrix {
 public:
  Matrix(Expr constant, bool is_transposed) : constant_(std::move(constant)), is_transposed_(is_transposed) {}

  [[nodiscard]] int64_t rows() const { return constant_.dim(is_transposed_ ? 1 : 0).value(); }
  [[nodiscard]] int64_t depth() const { return constant_.dim(is_transposed_ ? 0 : 1).value(); }

  /// Rows are read this many at a time, so that a transposed matrix uses whole cache lines.
  static constexpr int64_t kStripRows = 32;
  [[nodiscard]] int64_t strips() const { return (rows() + kStripRows - 1) / kStripRows; }
  /// A strip's rows, each filled up with zeros to `stride` elements.
  [[nodiscard]] std::vector<float> strip(int64_t index, int64_t stride) const;

  /// Infinite if any weight is not finite.
  [[nodiscard]] float peak() const;
  /// A hash of a part, which is the same for equal matrices however they are stored.
  [[nodiscard]] size_t fingerprint() const;
  [[nodiscard]] bool equals(const Matrix& other) const;

 private:
  Expr constant_;
  bool is_transposed_;
};

}  // namespace kiln::quantize
