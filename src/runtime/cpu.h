#pragma once

#include <cstdint>

#include "runtime/cpu_features.h"
#include "runtime/message.h"

namespace kiln::runtime {

/// Those of this architecture's features in `wanted` that both the CPU and the operating system support. Asks the
/// system for any that needs its permission.
CpuFeatures usable_features(CpuFeatures wanted);

/// Lists what this machine lacks of them.
void write_missing_features(Message& message, CpuFeatures wanted);

/// Names a target that this machine can run, if there is one.
void write_best_target(Message& message);

/// Sets this thread's floating-point mode for a scope: round to nearest and no traps, and perhaps denormals read and
/// written as zero.
template <bool kFlushesDenormals>
class FloatMode {
 public:
  FloatMode() : saved_(read()) { write(kStandard | (kFlushesDenormals ? kFlush : 0)); }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() { write(saved_); }

 private:
#ifdef __aarch64__
  /// FPCR.FZ covers both operands and results.
  static constexpr uint64_t kStandard = 0, kFlush = 1U << 24;
  static uint64_t read() { return __builtin_arm_rsr64("fpcr"); }
  static void write(uint64_t mode) { __builtin_arm_wsr64("fpcr", mode); }
#elif defined(__arm__)
  /// NEON flushes denormals whatever this says.
  static constexpr uint64_t kStandard = 0, kFlush = 1U << 24;
  static uint64_t read() { return __builtin_arm_get_fpscr(); }
  static void write(uint64_t mode) { __builtin_arm_set_fpscr(mode); }
#elif defined(__x86_64__)
  /// MXCSR's masks of all traps, and its bits FTZ and DAZ.
  static constexpr uint64_t kStandard = 0x1F80, kFlush = 0x8040;
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#else
  /// WebAssembly has only the standard mode.
  static constexpr uint64_t kStandard = 0, kFlush = 0;
  static uint64_t read() { return 0; }
  static void write(uint64_t /*mode*/) {}
#endif
  uint64_t saved_;
};

/// IEEE 754's default, for kernels and for calls of a GPU's driver, whose compiler would use the caller's mode and
/// whose new threads would inherit it.
using StandardFloatMode = FloatMode<false>;
using FlushingFloatMode = FloatMode<true>;

/// A short delay for a loop that polls memory.
inline void spin_briefly() {
#if defined(__aarch64__) || defined(__arm__)
  asm volatile("isb");  // `yield` takes no time on cores that have one hardware thread.
#elif defined(__x86_64__)
  asm volatile("pause");
#endif
}

}  // namespace kiln::runtime
