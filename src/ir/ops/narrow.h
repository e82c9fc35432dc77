#pragma once
// Matrices of weights that are kept at the width that their file has, and widened only on the way to the registers.
//
// The operands `codes`, `scales` and `zeros` stand for a float32 matrix w[rows, depth]:
//
//   w[n, k] = (code[n, k] - zeros[n, k / block]) * scales[n, k / block]
//
// `codes` is u8[rows, bytes], where each row's codes lie end to end from the low bits up, and may be followed by
// padding. `scales` is f32[rows, blocks]. `zeros` is the same, or one f32 for all, or u8[rows, bytes] and packed as the
// codes are. A float coding has `codes` alone.

#include <array>
#include <span>

#include "ir/builder.h"

namespace kiln {

/// Unsigned integers; the two tables of bitsandbytes, whose zero point is 0; and floats.
enum class Coding : uint8_t { kU2, kU4, kU8, kFp4, kNf4, kF16, kBF16, kF32 };
KILN_ENUM_NAMES(Coding, "u2", "u4", "u8", "fp4", "nf4", "f16", "bf16", "f32")

int bit_width(Coding coding);
inline bool is_float(Coding coding) { return coding >= Coding::kF16; }
inline bool is_integer(Coding coding) { return coding <= Coding::kU8; }
/// What the codes of fp4 or nf4 stand for.
const std::array<float, 16>& table_of(Coding coding);

struct NarrowAttrs : dmlc::Parameter<NarrowAttrs> {
  Coding coding = Coding::kU4;
  int64_t depth = 1, block = 1;
  bool rounds_input = false, is_tied = false;
  DMLC_DECLARE_PARAMETER(NarrowAttrs) {
    DMLC_DECLARE_FIELD(coding).describe("What the bits of a weight mean.");
    DMLC_DECLARE_FIELD(depth).set_lower_bound(1).describe("The weights in a row.");
    DMLC_DECLARE_FIELD(block).set_lower_bound(1).describe("How many neighbours in a row share a scale.");
    DMLC_DECLARE_FIELD(rounds_input)
        .set_default(false)
        .describe("Whether the product first rounds each block of x to 127ths of its largest magnitude.");
    DMLC_DECLARE_FIELD(is_tied).set_default(false).describe(
        "For narrow_gather, whether a product with these attributes has the same weights, which are then stored once.");
  }

  [[nodiscard]] int64_t blocks() const { return (depth + block - 1) / block; }
};

struct NarrowWeights {
  /// The codes and, unless they are floats, the scales and zero points.
  std::vector<Expr> operands;
  NarrowAttrs attrs;

  /// Those of a `narrow_matmul` or a `narrow_gather`.
  static NarrowWeights of(const Binding& call);

  [[nodiscard]] const Expr& codes() const { return operands.at(0); }
  [[nodiscard]] const Expr& scales() const { return operands.at(1); }
  [[nodiscard]] const Expr& zeros() const { return operands.at(2); }
  [[nodiscard]] bool is_constant() const;
  /// For constants: a zero point for each row and block, however they are given.
  [[nodiscard]] std::vector<float> zero_of_each_block() const;
};

/// The code `index` of a row, for codes of up to 16 bits.
inline uint32_t code_at(const uint8_t* row, int64_t index, int bits) {
  if (bits == 16) return row[2 * index] | row[2 * index + 1] << 8;
  return row[index * bits / 8] >> (index * bits % 8) & ((1U << bits) - 1);
}

/// The first of bf16, f16 and f32 that holds each value exactly, as a number that is finite and not a float32 denormal.
Coding narrowest_coding(std::span<const float> values);
/// The bits of a value that a 16-bit coding holds exactly.
uint16_t encode_exactly(float value, Coding coding);

namespace op {

/// `matmul(x, transpose(w))`, for an x of any rank from 1.
Expr narrow_matmul(Builder& b, const Expr& x, const NarrowWeights& weights);
/// Rows of w. The indices are not checked here.
Expr narrow_gather(Builder& b, const Expr& indices, const NarrowWeights& weights);

}  // namespace op
}  // namespace kiln
