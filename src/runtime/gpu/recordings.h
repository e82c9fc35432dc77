#pragma once
// Series of launches that come again with the same arguments, as they do for inputs of the same shapes and places.
// Replaying a recording of one costs the host about as much as one launch.

#include <cstdint>

#include "runtime/gpu/driver.h"

namespace kiln::runtime {

/// A hash of all that a series of launches gives the driver.
struct Fingerprint {
  uint64_t hash = 0;
  int64_t launches = 0;

  void add(const GpuCall& call);
  bool operator==(const Fingerprint&) const = default;
};

/// The series that a context has met most lately.
class Recordings {
 public:
  struct Series {
    Fingerprint fingerprint;
    int64_t sightings = 0, last_seen = 0;
    void* recording = nullptr;
  };

  /// Counts a sighting. Gives null unless the series is worth a recording, which it may not have yet.
  Series* meet(const Fingerprint& fingerprint);
  void forget_all();

 private:
  Series series_[16];
  int64_t clock_ = 0;
};

}  // namespace kiln::runtime
