#include "tools/quantize/histogram.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

namespace kiln::quantize {
namespace {

constexpr int kLevels = 256;

float finite_or_zero(float value) { return std::abs(value) <= Histogram::kLargest ? value : 0; }

/// Keeps many running extremes, so that the loop vectorizes.
Range extremes_of(std::span<const float> values) {
  constexpr size_t kLanes = 32;
  std::array<float, kLanes> low{}, high{};
  for (size_t at = 0; at < values.size(); at += kLanes) {
    for (size_t lane = 0; lane < std::min(kLanes, values.size() - at); ++lane) {
      const float value = finite_or_zero(values[at + lane]);
      low[lane] = std::min(low[lane], value);
      high[lane] = std::max(high[lane], value);
    }
  }
  return {std::ranges::min(low), std::ranges::max(high)};
}

}  // namespace

void Histogram::widen(float magnitude) {
  int doublings = 0;
  for (; magnitude >= edge(kBins); width_ *= 2) ++doublings;
  if (doublings == 0) return;
  std::vector<double> merged(kBins);
  for (int bin = 0; bin < kBins; ++bin)
    merged[((bin - kBins / 2) >> std::min(doublings, 30)) + kBins / 2] += counts_[bin];
  counts_ = std::move(merged);
}

Range Histogram::add(std::span<const float> values) {
  const Range own = extremes_of(values);
  extremes_ = {std::min(extremes_.low, own.low), std::max(extremes_.high, own.high)};
  widen(std::max(-extremes_.low, extremes_.high));

  // Zeros are counted past the bins, spread out so that one count does not wait for the last.
  constexpr size_t kBlock = 256;
  std::vector<uint32_t> counts(kBins + kBlock);
  std::array<int32_t, kBlock> bins{};
  const float inverse = 1 / width_;
  int64_t ignored = 0;
  for (size_t at = 0; at < values.size(); at += kBlock) {
    const auto size = static_cast<int32_t>(std::min(kBlock, values.size() - at));
    for (int32_t i = 0; i < size; ++i) {
      const float value = finite_or_zero(values[at + i]);
      const float scaled = value * inverse;
      const auto truncated = static_cast<int32_t>(scaled);
      bins[i] = value == 0 ? kBins + i : kBins / 2 + truncated - (scaled < static_cast<float>(truncated) ? 1 : 0);
      ignored += value != values[at + i] ? 1 : 0;
    }
    for (int32_t i = 0; i < size; ++i) ++counts[bins[i]];
  }
  for (int bin = 0; bin < kBins; ++bin) counts_[bin] += counts[bin];
  zeros_ += std::accumulate(counts.begin() + kBins, counts.end(), -ignored);
  ignored_ += ignored;
  return own;
}

Range Histogram::range(int first, int end) const {
  return {std::clamp(edge(first), extremes_.low, 0.0F), std::clamp(edge(end), 0.0F, extremes_.high)};
}

Range Histogram::percentile(double percent) const {
  const double tail =
      std::accumulate(counts_.begin(), counts_.end(), static_cast<double>(zeros_)) * (100 - percent) / 200;
  int first = 0, end = kBins;
  for (double below = 0; first < kBins / 2 && (below += counts_[first]) <= tail;) ++first;
  for (double above = 0; end > kBins / 2 && (above += counts_[end - 1]) <= tail;) --end;
  return first == end ? extremes_ : range(first, end);
}

template <typename CostOf>
Range Histogram::search(CostOf cost) const {
  constexpr int kSteps = 100, kRounds = 2;
  const std::array<int, 2> reach{static_cast<int>(std::ceil(-extremes_.low / width_)),
                                 extremes_.high > 0 ? static_cast<int>(extremes_.high / width_) + 1 : 0};
  std::array<int, 2> best = reach;
  double least = std::numeric_limits<double>::infinity();
  for (int turn = 0; turn < 2 * kRounds; ++turn) {
    const int side = turn % 2;
    std::array<int, 2> trial = best;
    for (int step = kSteps; step > 0 && reach[side] > 0; --step) {
      trial[side] = reach[side] * step / kSteps;
      if (trial[0] + trial[1] < kLevels) break;
      if (const double value = cost(kBins / 2 - trial[0], kBins / 2 + trial[1]); value < least) {
        least = value;
        best = trial;
      }
    }
  }
  return range(kBins / 2 - best[0], kBins / 2 + best[1]);
}

Range Histogram::least_squares() const {
  return search([&](int first, int end) {
    const double step = static_cast<double>(end - first) / (kLevels - 1);
    double total = 0;
    for (int bin = 0; bin < kBins; ++bin) {
      const double beyond = std::max({first - bin - 0.5, bin + 0.5 - end, 0.0});
      total += counts_[bin] * (beyond * beyond + step * step / 12);
    }
    return total;
  });
}

double Histogram::divergence(int first, int end) const {
  // Quantizing spreads the values of each level evenly over its occupied bins, and loses those that are clamped.
  constexpr double kEmpty = 1e-4;
  const double below = std::accumulate(counts_.begin(), counts_.begin() + first, 0.0);
  const double above = std::accumulate(counts_.begin() + end, counts_.end(), 0.0);
  const auto clamped = [&](int bin) {
    return counts_[bin] + (bin == first ? below : 0) + (bin == end - 1 ? above : 0);
  };
  double total = 0;
  for (int level = 0; level < kLevels; ++level) {
    const int from = first + level * (end - first) / kLevels, to = first + (level + 1) * (end - first) / kLevels;
    double count = 0, occupied = 0;
    for (int bin = from; bin < to; ++bin) {
      count += counts_[bin];
      occupied += clamped(bin) > 0 ? 1 : 0;
    }
    for (int bin = from; bin < to; ++bin) {
      if (clamped(bin) > 0) total += clamped(bin) * std::log(clamped(bin) / std::max(count / occupied, kEmpty));
    }
  }
  return total;
}

Range Histogram::entropy() const {
  return search([&](int first, int end) { return divergence(first, end); });
}

}  // namespace kiln::quantize
