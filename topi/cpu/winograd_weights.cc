#include "topi/cpu/winograd_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace kiln::topi {
namespace {

// These thresholds are shares of a sum of squared weights, so 2^-28 means weights 2^14 times smaller.

/// Weight decay leaves some filters and channels of a trained model with nothing but noise.
constexpr double kDeadFilter = 0x1p-28, kDeadChannel = 0x1p-20;
/// A filter does not read a channel if it gives it under this times the share that other filters do. For a tap, the
/// measure is an even share.
constexpr double kUnread = 0x1p-18;
constexpr int64_t kChannelsForEachUnread = 8, kWeightsForEachZero = 4;

/// One filter's sum of squares, and the shares of it that each channel and each tap has.
struct Filter {
  std::span<const float> weights;
  double energy = 0;
  std::vector<double> channels, taps;
};

Filter measure(std::span<const float> weights, int64_t channels) {
  const int64_t taps = std::ssize(weights) / channels;
  Filter filter{.weights = weights, .channels = std::vector<double>(channels), .taps = std::vector<double>(taps)};
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double weight = weights[channel * taps + tap];
      filter.channels[channel] += weight * weight;
      filter.taps[tap] += weight * weight;
    }
  }
  filter.energy = std::reduce(filter.taps.begin(), filter.taps.end());
  for (std::vector<double>* shares : {&filter.channels, &filter.taps}) {
    for (double& share : *shares) share /= filter.energy;
  }
  return filter;
}

std::vector<Filter> live_filters(const Expr& weights) {
  const std::span<const float> all = weights.elements<float>();
  const size_t size = all.size() / weights.dim(0).value();
  std::vector<Filter> filters;
  for (size_t first = 0; first < all.size(); first += size)
    filters.push_back(measure(all.subspan(first, size), weights.dim(1).value()));
  const double largest = std::ranges::max(filters, {}, &Filter::energy).energy;
  std::erase_if(filters, [&](const Filter& filter) { return filter.energy <= kDeadFilter * largest; });
  return filters;
}

std::vector<double> mean_channel_shares(const std::vector<Filter>& filters, int64_t channels) {
  std::vector<double> mean(channels);
  for (const Filter& filter : filters) {
    for (int64_t channel = 0; channel < channels; ++channel)
      mean[channel] += filter.channels[channel] / static_cast<double>(filters.size());
  }
  return mean;
}

float largest_magnitude(std::span<const float> weights) {
  const auto [least, most] = std::ranges::minmax(weights);
  return std::max(-least, most);
}

bool has_both_signs(const Filter& filter) {
  return std::ranges::any_of(filter.weights, [](float weight) { return weight < 0; }) &&
         std::ranges::any_of(filter.weights, [](float weight) { return weight > 0; });
}

/// Whether the weights are whole numbers of at most 8 bits, times one power of two.
bool is_whole(const Filter& filter) {
  constexpr int kBits = 8;
  const double scale = std::ldexp(1.0, kBits - 1 - std::ilogb(largest_magnitude(filter.weights)));
  return std::ranges::all_of(filter.weights, [&](float weight) { return weight * scale == std::rint(weight * scale); });
}

bool reads_everything(const Filter& filter, const std::vector<double>& usual_shares) {
  const double least_live = kDeadChannel * std::ranges::max(usual_shares);
  int64_t live = 0, unread = 0;
  for (size_t channel = 0; channel < usual_shares.size(); ++channel) {
    if (usual_shares[channel] < least_live) continue;
    ++live;
    if (filter.channels[channel] < kUnread * usual_shares[channel]) ++unread;
  }
  return unread * kChannelsForEachUnread <= live &&
         std::ranges::min(filter.taps) >= kUnread / static_cast<double>(filter.taps.size());
}

bool are_pruned(const std::vector<Filter>& filters) {
  int64_t zeros = 0, all = 0;
  for (const Filter& filter : filters) {
    zeros += std::ranges::count(filter.weights, 0.0F);
    all += std::ssize(filter.weights);
  }
  return zeros * kWeightsForEachZero > all;
}

}  // namespace

bool filters_are_mixed(const Expr& weights) {
  // The transform would spread one such weight over all taps, and make NaN of an infinite result.
  if (!std::ranges::all_of(weights.elements<float>(), [](float weight) { return std::isfinite(weight); })) return false;
  const std::vector<Filter> filters = live_filters(weights);
  const std::vector<double> usual_shares = mean_channel_shares(filters, weights.dim(1).value());
  return !are_pruned(filters) && std::ranges::all_of(filters, [&](const Filter& filter) {
    return has_both_signs(filter) && !is_whole(filter) && reads_everything(filter, usual_shares);
  });
}

std::vector<float> channel_importance(const Expr& weights) {
  constexpr double kLeastShare = 0x1p-80;
  std::vector<double> shares = mean_channel_shares(live_filters(weights), weights.dim(1).value());
  for (double& share : shares) share = std::max(share, kLeastShare);
  const double most = std::ranges::max(shares);
  const double scale = std::max(largest_magnitude(weights.elements<float>()), 1.0F);
  std::vector<float> importance;
  importance.reserve(shares.size());
  for (const double share : shares) importance.push_back(static_cast<float>(scale * std::sqrt(share / most)));
  return importance;
}

}  // namespace kiln::topi
