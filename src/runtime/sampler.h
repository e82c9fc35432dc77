#pragma once
// Chooses a token by a row of logits.

#include <cstddef>
#include <cstdint>
#include <span>

#include "kiln/abi.h"

namespace kiln::runtime {

/// As in KilnGeneration.
struct Sampler {
  double temperature = 0, top_p = 0;
  int64_t top_k = 0;
  uint64_t random = 0;
  std::span<const int64_t> suppressed;

  static size_t scratch_bytes(int64_t vocabulary);

  /// `logits` are float32, float16 or bfloat16, and are spoilt. Gives -1 if one is NaN, or none is above -infinity.
  int64_t choose(void* logits, DLDataType type, int64_t vocabulary, std::byte* scratch);
};

}  // namespace kiln::runtime
