#include "passes/narrow/encode.h"

#include <algorithm>

#include "ir/elements.h"

namespace kiln {
namespace {

/// Calls `visit(n, k)` for each element of a matrix, in tiles that suit a transposed source too.
template <typename Visit>
void for_each_in_tiles(int64_t rows, int64_t depth, const Visit& visit) {
  constexpr int64_t kTile = 32;
  for (int64_t top = 0; top < rows; top += kTile) {
    for (int64_t left = 0; left < depth; left += kTile) {
      for (int64_t n = top; n < std::min(top + kTile, rows); ++n) {
        for (int64_t k = left; k < std::min(left + kTile, depth); ++k) visit(n, k);
      }
    }
  }
}

/// The operand's elements as rows of bytes, converted by `encode`.
template <typename Source, typename Encode>
Expr encoded_rows(const Expr& matrix, int depth_axis, const Encode& encode) {
  using Code = decltype(encode(Source{}));
  const int64_t rows = matrix.dim(1 - depth_axis).value(), depth = matrix.dim(depth_axis).value();
  const TensorType type{DType::kU8, {rows, depth * static_cast<int64_t>(sizeof(Code))}};
  if (std::is_same_v<Source, Code> && depth_axis == 1) return Expr::constant(type, matrix.bytes(), matrix.name());
  const Source* source = matrix.elements<Source>().data();
  const int64_t row_stride = depth_axis == 1 ? depth : 1, depth_stride = depth_axis == 1 ? 1 : rows;
  const auto fill = [&](std::byte* bytes) {
    auto* codes = reinterpret_cast<Code*>(bytes);
    for_each_in_tiles(rows, depth, [&](int64_t n, int64_t k) {
      codes[n * depth + k] = encode(source[n * row_stride + k * depth_stride]);
    });
  };
  return Expr::constant(type, Bytes::make(rows * depth * sizeof(Code), fill), matrix.name());
}

/// An operand of `dequantize` along the three axes of blocked weights. A stride is 0 where it broadcasts.
struct Strides {
  int64_t row = 0, block = 0, within = 0;

  Strides(const Expr& operand, int depth_axis) {
    if (operand.rank() == 0) return;
    Ints strides = to_ints(dense_strides(operand.shape()));
    for (int axis = 0; axis < operand.rank(); ++axis) strides[axis] *= operand.dim(axis).is(1) ? 0 : 1;
    if (operand.rank() == 2) strides.insert(strides.begin() + depth_axis, 0);
    row = strides[depth_axis == 0 ? 2 : 0];
    block = strides[depth_axis];
    within = strides[depth_axis + 1];
  }
};

template <typename Byte>
NarrowWeights encode_bytes(const std::vector<Expr>& operands, int depth_axis, NarrowAttrs attrs) {
  const std::span<const Byte> values = operands[0].elements<Byte>(), zeros = operands[2].elements<Byte>();
  const auto [least, most] = std::ranges::minmax(values);
  const int lowest = std::min(least, std::ranges::min(zeros)), span = std::max(most, std::ranges::max(zeros)) - lowest;
  attrs.coding = span < 4 ? Coding::kU2 : span < 16 ? Coding::kU4 : Coding::kU8;

  const int64_t bits = bit_width(attrs.coding), rows = operands[0].dim(depth_axis == 0 ? -1 : 0).value();
  const int64_t row_bytes = (attrs.depth * bits + 7) / 8;
  const Strides strides(operands[0], depth_axis);
  Ints offsets(attrs.depth);
  for (int64_t k = 0; k < attrs.depth; ++k)
    offsets[k] = k / attrs.block * strides.block + k % attrs.block * strides.within;
  std::vector<uint8_t> codes(rows * row_bytes);
  for_each_in_tiles(rows, attrs.depth, [&](int64_t n, int64_t k) {
    codes[n * row_bytes + k * bits / 8] |= (values[n * strides.row + offsets[k]] - lowest) << (k * bits % 8);
  });

  const auto for_each_block = [&](const Expr& operand, const auto& read) {
    const Strides own(operand, depth_axis);
    std::vector<float> all;
    for (int64_t n = 0; n < rows; ++n) {
      for (int64_t block = 0; block < attrs.blocks(); ++block) all.push_back(read(n * own.row + block * own.block));
    }
    return Expr::constant(DType::kF32, {rows, attrs.blocks()}, all);
  };
  const std::span<const float> scales = operands[1].elements<float>();
  return {{Expr::constant(DType::kU8, {rows, row_bytes}, codes),
           for_each_block(operands[1], [&](int64_t at) { return scales[at]; }),
           for_each_block(operands[2], [&](int64_t at) { return static_cast<float>(zeros[at] - lowest); })},
          attrs};
}

}  // namespace

bool is_large_matrix(const Expr& value) {
  constexpr int64_t kLeast = 1 << 14, kMost = Dim::kMaxExtent / 2;
  return value.rank() == 2 && is_static(value.shape()) && element_count(value) >= kLeast &&
         element_count(value) < kMost;
}

std::optional<NarrowWeights> encode_floats(const Expr& matrix, int depth_axis) {
  NarrowAttrs attrs;
  attrs.depth = attrs.block = matrix.dim(depth_axis).value();
  const auto unchanged = [](auto value) { return value; };
  if (matrix.dtype() != DType::kF32) {
    attrs.coding = matrix.dtype() == DType::kF16 ? Coding::kF16 : Coding::kBF16;
    const uint16_t exponent = attrs.coding == Coding::kF16 ? 0x7C00 : 0x7F80;
    if (std::ranges::any_of(matrix.elements<uint16_t>(), [&](uint16_t bits) { return (bits & exponent) == exponent; }))
      return std::nullopt;
    return NarrowWeights{{encoded_rows<uint16_t>(matrix, depth_axis, unchanged)}, attrs};
  }
  attrs.coding = narrowest_coding(matrix.elements<float>());
  if (attrs.coding != Coding::kF32) {
    const auto encode = [&](float value) { return encode_exactly(value, attrs.coding); };
    return NarrowWeights{{encoded_rows<float>(matrix, depth_axis, encode)}, attrs};
  }
  if (element_count(matrix) > Dim::kMaxExtent / 5) return std::nullopt;
  return NarrowWeights{{encoded_rows<float>(matrix, depth_axis, unchanged)}, attrs};
}

std::optional<NarrowWeights> encode_integers(const std::vector<Expr>& operands, int depth_axis, int64_t depth) {
  const Expr& values = operands[0];
  if (Strides(operands[1], depth_axis).within != 0 || Strides(operands[2], depth_axis).within != 0) return std::nullopt;
  NarrowAttrs attrs;
  attrs.depth = depth;
  attrs.block = values.dim(depth_axis + values.rank() - 2).value();
  return (values.dtype() == DType::kU8 ? encode_bytes<uint8_t> : encode_bytes<int8_t>)(operands, depth_axis, attrs);
}

}  // namespace kiln
