#include "codegen/link/weight_encoding.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace kiln {
namespace {

using runtime::Encoding;

constexpr float kHighestByte = 255;

struct Factors {
  float shift = 0, scale = 1;
};

uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }

/// The code that is nearest, or for a number out of range any code.
uint32_t code_of(Encoding encoding, float weight, Factors factors) {
  const float number = weight / factors.scale;
  if (encoding == Encoding::kBytes)
    return static_cast<uint32_t>(std::clamp(number - factors.shift + 0.5F, 0.0F, kHighestByte));
  if (encoding == Encoding::kBfloat16) return (bits_of(number) + 0x8000) >> 16;
  const float magnitude = std::abs(number);
  const uint32_t bits = magnitude < 0x1p-14F ? static_cast<uint32_t>(std::lrint(magnitude * 0x1p24F))
                                             : (bits_of(magnitude) - (112U << 23) + 0x1000) >> 13;
  return (bits & 0x7FFF) | (bits_of(number) >> 16 & 0x8000);
}

/// A column's largest weight is its scale times some code's number, so each such number suggests a scale.
std::optional<Factors> find_factors(Encoding encoding, std::span<const float> column) {
  const auto [least, most] = std::ranges::minmax(column);
  const auto exact = [&](float scale) -> std::optional<Factors> {
    if (!std::isnormal(scale)) return std::nullopt;
    const Factors factors{encoding == Encoding::kBytes ? std::round(least / scale) : 0, scale};
    const auto comes_back = [&](float weight) {
      return bits_of(decode(encoding, code_of(encoding, weight, factors), factors.shift, scale)) == bits_of(weight);
    };
    return std::isfinite(factors.shift) && std::ranges::all_of(column, comes_back) ? std::optional(factors)
                                                                                   : std::nullopt;
  };
  if (const auto unscaled = exact(1)) return unscaled;
  // A float16's are those of its highest exponent, which leaves the small weights the most room.
  const auto [first, last, step] = encoding == Encoding::kBytes     ? std::tuple(1, 255, 1)
                                   : encoding == Encoding::kFloat16 ? std::tuple(32768, 65504, 32)
                                                                    : std::tuple(128, 255, 1);
  for (int number = last; number >= first; number -= step) {
    const float scale = std::max(-least, most) / static_cast<float>(number);
    for (const float rounded : {scale, std::nextafter(scale, 0.0F), std::nextafter(scale, 2 * scale)}) {
      if (const auto factors = exact(rounded)) return factors;
    }
  }
  return std::nullopt;
}

template <typename Code>
std::optional<EncodedWeights> encode_as(Encoding encoding, std::span<const float> weights,
                                        const runtime::Panels& panels) {
  const int64_t columns = panels.vector_count() * panels.lanes, stride = panels.vectors * panels.lanes;
  std::vector<Code> codes(weights.size());
  std::vector<float> factors(2 * columns), column(panels.steps);
  for (int64_t index = 0; index < columns; ++index) {
    const int64_t first = panels.offset(index / panels.lanes, 0) + index % panels.lanes;
    for (int64_t step = 0; step < panels.steps; ++step) column[step] = weights[first + step * stride];
    const std::optional<Factors> found = find_factors(encoding, column);
    if (!found) return std::nullopt;
    factors[index] = found->shift;
    factors[columns + index] = found->scale;
    for (int64_t step = 0; step < panels.steps; ++step)
      codes[first + step * stride] = static_cast<Code>(code_of(encoding, column[step], *found));
  }
  return EncodedWeights{encoding, Expr::constant(sizeof(Code) == 1 ? DType::kU8 : DType::kU16, {panels.size()}, codes),
                        Expr::constant(DType::kF32, {2 * columns}, factors)};
}

}  // namespace

std::optional<EncodedWeights> encode_weights(std::span<const float> weights, const runtime::Panels& panels) {
  if (!std::ranges::all_of(weights, [](float weight) { return std::isfinite(weight); })) return std::nullopt;
  if (auto bytes = encode_as<uint8_t>(Encoding::kBytes, weights, panels)) return bytes;
  if (auto halves = encode_as<uint16_t>(Encoding::kFloat16, weights, panels)) return halves;
  return encode_as<uint16_t>(Encoding::kBfloat16, weights, panels);
}

}  // namespace kiln
