#pragma once
// Everything that the compiler knows about CPUs and systems. A new instruction set, extension, core or platform is a
// row here.

#include <cstdint>
#include <string_view>

#include "runtime/cpu_features.h"

namespace kiln {

using runtime::CpuFeature;
using runtime::CpuFeatures;

/// What the instruction sets that one library may mix have in common.
struct Architecture {
  /// As a triple spells it.
  std::string_view name;
  int pointer_bits;
  /// Halide's target. Kernels call no system, so one serves for all.
  std::string_view halide;
};

inline constexpr Architecture kX86{"x86_64", 64, "x86-64-linux"};
inline constexpr Architecture kArm64{"aarch64", 64, "arm-64-linux"};
inline constexpr Architecture kArm32{"armv7", 32, "arm-32-linux"};
inline constexpr Architecture kWasm{"wasm32", 32, "wasm-32-wasmrt"};

/// An instruction set that a target starts from.
struct Isa {
  std::string_view name;
  const Architecture* architecture;
  /// An ARM core's name would bring every extension that it may have, so there it is "generic".
  std::string_view llvm_cpu;
  /// Halide's features, each after a "-".
  std::string_view halide;
  /// What every such CPU has.
  CpuFeatures features;
  int vector_bytes, vector_registers;
  /// The smallest that is common.
  int64_t l2_kib;
  /// LLVM's features beyond those of `llvm_cpu`.
  std::string_view llvm = {};

  [[nodiscard]] constexpr bool is_arm() const { return architecture == &kArm64 || architecture == &kArm32; }
};

inline constexpr Isa kX86V2{"x86-64-v2", &kX86, "x86-64-v2", "-sse41", runtime::kX86V2, 16, 16, 512};
inline constexpr Isa kX86V3{
    "x86-64-v3", &kX86, "x86-64-v3", "-sse41-avx-avx2-fma-f16c", kX86V2.features | runtime::kX86V3, 32, 16, 512};
inline constexpr Isa kX86V4{"x86-64-v4",
                            &kX86,
                            "x86-64-v4",
                            "-sse41-avx-avx2-fma-f16c-avx512-avx512_skylake",
                            kX86V3.features | runtime::kX86V4,
                            64,
                            32,
                            1024};
inline constexpr Isa kAarch64{"aarch64", &kArm64, "generic", "", 0, 16, 32, 256};
/// Without VFPv4's fused multiply-add, which the Cortex-A8 and A9 lack and which cannot take a lane as its operand.
inline constexpr Isa kArmV7{"armv7", &kArm32, "generic", "", runtime::kNeon, 16, 16, 128, "+neon"};
/// An engine maps the vectors to the 16 registers of SSE or AVX, and keeps one or two for itself.
inline constexpr Isa kWasm32{"wasm32", &kWasm, "generic", "-wasm_simd128", 0, 16, 15, 256, "+simd128,+atomics"};
/// Those of one architecture go from the plainest to the best.
inline constexpr const Isa* kIsas[] = {&kX86V2, &kX86V3, &kX86V4, &kAarch64, &kArmV7, &kWasm32};

enum class System : uint8_t { kLinux, kMusl, kAndroid, kWindows, kMacOs, kWeb };

/// Where a library can be loaded.
struct Platform {
  std::string_view name;
  const Architecture* architecture;
  System system;
  std::string_view triple;
  /// That of a shared library.
  std::string_view suffix;
  /// Segments are aligned to this. ARM kernels are built with pages of 4, 16 or 64 KB.
  int64_t largest_page_bytes;
  /// What the name alone compiles for, from the best, with a space between. A library that is given to others must
  /// start on their CPUs, and should be fast on the usual ones.
  std::string_view processors;
};

inline constexpr std::string_view kCommonX86 = "x86-64-v4+vnni x86-64-v3 x86-64-v2";
/// The first of an architecture is where a processor's name alone compiles for.
inline constexpr Platform kPlatforms[] = {
    {"x86_64-linux", &kX86, System::kLinux, "x86_64-unknown-linux-gnu", ".so", 4 << 10, kCommonX86},
    {"x86_64-linux-musl", &kX86, System::kMusl, "x86_64-unknown-linux-musl", ".so", 4 << 10, kCommonX86},
    {"x86_64-windows", &kX86, System::kWindows, "x86_64-pc-windows-gnu", ".dll", 4 << 10, kCommonX86},
    {"aarch64", &kArm64, System::kLinux, "aarch64-unknown-linux-gnu", ".so", 64 << 10, "aarch64"},
    {"aarch64-linux-musl", &kArm64, System::kMusl, "aarch64-unknown-linux-musl", ".so", 64 << 10, "aarch64"},
    {"aarch64-android", &kArm64, System::kAndroid, "aarch64-unknown-linux-android23", ".so", 16 << 10,
     "aarch64+dotprod aarch64"},
    {"aarch64-macos", &kArm64, System::kMacOs, "arm64-apple-macosx11.0", ".dylib", 16 << 10, "aarch64+dotprod+fp16"},
    {"armv7", &kArm32, System::kLinux, "armv7-unknown-linux-gnueabihf", ".so", 64 << 10, "armv7"},
    {"wasm32", &kWasm, System::kWeb, "wasm32-unknown-unknown", ".wasm", 64, "wasm32"},
};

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
    {"cortex-a7", 0, 32, 128, &kArmV7},  {"cortex-a8", 0, 32, 256, &kArmV7}, {"cortex-a9", 0, 32, 256, &kArmV7},
    {"cortex-a15", 0, 32, 512, &kArmV7}, {"cortex-a35", 0, 32, 128},         {"cortex-a53", 0, 32, 128},
    {"cortex-a55", kArmV82, 32, 128},    {"cortex-a57", 0, 32, 512},         {"cortex-a72", 0, 32, 256},
    {"cortex-a73", 0, 32, 256},          {"cortex-a75", kArmV82, 64, 256},   {"cortex-a76", kArmV82, 64, 512},
    {"cortex-a77", kArmV82, 64, 256},    {"cortex-a78", kArmV82, 32, 256},   {"cortex-a78ae", kArmV82, 64, 256},
    {"cortex-a510", kArmV86, 32, 128},   {"cortex-a710", kArmV86, 32, 256},  {"cortex-a720", kArmV86, 32, 256},
    {"cortex-x1", kArmV82, 64, 1024},    {"neoverse-n1", kArmV82, 64, 1024}, {"neoverse-n2", kArmV86, 64, 1024},
    {"neoverse-v1", kArmV86, 64, 1024},  {"neoverse-v2", kArmV86, 64, 1024},
};

}  // namespace kiln
