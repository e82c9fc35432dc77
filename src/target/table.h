#pragma once
// Everything that the compiler knows about CPUs. A new instruction set, extension or core is a row here.

#include <cstdint>
#include <string_view>

#include "runtime/cpu_features.h"

namespace kiln {

using runtime::CpuFeature;
using runtime::CpuFeatures;

/// What the instruction sets that one library may mix have in common.
struct Platform {
  /// As a triple spells these two.
  std::string_view architecture, system;
  int pointer_bits;
  /// Segments are aligned to this, since ARM kernels are built with pages of 4, 16 or 64 KB.
  int64_t largest_page_bytes;
  /// Halide's name for the architecture.
  std::string_view halide;
};

inline constexpr Platform kX86Linux{"x86_64", "linux-gnu", 64, 4 << 10, "x86"};
inline constexpr Platform kArmLinux{"aarch64", "linux-gnu", 64, 64 << 10, "arm"};

/// An instruction set that a target starts from.
struct Isa {
  std::string_view name;
  const Platform* platform;
  /// An ARM core's name would bring every extension that it may have, so there it is "generic".
  std::string_view llvm_cpu;
  /// Halide's features, each after a "-".
  std::string_view halide;
  /// What every such CPU has.
  CpuFeatures features;
  int vector_bytes, vector_registers;
  /// The smallest that is common.
  int64_t l2_kib;
};

inline constexpr Isa kX86V2{"x86-64-v2", &kX86Linux, "x86-64-v2", "-sse41", runtime::kX86V2, 16, 16, 512};
inline constexpr Isa kX86V3{
    "x86-64-v3", &kX86Linux, "x86-64-v3", "-sse41-avx-avx2-fma-f16c", kX86V2.features | runtime::kX86V3, 32, 16, 512};
inline constexpr Isa kX86V4{"x86-64-v4",
                            &kX86Linux,
                            "x86-64-v4",
                            "-sse41-avx-avx2-fma-f16c-avx512-avx512_skylake",
                            kX86V3.features | runtime::kX86V4,
                            64,
                            32,
                            1024};
inline constexpr Isa kAarch64{"aarch64", &kArmLinux, "generic", "", 0, 16, 32, 256};
/// Those of one platform go from the plainest to the best.
inline constexpr const Isa* kIsas[] = {&kX86V2, &kX86V3, &kX86V4, &kAarch64};

/// Instructions that a target adds with "+NAME".
struct Extension {
  std::string_view name;
  CpuFeature feature;
  /// The plainest instruction set that it extends.
  const Isa* base;
  std::string_view llvm, halide;
  /// What every CPU with it has too, and kernels use with it.
  CpuFeatures implies = 0;
};

inline constexpr Extension kExtensions[] = {
    // Zen 4 is the first of Halide's levels with VNNI. Our LLVM step decides which other instructions the code may use.
    {"vnni", runtime::kAvx512Vnni, &kX86V4, "+avx512vnni", "-avx512_zen4"},
    {"avxvnni", runtime::kAvxVnni, &kX86V3, "+avxvnni", ""},
    {"dotprod", runtime::kDotProd, &kAarch64, "+dotprod", "-arm_dot_prod"},
    {"i8mm", runtime::kI8mm, &kAarch64, "+i8mm", "", runtime::kDotProd},
    {"fp16", runtime::kFp16, &kAarch64, "+fullfp16", "-arm_fp16"},
};

/// A core that a target may name. The caches are the smallest that are common, and of a shared one, a core's part.
struct Core {
  std::string_view name;
  CpuFeatures extensions;
  int64_t l1_kib, l2_kib;
  const Isa* isa = &kAarch64;
};

inline constexpr CpuFeatures kArmV82 = runtime::kDotProd | runtime::kFp16, kArmV86 = kArmV82 | runtime::kI8mm;
inline constexpr Core kCores[] = {
    {"cortex-a35", 0, 32, 128},         {"cortex-a53", 0, 32, 128},         {"cortex-a55", kArmV82, 32, 128},
    {"cortex-a57", 0, 32, 512},         {"cortex-a72", 0, 32, 256},         {"cortex-a73", 0, 32, 256},
    {"cortex-a75", kArmV82, 64, 256},   {"cortex-a76", kArmV82, 64, 512},   {"cortex-a77", kArmV82, 64, 256},
    {"cortex-a78", kArmV82, 32, 256},   {"cortex-a78ae", kArmV82, 64, 256}, {"cortex-a510", kArmV86, 32, 128},
    {"cortex-a710", kArmV86, 32, 256},  {"cortex-a720", kArmV86, 32, 256},  {"cortex-x1", kArmV82, 64, 1024},
    {"neoverse-n1", kArmV82, 64, 1024}, {"neoverse-n2", kArmV86, 64, 1024}, {"neoverse-v1", kArmV86, 64, 1024},
    {"neoverse-v2", kArmV86, 64, 1024},
};

}  // namespace kiln
