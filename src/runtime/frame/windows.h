#pragma once
// Along one axis, the source pixels that each resized pixel is made of, with the weights of Pillow or of OpenCV.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "runtime/frame/framing.h"

namespace kiln::runtime {

enum class Filter : uint8_t {
  // Pillow's. The last two widen their window when they shrink.
  kNearest,
  kBilinear,
  kBicubic,
  kOpenCvNearest,
  kOpenCvBilinear,
  kOpenCvBicubic,
  kOpenCvArea,
  /// What OpenCV does for kOpenCvArea, along both axes, if either grows.
  kOpenCvGrowingArea,
};

inline Filter filter_for(Filter filter, const Framing& framing) {
  const bool grows = framing.resized.height > framing.original.height || framing.resized.width > framing.original.width;
  return filter == Filter::kOpenCvArea && grows ? Filter::kOpenCvGrowingArea : filter;
}

/// Whether it is one of OpenCV's that read 2 or 4 pixels at any scale.
inline bool has_fixed_window(Filter filter) {
  return filter == Filter::kOpenCvBilinear || filter == Filter::kOpenCvBicubic || filter == Filter::kOpenCvGrowingArea;
}

/// Weights are in fixed point with as many bits as the library's own, so that ties round the same way.
inline int fraction_bits(Filter filter) { return has_fixed_window(filter) ? 11 : 22; }

/// The weights of the source pixels from `first` on, for one resized pixel.
struct Window {
  /// How far a window may pass an end of the axis. The pixel at that end is meant.
  static constexpr int kOverhang = 2;

  int32_t first;
  std::span<const int32_t> weights;
};

/// The windows of those resized pixels that land on the canvas. Nothing cropped off is computed.
class Windows {
 public:
  /// The resized picture starts at `offset` of the canvas.
  Windows(int64_t source, int64_t resized, int64_t offset, int64_t canvas, Filter filter)
      : source_(source),
        first_(std::max<int64_t>(-offset, 0)),
        count_(std::min(resized, canvas - offset) - first_),
        one_(1 << fraction_bits(filter)),
        filter_(source == resized ? Filter::kNearest : filter),
        zoom_(static_cast<double>(resized) / static_cast<double>(source)),
        // These can differ in the last bit, which picks the pixel when a position falls on an edge.
        step_(filter_ >= Filter::kOpenCvNearest ? 1 / zoom_
                                                : static_cast<double>(source) / static_cast<double>(resized)),
        widening_(std::max(step_, 1.0)),
        reach_(filter_ == Filter::kBilinear     ? widening_
               : filter_ == Filter::kBicubic    ? 2 * widening_
               : filter_ == Filter::kOpenCvArea ? (step_ + 1) / 2
                                                : 0),
        most_taps_(has_fixed_window(filter_) ? (filter_ == Filter::kOpenCvBicubic ? 4 : 2)
                                             : std::min(static_cast<int64_t>(2 * reach_) + 2, source)) {}

  [[nodiscard]] int64_t count() const { return count_; }
  /// No window has more weights.
  [[nodiscard]] int64_t most_taps() const { return most_taps_; }
  [[nodiscard]] int64_t table_size() const { return count_ * (kHeaderSize + most_taps_); }

  /// Computes the windows in `table`, which has table_size() elements and must outlive them.
  void fill(int32_t* table) {
    table_ = table;
    if (filter_ == Filter::kNearest) return fill_nearest();
    for (int64_t i = 0; i < count_; ++i) {
      const auto position = static_cast<double>(first_ + i);
      if (filter_ == Filter::kOpenCvNearest) {
        fill_one(position * step_, entry(i));
      } else if (has_fixed_window(filter_)) {
        fill_fixed(position, entry(i));
      } else {
        fill_widened((position + 0.5) * step_, entry(i));
      }
    }
  }

  /// Without the zeros at its ends: at a third of the size, OpenCV's bilinear filter reads one row in three.
  Window operator[](int64_t index) const {
    const int32_t* numbers = entry(index);
    const int32_t* const weights = numbers + kHeaderSize;
    int32_t start = 0, end = numbers[1];
    while (end > 1 && weights[end - 1] == 0) --end;
    while (start + 1 < end && weights[start] == 0) ++start;
    return {numbers[0] + start, {weights + start, weights + end}};
  }

 private:
  /// An entry holds the first source pixel, the number of weights, and the weights.
  static constexpr int64_t kHeaderSize = 2;

  [[nodiscard]] int32_t* entry(int64_t index) const { return table_ + index * (kHeaderSize + most_taps_); }

  /// The share of the pixel that is covered, a triangle, or Keys' cubic with a = -1/2.
  [[nodiscard]] double weight(int64_t at, double center) const {
    const double gap = std::abs(static_cast<double>(at) + 0.5 - center), distance = gap / widening_;
    if (filter_ == Filter::kOpenCvArea) return std::clamp(reach_ - gap, 0.0, 1.0);
    if (filter_ == Filter::kBilinear) return std::max(0.0, 1 - distance);
    if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
    return distance < 2 ? ((-0.5 * distance + 2.5) * distance - 4) * distance + 2 : 0;
  }

  void fill_widened(double center, int32_t* numbers) const {
    const int64_t first = std::max<int64_t>(std::llround(center - reach_), 0);
    const int64_t end = std::min<int64_t>(std::llround(center + reach_), source_);
    *numbers++ = static_cast<int32_t>(first);
    *numbers++ = static_cast<int32_t>(end - first);
    double total = 0;
    for (int64_t at = first; at < end; ++at) total += weight(at, center);
    for (int64_t at = first; at < end; ++at)
      *numbers++ = static_cast<int32_t>(std::llround(weight(at, center) / total * one_));
  }

  /// In single precision wherever OpenCV is.
  void fill_fixed(double position, int32_t* numbers) const {
    const auto center = static_cast<float>((position + 0.5) * step_ - 0.5);
    double whole = std::floor(center);
    float fraction = center - std::floor(center);
    if (filter_ == Filter::kOpenCvGrowingArea) {
      whole = std::floor(position * step_);
      const auto beyond = static_cast<float>(position + 1 - (whole + 1) * zoom_);
      fraction = beyond <= 0 ? 0 : beyond - std::floor(beyond);
    }
    const auto taps = static_cast<int32_t>(most_taps_);
    *numbers++ = static_cast<int32_t>(std::min(static_cast<int64_t>(whole), source_ - 1)) + 1 - taps / 2;
    *numbers++ = taps;
    float weights[4] = {1 - fraction, fraction};
    if (filter_ == Filter::kOpenCvBicubic) {  // Keys' cubic with a = -3/4.
      const auto inner = [](float distance) { return (1.25F * distance - 2.25F) * distance * distance + 1; };
      const float outer = fraction + 1;
      weights[0] = ((-0.75F * outer + 3.75F) * outer - 6) * outer + 3;
      weights[1] = inner(fraction);
      weights[2] = inner(1 - fraction);
      weights[3] = 1 - weights[0] - weights[1] - weights[2];
    }
    for (int32_t tap = 0; tap < taps; ++tap)
      numbers[tap] = static_cast<int32_t>(std::nearbyint(weights[tap] * static_cast<float>(one_)));
  }

  void fill_one(double position, int32_t* numbers) const {
    numbers[0] = static_cast<int32_t>(std::min(static_cast<int64_t>(position), source_ - 1));
    numbers[1] = 1;
    numbers[2] = one_;
  }

  void fill_nearest() const {
    // A running sum, as in Pillow: its rounding picks the pixel when a centre falls on an edge.
    double center = step_ / 2;
    for (int64_t i = -first_; i < count_; ++i, center += step_)
      if (i >= 0) fill_one(center, entry(i));
  }

  int64_t source_, first_, count_;
  int32_t one_;
  Filter filter_;
  double zoom_, step_, widening_, reach_;
  int64_t most_taps_;
  int32_t* table_ = nullptr;
};

}  // namespace kiln::runtime
