#pragma once

#include <optional>

#include "topi/cpu/product.h"

namespace kiln::topi::int8 {

/// The fastest exact arithmetic that the target has for weights of i8, or of i16.
Arithmetic arithmetic_for(const Target& target, DType weights);

/// The same for a product of `rows` rows that sum `depth` neighbouring inputs, which may suit ARM's matrix instruction.
Arithmetic arithmetic_for(const Target& target, DType weights, const Dim& rows, int64_t depth);

/// The operands of an `integer_conv` or an `integer_matmul`.
///
/// Inputs that are widened to int16 lose their zero point on the way. Bytes keep it, and the result then takes away its
/// product with the sum of the weights.
class IntegerProduct final : public Product {
 public:
  /// Weights are stored at their own width, and widened as they are loaded if the instruction needs that.
  IntegerProduct(FusedCall& call, Arithmetic arithmetic) : Product(call, std::move(arithmetic)) {}

  /// Says that what is packed holds each weight so many times, of which a sum takes one.
  void expect_copies(int64_t copies) { copies_ = copies; }
  [[nodiscard]] bool widens() const { return arithmetic().input == DType::kI16; }

  /// One vector of several registers, which the epilogue narrows to bytes together.
  [[nodiscard]] Tile staged(const Tile& tile) const override {
    return {.rows = tile.rows, .lanes = tile.width(), .unrolls = tile.unrolls};
  }
  [[nodiscard]] Value converted(const Value& element) const override;
  [[nodiscard]] Value padding() const override;
  [[nodiscard]] Value padded(const Value& converted, const Value& inside) const override;
  void pack(const WeightLayout& layout) override;
  [[nodiscard]] Value result(const Value& sum, const Value& panel, const Value& position) const override;

 private:
  [[nodiscard]] Value zero_point() const { return call().operand(2)({}); }

  int64_t copies_ = 1;
  /// The sum of each column's weights, as [panel, position], if the result needs it.
  std::optional<Tensor> totals_;
};

}  // namespace kiln::topi::int8
