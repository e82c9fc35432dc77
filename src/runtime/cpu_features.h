#pragma once
// What code may need of a CPU. The compiler says which of these each version needs, and the runtime which are there.

#include <cstdint>

namespace kiln::runtime {

using CpuFeatures = uint32_t;

enum CpuFeature : CpuFeatures {
  // What each level of the x86-64 psABI adds to the one below.
  kX86V2 = 1U << 0,
  kX86V3 = 1U << 1,
  kX86V4 = 1U << 2,
  kAvx512Vnni = 1U << 3,
  kAvxVnni = 1U << 4,
  /// Tiles, their bf16 and int8 products, and the kernel's permission to use them.
  kAmx = 1U << 5,
  kAvx512Bf16 = 1U << 6,

  kDotProd = 1U << 16,
  kI8mm = 1U << 17,
  kFp16 = 1U << 18,
  /// Optional only on armv7.
  kNeon = 1U << 19,
};

inline bool includes(CpuFeatures set, CpuFeatures subset) { return (subset & ~set) == 0; }

}  // namespace kiln::runtime
