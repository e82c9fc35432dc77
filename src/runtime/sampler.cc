#include "runtime/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

namespace kiln::runtime {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

struct Candidate {
  float weight;
  int32_t token;

  /// The likelier first. Ties go by id, so that a seed gives one text however the sort is implemented.
  bool operator<(const Candidate& other) const {
    return weight != other.weight ? weight > other.weight : token < other.token;
  }
};

float from_half(uint16_t half) {
  constexpr uint32_t kExponent = 0x1fU << 23, kBias = (127U - 15) << 23;
  constexpr float kSmallestNormal = 0x1p-14F;
  const uint32_t shifted = (half & 0x7fffU) << 13;
  const uint32_t exponent = shifted & kExponent;
  const uint32_t normal = shifted + (exponent == kExponent ? 2 * kBias : kBias);
  const float denormal = std::bit_cast<float>(normal + (1U << 23)) - kSmallestNormal;
  return std::bit_cast<float>((exponent == 0 ? std::bit_cast<uint32_t>(denormal) : normal) | (half & 0x8000U) << 16);
}

std::span<float> as_floats(void* logits, DLDataType type, int64_t count, float* room) {
  if (type.bits == 32) return {static_cast<float*>(logits), static_cast<size_t>(count)};
  const auto* const halves = static_cast<const uint16_t*>(logits);
  if (type.code == KILN_BFLOAT)
    std::transform(halves, halves + count, room, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  else
    std::transform(halves, halves + count, room, [](uint16_t bits) { return from_half(bits); });
  return {room, static_cast<size_t>(count)};
}

/// The first of the largest, or -1. It takes the maximum of a block in vectors, and looks only into the best block.
int64_t find_likeliest(std::span<const float> logits) {
  using Floats = float __attribute__((vector_size(64)));
  using Flags = int32_t __attribute__((vector_size(64)));
  constexpr size_t kLanes = sizeof(Floats) / sizeof(float), kBlock = 32 * kLanes;
  float best = kNever;
  size_t best_start = 0;
  Flags is_nan = {};
  for (size_t start = 0; start < logits.size(); start += kBlock) {
    const size_t end = std::min(start + kBlock, logits.size());
    Floats tops = Floats{} + kNever;
    size_t at = start;
    for (Floats part; at + kLanes <= end; at += kLanes) {
      std::memcpy(&part, &logits[at], sizeof part);
      tops = tops > part ? tops : part;
      is_nan |= part != part;  // NOLINT(misc-redundant-expression)
    }
    float top = kNever;
    for (size_t lane = 0; lane < kLanes; ++lane) top = std::max(top, tops[lane]);
    for (; at < end; ++at) {
      if (std::isnan(logits[at])) return -1;
      top = std::max(top, logits[at]);
    }
    if (top > best) best = top, best_start = start;
  }
  for (size_t lane = 0; lane < kLanes; ++lane) {
    if (is_nan[lane] != 0) return -1;
  }
  return best == kNever ? -1 : std::ranges::find(logits.subspan(best_start), best) - logits.begin();
}

/// SplitMix64, as a number in [0, 1).
double draw(uint64_t& state) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return static_cast<double>((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

/// 2 to a power that is at most 0, within 4 parts in a million. Unlike libm's, it is vectorised, and gives the same
/// bits on every machine.
float power_of_two(float exponent) {
  constexpr float kLeast = -120, kRounder = 0x1.8p23F;
  const float clamped = std::max(exponent, kLeast);
  const float shifted = clamped + kRounder;  // Its low bits are the nearest integer.
  const float x = (clamped - (shifted - kRounder)) * std::numbers::ln2_v<float>;
  const float series = 1 + x * (1 + x * (1.0F / 2 + x * (1.0F / 6 + x * (1.0F / 24 + x * (1.0F / 120)))));
  const float power = std::bit_cast<float>(std::bit_cast<uint32_t>(series) + (std::bit_cast<uint32_t>(shifted) << 23));
  return exponent > kLeast ? power : 0;
}

/// The `most` likeliest, with their logits as weights.
std::span<Candidate> gather(std::span<const float> logits, size_t most, Candidate* room) {
  const std::span kept(room, std::min(most, logits.size()));
  for (size_t token = 0; token < kept.size(); ++token) kept[token] = {logits[token], static_cast<int32_t>(token)};
  if (kept.size() == logits.size()) return kept;
  std::make_heap(kept.begin(), kept.end());
  for (size_t token = kept.size(); token < logits.size(); ++token) {
    if (logits[token] <= kept.front().weight) continue;
    std::pop_heap(kept.begin(), kept.end());
    kept.back() = {logits[token], static_cast<int32_t>(token)};
    std::push_heap(kept.begin(), kept.end());
  }
  std::sort_heap(kept.begin(), kept.end());
  return kept;
}

/// The fewest whose weights add up to `share` of `total`, which becomes their sum. Weights are at most 1.
///
/// Sorting a vocabulary would take as long as a small model's step. So the weights are added up in bins, and only the
/// bin in which the sum is reached is put in order.
std::span<Candidate> nucleus(std::span<Candidate> candidates, double share, double& total) {
  constexpr int kDroppedBits = 20;
  const auto bin_of = [](const Candidate& of) { return std::bit_cast<uint32_t>(of.weight) >> kDroppedBits; };
  constexpr uint32_t kTopBin = std::bit_cast<uint32_t>(1.0F) >> kDroppedBits;
  double sums[kTopBin + 1] = {};
  for (const Candidate& candidate : candidates) sums[bin_of(candidate)] += candidate.weight;
  const double enough = share * total;
  uint32_t last_bin = kTopBin;
  for (total = 0; last_bin > 0 && total + sums[last_bin] < enough; --last_bin) total += sums[last_bin];

  const auto is_before = [&](const Candidate& candidate) { return bin_of(candidate) > last_bin; };
  const auto is_after = [&](const Candidate& candidate) { return bin_of(candidate) < last_bin; };
  const auto end = std::remove_if(candidates.begin(), candidates.end(), is_after);
  auto next = std::partition(candidates.begin(), end, is_before);
  std::make_heap(next, end);
  std::sort_heap(next, end);
  for (; next != end && total < enough; ++next) total += next->weight;
  return {candidates.begin(), next};
}

}  // namespace

size_t Sampler::scratch_bytes(int64_t vocabulary) { return vocabulary * (sizeof(float) + sizeof(Candidate)); }

int64_t Sampler::choose(void* logits, DLDataType type, int64_t vocabulary, std::byte* scratch) {
  const std::span<float> row = as_floats(logits, type, vocabulary, reinterpret_cast<float*>(scratch));
  for (const int64_t token : suppressed) {
    if (token < vocabulary) row[token] = kNever;
  }
  const int64_t likeliest = find_likeliest(row);
  if (likeliest < 0 || temperature == 0 || std::isinf(row[likeliest])) return likeliest;

  auto* const room = reinterpret_cast<Candidate*>(scratch + vocabulary * sizeof(float));
  std::span<Candidate> candidates = gather(row, top_k == 0 ? vocabulary : top_k, room);
  const float top = row[likeliest];
  const auto scale = static_cast<float>(std::clamp(std::numbers::log2e / temperature, 1e-30, 1e30));
  for (Candidate& candidate : candidates) candidate.weight = power_of_two((candidate.weight - top) * scale);
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  if (top_p > 0 && top_p < 1) candidates = nucleus(candidates, top_p, total);
  double left = draw(random) * total;
  for (const Candidate& candidate : candidates) {
    if ((left -= candidate.weight) < 0) return candidate.token;
  }
  return likeliest;
}

}  // namespace kiln::runtime
