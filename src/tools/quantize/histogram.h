#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace kiln::quantize {

/// The values that 256 levels are spread over. It holds 0.
struct Range {
  float low = 0, high = 0;
  bool operator==(const Range&) const = default;
};

/// All the finite values that a tensor has taken, in constant memory and one pass. The bins lie evenly about 0 and
/// their width is a power of two, so they merge exactly when a larger value comes, and the order of samples is of no
/// account.
class Histogram {
 public:
  /// Larger values are masks that stand for infinity, such as the lowest float.
  static constexpr float kLargest = 1e30F;

  /// Gives the extremes of these values.
  Range add(std::span<const float> values);

  /// Of infinities and NaNs.
  [[nodiscard]] int64_t ignored() const { return ignored_; }

  [[nodiscard]] Range min_max() const { return extremes_; }
  /// Leaves out (100 - percent)% of the values, half at each end.
  [[nodiscard]] Range percentile(double percent) const;
  /// With the least squared error from rounding and clamping together.
  [[nodiscard]] Range least_squares() const;
  /// With the least Kullback-Leibler divergence of the quantized distribution from the clamped one.
  [[nodiscard]] Range entropy() const;

 private:
  static constexpr int kBins = 16384;

  void widen(float magnitude);
  [[nodiscard]] float edge(int bin) const { return static_cast<float>(bin - kBins / 2.0) * width_; }
  /// The bins from `first` up to `end`, within the extremes.
  [[nodiscard]] Range range(int first, int end) const;
  [[nodiscard]] double divergence(int first, int end) const;
  /// Moves each end in turn to where `cost` of the bins between is least.
  template <typename CostOf>
  [[nodiscard]] Range search(CostOf cost) const;

  /// Without zeros, which every range holds exactly and which a Relu makes half of all values.
  std::vector<double> counts_ = std::vector<double>(kBins);
  int64_t zeros_ = 0, ignored_ = 0;
  float width_ = 0x1p-60F;
  Range extremes_;
};

}  // namespace kiln::quantize
