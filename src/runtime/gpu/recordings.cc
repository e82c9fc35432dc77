#include "runtime/gpu/recordings.h"

#include <algorithm>

namespace kiln::runtime {
namespace {

constexpr int64_t kFewestLaunches = 4;
/// Recording costs as much as several runs' launches, which sizes that seldom recur would never repay.
constexpr int64_t kFewestSightings = 3;

/// SplitMix64's step.
uint64_t mixed(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) + 0x9e3779b97f4a7c15;
  hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9;
  hash = (hash ^ hash >> 27) * 0x94d049bb133111eb;
  return hash ^ hash >> 31;
}

void forget(Recordings::Series& series) {
  if (series.recording != nullptr) driver().recorder->forget(series.recording);
  series = {};
}

}  // namespace

void Fingerprint::add(const GpuCall& call) {
  ++launches;
  hash = mixed(mixed(hash, call.function), call.blocks);
  for (const GpuPlace place : call.buffers) hash = mixed(mixed(hash, place.memory), place.offset);
  for (const int64_t scalar : call.scalars) hash = mixed(hash, scalar);
}

Recordings::Series* Recordings::meet(const Fingerprint& fingerprint) {
  if (fingerprint.launches < kFewestLaunches) return nullptr;
  Series* series = std::ranges::find(series_, fingerprint, &Series::fingerprint);
  if (series == std::end(series_)) {
    series = std::ranges::min_element(series_, {}, &Series::last_seen);
    forget(*series);
    series->fingerprint = fingerprint;
  }
  series->last_seen = ++clock_;
  return ++series->sightings < kFewestSightings ? nullptr : series;
}

void Recordings::forget_all() { std::ranges::for_each(series_, forget); }

}  // namespace kiln::runtime
