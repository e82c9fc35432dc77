#include "tools/quantize/weights/blocks.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <limits>

#include "support/parallel.h"

namespace kiln::quantize {
namespace {

constexpr int kTrials = 16;
/// A number for each scale that is tried. Loops over these become vector code.
using Trials = std::array<float, kTrials>;
using Block = std::span<const float, kBlockSize>;

/// The codes, less their zero point, run from -half to half - 1.
struct Grid {
  Grid(int bits, DType scale_type) : half(static_cast<float>(1 << (bits - 1))), scale_type(scale_type) {
    // With 16 levels, it often pays to clamp the peak a little. With 256, only the luck of the rounding differs.
    for (int i = 0; i < kTrials; ++i)
      peak_levels[i] = bits == 4 ? 7 + static_cast<float>(i - 2) / 6 : half - static_cast<float>(i) / 2;
  }

  [[nodiscard]] float nearest(float level) const {
    constexpr float kDropsFraction = 3 << 22;
    return (std::min(std::max(level, -half), half - 1) + kDropsFraction) - kDropsFraction;
  }

  /// The least scale of at least `magnitude` that the type holds, and whose inverse is finite.
  [[nodiscard]] float scale_from(float magnitude) const {
    constexpr float kLeastFloat16 = 0x1p-24F, kLeastNormalFloat16 = 0x1p-14F;
    magnitude = std::max(magnitude, std::numeric_limits<float>::min());
    if (scale_type == DType::kF16 && magnitude < kLeastNormalFloat16)
      return std::ceil(magnitude / kLeastFloat16) * kLeastFloat16;
    const uint32_t dropped = scale_type == DType::kF16 ? 0x1FFF : 0xFFFF;
    return std::bit_cast<float>((std::bit_cast<uint32_t>(magnitude) + dropped) & ~dropped);
  }

  float half;
  DType scale_type;
  /// How many steps from zero each trial puts a block's largest weight.
  Trials peak_levels{};
};

/// Its sign sends the largest weight to the negative side, which has a level more.
float choose_scale(Block block, const Grid& grid) {
  const auto [least, most] = std::ranges::minmax(block);
  const float peak = std::max(-least, most);
  if (peak == 0) return 0;
  const float sign = peak == most ? -1 : 1;
  Trials scales, inverses, errors{};
  for (int i = 0; i < kTrials; ++i) scales[i] = sign * grid.scale_from(peak / grid.peak_levels[i]);
  for (int i = 0; i < kTrials; ++i) inverses[i] = 1 / scales[i];
  for (const float weight : block) {
#pragma clang loop vectorize(enable) unroll(disable)
    for (int i = 0; i < kTrials; ++i) {
      const float level = weight * inverses[i], miss = level - grid.nearest(level);
      errors[i] += miss * miss;
    }
  }
  // In units of the first scale, so that no square overflows.
  for (int i = 0; i < kTrials; ++i) errors[i] *= scales[i] * inverses[0] * (scales[i] * inverses[0]);
  return scales[std::ranges::min_element(errors) - errors.begin()];
}

struct Squares {
  double change = 0, weights = 0;
};

void write_codes(Block block, float scale, const Grid& grid, int bits, char* codes, Squares& squares) {
  const float inverse = scale == 0 ? 0 : 1 / scale;
  std::array<uint8_t, kBlockSize> levels{};
  float change = 0, weights = 0;
  for (int i = 0; i < kBlockSize; ++i) {
    const float exact = block[i] * inverse, level = grid.nearest(exact);
    levels[i] = static_cast<uint8_t>(level + grid.half);
    change += (exact - level) * (exact - level);
    weights += exact * exact;
  }
  squares.change += double{scale} * scale * change;
  squares.weights += double{scale} * scale * weights;
  if (bits == 8) {
    std::ranges::copy(levels, codes);
    return;
  }
  for (size_t i = 0; i < kBlockSize / 2; ++i) codes[i] = static_cast<char>(levels[2 * i] | levels[2 * i + 1] << 4);
}

}  // namespace

float largest_weight(DType dtype) {
  constexpr float kLargestFloat16 = 65504;
  return 0.75F * (dtype == DType::kF16 ? kLargestFloat16 : std::numeric_limits<float>::max());
}

Blocks round_to_blocks(const Matrix& matrix, int bits, DType scale_type, int threads) {
  const Grid grid(bits, scale_type);
  const int64_t row_blocks = count_blocks(matrix.depth()), block_bytes = kBlockSize * bits / 8;
  Blocks blocks;
  blocks.scales.resize(matrix.rows() * row_blocks);
  blocks.codes.resize(blocks.scales.size() * block_bytes);
  std::vector<Squares> squares(matrix.strips());

  const auto round_strip = [&](int64_t strip) {
    const std::vector<float> values = matrix.strip(strip, row_blocks * kBlockSize);
    Squares sum;
    int64_t index = strip * Matrix::kStripRows * row_blocks;
    for (size_t first = 0; first < values.size(); first += kBlockSize, ++index) {
      const Block block(&values[first], kBlockSize);
      blocks.scales[index] = choose_scale(block, grid);
      write_codes(block, blocks.scales[index], grid, bits, &blocks.codes[index * block_bytes], sum);
    }
    squares[strip] = sum;
  };
  std::atomic<int64_t> next = 0;
  const auto work = [&](size_t /*worker*/) {
    for (int64_t strip = next++; strip < std::ssize(squares); strip = next++) round_strip(strip);
  };
  run_in_parallel(threads > 0 ? threads : squares.size(), work, [](size_t /*done*/) {});

  Squares total;
  for (const Squares& part : squares) total = {total.change + part.change, total.weights + part.weights};
  blocks.error = total.weights > 0 ? 100 * std::sqrt(total.change / total.weights) : 0;
  return blocks;
}

std::string scale_bytes(const Blocks& blocks, DType dtype) {
  if (dtype == DType::kF32)
    return {reinterpret_cast<const char*>(blocks.scales.data()), blocks.scales.size() * sizeof(float)};
  std::vector<uint16_t> narrow;
  narrow.reserve(blocks.scales.size());
  for (const float scale : blocks.scales) {
    narrow.push_back(dtype == DType::kF16 ? std::bit_cast<uint16_t>(static_cast<_Float16>(scale))
                                          : static_cast<uint16_t>(std::bit_cast<uint32_t>(scale) >> 16));
  }
  return {reinterpret_cast<const char*>(narrow.data()), narrow.size() * sizeof(uint16_t)};
}

}  // namespace kiln::quantize
