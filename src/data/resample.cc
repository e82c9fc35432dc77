#include "data/resample.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln {
namespace {

/// Weights are in fixed point with as many bits as Pillow's, so that ties round the same way.
constexpr int kFractionBits = 22;
constexpr int32_t kOne = 1 << kFractionBits;

/// The weights of the source pixels from `first` on, for one resized pixel.
struct Window {
  int64_t first = 0;
  std::vector<int32_t> weights;
};

double triangle(double distance) { return std::max(0.0, 1 - distance); }

/// Keys' cubic with a = -1/2.
double cubic(double distance) {
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return distance < 2 ? ((-0.5 * distance + 2.5) * distance - 4) * distance + 2 : 0;
}

Window filter_window(double center, double step, int64_t source_size, Interpolation interpolation) {
  const bool is_cubic = interpolation == Interpolation::kBicubic;
  const double widening = std::max(step, 1.0);
  const double reach = (is_cubic ? 2 : 1) * widening;
  Window window{std::max<int64_t>(std::llround(center - reach), 0)};
  const int64_t end = std::min<int64_t>(std::llround(center + reach), source_size);
  std::vector<double> weights;
  for (int64_t at = window.first; at < end; ++at) {
    const double distance = std::abs(static_cast<double>(at) + 0.5 - center) / widening;
    weights.push_back(is_cubic ? cubic(distance) : triangle(distance));
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (const double weight : weights)
    window.weights.push_back(static_cast<int32_t>(std::lround(weight / total * kOne)));
  return window;
}

/// For the pixels of one axis that land on the canvas.
std::vector<Window> axis_windows(int64_t source_size, int64_t resized_size, int64_t offset, int64_t canvas_size,
                                 Interpolation interpolation) {
  const double step = static_cast<double>(source_size) / static_cast<double>(resized_size);
  const int64_t first = std::max<int64_t>(-offset, 0);
  const int64_t end = std::min(resized_size, canvas_size - offset);
  std::vector<Window> windows;
  if (interpolation == Interpolation::kNearest) {
    // A running sum, as in Pillow: its rounding picks the pixel when a centre falls on an edge.
    double center = step / 2;
    for (int64_t at = 0; at < end; ++at, center += step) {
      if (at >= first) windows.push_back({std::min(static_cast<int64_t>(center), source_size - 1), {kOne}});
    }
    return windows;
  }
  for (int64_t at = first; at < end; ++at) {
    windows.push_back(filter_window((static_cast<double>(at) + 0.5) * step, step, source_size, interpolation));
  }
  return windows;
}

/// Weighs and sums runs of levels, each as long as `sums`, that lie `stride` apart.
void blend(const Window& window, const uint8_t* source, int64_t stride, std::vector<int32_t>& sums, uint8_t* target) {
  std::ranges::fill(sums, kOne / 2);
  for (const int32_t weight : window.weights) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += weight * source[i];
    source += stride;
  }
  for (const int32_t sum : sums) *target++ = static_cast<uint8_t>(std::clamp(sum >> kFractionBits, 0, 255));
}

}  // namespace

Image resample(const Image& image, const Placement& placement, Interpolation interpolation) {
  const auto& [original, resized, canvas, top, left] = placement;
  const std::vector<Window> rows = axis_windows(original.height, resized.height, top, canvas.height, interpolation);
  const std::vector<Window> columns = axis_windows(original.width, resized.width, left, canvas.width, interpolation);
  const int64_t first_row = rows.front().first;
  const int64_t row_count = rows.back().first + std::ssize(rows.back().weights) - first_row;
  const int64_t row_size = std::ssize(columns) * Image::kChannels;

  std::vector<uint8_t> narrowed(row_count * row_size);
  std::vector<int32_t> sums(Image::kChannels);
  uint8_t* target = narrowed.data();
  for (int64_t row = first_row; row < first_row + row_count; ++row) {
    for (const Window& window : columns) {
      blend(window, &image.pixels[(row * original.width + window.first) * Image::kChannels], Image::kChannels, sums,
            target);
      target += Image::kChannels;
    }
  }

  Image result{{std::ssize(rows), std::ssize(columns)}, std::vector<uint8_t>(rows.size() * row_size)};
  sums.resize(row_size);
  target = result.pixels.data();
  for (const Window& window : rows) {
    blend(window, &narrowed[(window.first - first_row) * row_size], row_size, sums, target);
    target += row_size;
  }
  return result;
}

}  // namespace kiln
