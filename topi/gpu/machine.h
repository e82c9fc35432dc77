#pragma once
// What the default schedules assume of a GPU. They are made before it is known.

#include <cstdint>

#include "ir/type.h"
#include "target/target.h"

namespace kiln::topi::gpu {

inline constexpr int64_t kWarp = 32;
/// The largest block that the templates make, since some OpenCL GPUs allow no more.
inline constexpr int64_t kBlockThreads = 256;

/// How many multiprocessors to keep busy: few on a Jetson, and many on the cards for data centres.
inline int64_t likely_processors(const Target& target) {
  switch (target.gpu == Target::Gpu::kCuda ? target.sm : 0) {
    case 53:
    case 62:
      return 2;
    case 72:
    case 87:
      return 8;
    case 80:
      return 108;
    case 90:
    case 100:
      return 132;
    default:
      return 48;
  }
}

/// Enough threads to hide the latency of main memory.
inline int64_t filling_threads(const Target& target) { return likely_processors(target) * 512; }

/// 1, 2, 4 and so on, and no more than `most`.
inline Ints powers_of_two(int64_t most) {
  Ints powers{1};
  while (powers.back() * 2 <= most) powers.push_back(powers.back() * 2);
  return powers;
}

}  // namespace kiln::topi::gpu
