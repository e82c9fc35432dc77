#pragma once
// A library stores each weight once, no wider than the model's file had it. What a kernel needs beyond that is derived
// from the stored weights when the first context is created. These tables say how.

#include <algorithm>
#include <bit>
#include <cstdint>

namespace kiln::runtime {

/// The columns of a product's weights, as [panel, step of the sum, vector, lane].
struct Panels {
  int64_t panels = 1, steps = 1, vectors = 1, lanes = 1;
  /// Of integers, so many steps lie side by side in each lane. It is a power of two.
  int64_t members = 1;

  [[nodiscard]] int64_t vector_count() const { return panels * vectors; }
  [[nodiscard]] int64_t size() const { return vector_count() * steps * lanes; }
  /// Of the first lane, with vectors counted across the panels.
  [[nodiscard]] int64_t offset(int64_t vector, int64_t step) const {
    return (vector / vectors * steps * vectors + vector % vectors * members) * lanes + distance_to(step);
  }
  /// From a lane's first step.
  [[nodiscard]] int64_t distance_to(int64_t step) const {
    const int64_t member = step & (members - 1);
    return (step - member) * vectors * lanes + member;
  }
  bool operator==(const Panels&) const = default;
};

/// Which of a group's `columns` a position among its panels holds. A last vector that they do not fill starts earlier.
constexpr int64_t column_in_group(int64_t position, int64_t lanes, int64_t columns) {
  const int64_t lane = position % lanes;
  return std::min(std::min(position - lane, std::max<int64_t>(columns - lanes, 0)) + lane, columns - 1);
}

/// How weights are stored. kBytes, kFloat16 and kBfloat16 stand for float32: each gives a number, to which a column's
/// shift is added and which is then multiplied by its scale. Integers are only moved, or transformed.
enum class Encoding : int64_t { kFloat32, kBytes, kFloat16, kBfloat16, kInt8, kInt16, kInt32 };

inline float decode(Encoding encoding, uint32_t code, float shift, float scale) {
  if (encoding == Encoding::kBytes) return (static_cast<float>(static_cast<int32_t>(code)) + shift) * scale;
  if (encoding == Encoding::kBfloat16) return std::bit_cast<float>(code << 16) * scale;
  const uint32_t bits = code & 0x7FFF;
  const float magnitude = bits < 0x400 ? static_cast<float>(static_cast<int32_t>(bits)) * 0x1p-24F
                                       : std::bit_cast<float>((bits << 13) + (112U << 23));
  return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) | (code & 0x8000) << 16) * scale;
}

/// Winograd's G w G^T. It takes steps in the order [y, x, channel] of a square window, and gives them as [point, phase,
/// channel], with a phase for each row and column of a stride.
struct WeightTransform {
  static constexpr int kMostPoints = 8, kMostTaps = 5, kMostLanes = 128;

  /// Along one axis. With no points there is no transform.
  int64_t points = 0, taps = 0, stride = 1;
  /// 0 for float32. Else the results are int16, and those of so many steps lie side by side in each lane.
  int64_t members = 0;
  /// Smaller results become 0.
  double least = 0;
  float matrix[kMostPoints][kMostTaps] = {};

  [[nodiscard]] int64_t result_bytes() const { return members == 0 ? sizeof(float) : sizeof(int16_t); }
  bool operator==(const WeightTransform&) const = default;
};

struct Derivation {
  /// Offsets among the stored weights: the codes, and each column's shift followed by each column's scale.
  int64_t codes = 0, factors = 0;
  /// For integers, the offset of an int32 for each step that is read: the stored step that it is, or -1 for zeros.
  int64_t step_sources = 0;
  Encoding encoding = Encoding::kFloat32;
  /// Each holds so many groups of so many columns, as `column_in_group` spreads them over a group's vectors.
  Panels stored, derived;
  int64_t groups = 1, columns = 1;
  WeightTransform transform;
  /// The offset among the derived weights.
  int64_t destination = 0;
};

/// Writes one of `derivation.derived`'s vectors, for all its steps.
void derive_vector(const Derivation& derivation, int64_t vector, const void* stored, void* derived);

}  // namespace kiln::runtime
