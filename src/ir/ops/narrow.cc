#include "ir/ops/narrow.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/ops/checks.h"
#include "ir/ops/movement.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(NarrowAttrs);

namespace {

constexpr uint32_t kSignBit = 0x80000000, kLeastNormal = 0x00800000, kInfinity = 0x7F800000;

void check_packed(Relation& rel, const TensorType& packed, int64_t count, std::string_view role) {
  const int bits = bit_width(rel.attrs<NarrowAttrs>().coding);
  expect_dtype(packed, DType::kU8, role);
  expect_rank(packed, 2, role);
  const Dim needed = ceil_div(Dim(count) * bits, 8);
  rel.require(less_equal(needed, packed[1]),
              fmt::format("{} have rows of {{}} bytes, but {{}} of {{}} bits take {{}}", role),
              {packed[1], count, bits, needed}, "quantize the model again");
}

void check_one_for_each_block(Relation& rel, const TensorType& type, std::string_view role) {
  const auto& attrs = rel.attrs<NarrowAttrs>();
  const Dim rows = rel.tensor(1)[0];
  expect_rank(type, 2, role);
  Dim blocks = type[1];
  if (type.dtype == DType::kU8 && &type == &rel.tensor(3)) {
    check_packed(rel, type, attrs.blocks(), role);
    blocks = attrs.blocks();
  } else {
    expect_dtype(type, DType::kF32, role);
  }
  rel.require(
      both(equal(type[0], rows), equal(blocks, attrs.blocks())),
      fmt::format("{} are {{}} by {{}}, but {{}} rows of {{}} weights in blocks of {{}} need {{}} in each", role),
      {type[0], blocks, rows, attrs.depth, attrs.block, attrs.blocks()}, "quantize the model again");
}

void check_weights(Relation& rel) {
  const auto& attrs = rel.attrs<NarrowAttrs>();
  require_operands(rel, is_float(attrs.coding) ? 2 : 4);
  if (attrs.depth > Dim::kMaxExtent || attrs.block > Dim::kMaxExtent)
    throw error("rows of {} weights in blocks of {} are too long", attrs.depth, attrs.block);
  if (attrs.rounds_input && !is_integer(attrs.coding))
    throw error("only integer weights take a rounded input, and these are {}", to_string(attrs.coding));
  check_packed(rel, rel.tensor(1), attrs.depth, "the weights");
  if (is_float(attrs.coding)) return;
  check_one_for_each_block(rel, rel.tensor(2), "the scales");
  if (rel.tensor(3).rank() == 0) return expect_dtype(rel.tensor(3), DType::kF32, "a single zero point");
  check_one_for_each_block(rel, rel.tensor(3), "the zero points");
}

TensorType narrow_matmul_relation(Relation& rel) {
  check_weights(rel);
  TensorType result = rel.tensor(0);
  expect_dtype(result, DType::kF32, "the input");
  expect_rank_at_least(result, 2, "the input");
  const int64_t depth = rel.attrs<NarrowAttrs>().depth;
  rel.require(equal(result[-1], depth), "the input has rows of {} elements, but the weights are for rows of {}",
              {result[-1], depth}, "give the input's last axis that size");
  result.shape.back() = rel.tensor(1)[0];
  return result;
}

TensorType narrow_gather_relation(Relation& rel) {
  check_weights(rel);
  if (rel.tensor(0).dtype != DType::kI32) expect_dtype(rel.tensor(0), DType::kI64, "the indices");
  Shape shape = rel.tensor(0).shape;
  shape.emplace_back(rel.attrs<NarrowAttrs>().depth);
  return {DType::kF32, shape};
}

KILN_OP("narrow_matmul", narrow_matmul_relation)
    .attrs<NarrowAttrs>()
    .fusion(Fusion::kAnchor)
    .describe(
        "narrow_matmul(x, codes, scales, zeros): `matmul(x, transpose(w))`, where `w[n, k]` is `(code - zero) * "
        "scale`. "
        "codes is u8[n, bytes], packed from the low bits up, and scales is f32[n, blocks]. zeros is like either, or "
        "one "
        "f32. A float coding has no scales and zeros.");
KILN_OP("narrow_gather", narrow_gather_relation)
    .attrs<NarrowAttrs>()
    .fusion(Fusion::kAnchor)
    .describe("narrow_gather(indices, codes, scales, zeros): Rows of narrow_matmul's w, as f32.");

bool is_exactly_f16(uint32_t magnitude) {
  constexpr int kBias = 127, kLeastExponent = -24, kLeastNormalExponent = -14, kMostExponent = 15;
  const int exponent = static_cast<int>(magnitude >> 23) - kBias;
  const int lost_bits = 13 + std::clamp(kLeastNormalExponent - exponent, 0, 10);
  return magnitude == 0 ||
         (exponent >= kLeastExponent && exponent <= kMostExponent && (magnitude & ((1U << lost_bits) - 1)) == 0);
}

Expr call_with(Builder& b, std::string_view name, const Expr& first, const NarrowWeights& weights) {
  std::vector<Expr> args = weights.operands;
  args.insert(args.begin(), first);
  return b.call(name, std::move(args), weights.attrs);
}

}  // namespace

int bit_width(Coding coding) {
  constexpr int kBits[] = {2, 4, 8, 4, 4, 16, 16, 32};
  return kBits[static_cast<size_t>(coding)];
}

const std::array<float, 16>& table_of(Coding coding) {
  static constexpr std::array<float, 16> kFp4 = {0.0F,      1.0F / 192, 2.0F / 3,  1,           1.0F / 3,  0.5F,
                                                 1.0F / 6,  0.25F,      -0.0F,     -1.0F / 192, -2.0F / 3, -1,
                                                 -1.0F / 3, -0.5F,      -1.0F / 6, -0.25F};
  // Quantiles of the normal distribution, from Dettmers and others, "QLoRA" (2023), appendix E.
  static constexpr std::array<float, 16> kNf4 = {
      -1.0F,         -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F, -0.091050036F, 0.0F,
      0.0795802996F, 0.160930201F,  0.246112302F,  0.337915242F,  0.440709829F,  0.562617004F, 0.722956836F,  1.0F};
  return coding == Coding::kFp4 ? kFp4 : kNf4;
}

NarrowWeights NarrowWeights::of(const Binding& call) {
  return {{call.args.begin() + 1, call.args.end()}, call.attrs.as<NarrowAttrs>()};
}

bool NarrowWeights::is_constant() const { return std::ranges::all_of(operands, &Expr::is_constant); }

std::vector<float> NarrowWeights::zero_of_each_block() const {
  const int64_t blocks = attrs.blocks();
  std::vector<float> all(codes().dim(0).value() * blocks);
  if (zeros().dtype() == DType::kF32) {
    const std::span<const float> given = zeros().elements<float>();
    for (size_t i = 0; i < all.size(); ++i) all[i] = given[zeros().rank() == 0 ? 0 : i];
    return all;
  }
  const uint8_t* packed = zeros().elements<uint8_t>().data();
  const int64_t row_bytes = zeros().dim(1).value();
  for (int64_t i = 0; i < std::ssize(all); ++i)
    all[i] = static_cast<float>(code_at(packed + i / blocks * row_bytes, i % blocks, bit_width(attrs.coding)));
  return all;
}

Coding narrowest_coding(std::span<const float> values) {
  const auto all_are = [&](const auto& holds) {
    return std::ranges::all_of(values, [&](float value) { return holds(std::bit_cast<uint32_t>(value) & ~kSignBit); });
  };
  const auto is_exactly_bf16 = [](uint32_t magnitude) {
    return (magnitude & 0xFFFF) == 0 && (magnitude == 0 || (magnitude >= kLeastNormal && magnitude < kInfinity));
  };
  if (all_are(is_exactly_bf16)) return Coding::kBF16;
  return all_are(is_exactly_f16) ? Coding::kF16 : Coding::kF32;
}

uint16_t encode_exactly(float value, Coding coding) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (coding == Coding::kBF16) return bits >> 16;
  constexpr uint32_t kBiasDifference = (127 - 15) << 10;
  const float magnitude = std::abs(value);
  const uint32_t code =
      magnitude < 0x1p-14F ? static_cast<uint32_t>(magnitude * 0x1p24F) : ((bits & ~kSignBit) >> 13) - kBiasDifference;
  return (bits & kSignBit) >> 16 | code;
}

Expr op::narrow_matmul(Builder& b, const Expr& x, const NarrowWeights& weights) {
  if (x.rank() != 1) return call_with(b, "narrow_matmul", x, weights);
  return op::squeeze(b, call_with(b, "narrow_matmul", op::unsqueeze(b, x, 0), weights), 0);
}

Expr op::narrow_gather(Builder& b, const Expr& indices, const NarrowWeights& weights) {
  return call_with(b, "narrow_gather", indices, weights);
}

}  // namespace kiln
