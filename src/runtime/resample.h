#pragma once
// Resizes RGB pictures to the levels that Pillow's `resize` gives: each row is narrowed and rounded to bytes, and then
// the rows are blended. It allocates nothing, so the host and a library's built-in preprocessing share it.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

namespace kiln::runtime {

enum class Filter : uint8_t { kNearest, kBilinear, kBicubic };

inline constexpr int kRgb = 3;

/// The weights of the source pixels from `first` on, for one resized pixel.
struct Window {
  /// In fixed point with as many bits as Pillow's, so that ties round the same way.
  static constexpr int kFractionBits = 22;
  static constexpr int32_t kOne = 1 << kFractionBits;

  int64_t first;
  std::span<const int32_t> weights;

  static uint8_t to_level(int32_t sum) {
    return static_cast<uint8_t>(std::clamp((sum + kOne / 2) >> kFractionBits, 0, 255));
  }
};

/// Along one axis, the windows of those resized pixels that land on the canvas. Nothing cropped off is computed.
class Windows {
 public:
  /// The resized picture starts at `offset` of the canvas.
  Windows(int64_t source, int64_t resized, int64_t offset, int64_t canvas, Filter filter)
      : source_(source),
        first_(std::max<int64_t>(-offset, 0)),
        count_(std::min(resized, canvas - offset) - first_),
        filter_(source == resized ? Filter::kNearest : filter),
        step_(static_cast<double>(source) / static_cast<double>(resized)),
        widening_(std::max(step_, 1.0)),
        reach_(filter_ == Filter::kNearest ? 0 : (filter_ == Filter::kBicubic ? 2 : 1) * widening_),
        entry_size_(kHeaderSize + std::min(static_cast<int64_t>(2 * reach_) + 2, source)) {}

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] int64_t table_size() const { return count_ * entry_size_; }

  /// Computes the windows in `table`, which has table_size() elements and must outlive them.
  void fill(int32_t* table) {
    table_ = table;
    if (filter_ == Filter::kNearest) return fill_nearest();
    for (int64_t i = 0; i < count_; ++i) fill_entry((static_cast<double>(first_ + i) + 0.5) * step_, entry(i));
  }

  Window operator[](int64_t index) const {
    const int32_t* numbers = entry(index);
    return {numbers[0], {numbers + kHeaderSize, static_cast<size_t>(numbers[1])}};
  }

  /// The source pixels that the windows cover.
  [[nodiscard]] int64_t first_read() const { return entry(0)[0]; }
  [[nodiscard]] int64_t read_count() const { return entry(count_ - 1)[0] + entry(count_ - 1)[1] - first_read(); }

 private:
  /// An entry holds the first source pixel, the number of weights, and the weights.
  static constexpr int64_t kHeaderSize = 2;

  [[nodiscard]] int32_t* entry(int64_t index) const { return table_ + index * entry_size_; }

  /// A triangle, or Keys' cubic with a = -1/2.
  [[nodiscard]] double weight(int64_t at, double center) const {
    const double distance = std::abs(static_cast<double>(at) + 0.5 - center) / widening_;
    if (filter_ == Filter::kBilinear) return std::max(0.0, 1 - distance);
    if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
    return distance < 2 ? ((-0.5 * distance + 2.5) * distance - 4) * distance + 2 : 0;
  }

  void fill_entry(double center, int32_t* numbers) const {
    const int64_t first = std::max<int64_t>(std::llround(center - reach_), 0);
    const int64_t end = std::min<int64_t>(std::llround(center + reach_), source_);
    *numbers++ = static_cast<int32_t>(first);
    *numbers++ = static_cast<int32_t>(end - first);
    double total = 0;
    for (int64_t at = first; at < end; ++at) total += weight(at, center);
    for (int64_t at = first; at < end; ++at)
      *numbers++ = static_cast<int32_t>(std::lround(weight(at, center) / total * Window::kOne));
  }

  void fill_nearest() const {
    // A running sum, as in Pillow: its rounding picks the pixel when a centre falls on an edge.
    double center = step_ / 2;
    for (int64_t i = -first_; i < count_; ++i, center += step_) {
      if (i < 0) continue;
      entry(i)[0] = static_cast<int32_t>(std::min(static_cast<int64_t>(center), source_ - 1));
      entry(i)[1] = 1;
      entry(i)[2] = Window::kOne;
    }
  }

  int64_t source_, first_, count_;
  Filter filter_;
  double step_, widening_, reach_;
  int64_t entry_size_;
  int32_t* table_ = nullptr;
};

/// Writes a pixel for each of the windows.
inline void narrow_row(const Windows& columns, const uint8_t* __restrict row, uint8_t* __restrict target) {
  for (int64_t x = 0; x < columns.count(); ++x) {
    const Window window = columns[x];
    const uint8_t* pixel = row + window.first * kRgb;
    int32_t sums[kRgb] = {};
    for (const int32_t weight : window.weights) {
      for (int32_t& sum : sums) sum += weight * *pixel++;
    }
    for (const int32_t sum : sums) *target++ = Window::to_level(sum);
  }
}

/// Writes row `y` of the result. `narrowed` holds the rows that `rows` covers, each of `size` levels.
inline void blend_rows(const Windows& rows, int64_t y, const uint8_t* narrowed, int64_t size, uint8_t* target) {
  constexpr int64_t kChunk = 256;
  const Window window = rows[y];
  for (int64_t start = 0; start < size; start += kChunk) {
    const int64_t count = std::min(kChunk, size - start);
    const uint8_t* source = narrowed + (window.first - rows.first_read()) * size + start;
    int32_t sums[kChunk] = {};
    for (int64_t tap = 0; const int32_t weight : window.weights) {
      for (int64_t i = 0; i < count; ++i) sums[i] += weight * source[tap * size + i];
      ++tap;
    }
    for (int64_t i = 0; i < count; ++i) target[start + i] = Window::to_level(sums[i]);
  }
}

inline uint8_t grey_level(const uint8_t* rgb) {
  return static_cast<uint8_t>((299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000);
}

}  // namespace kiln::runtime
