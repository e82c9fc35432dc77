#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "target/table.h"

namespace kiln {

/// The machine that code is made for: rows of table.h, and perhaps a device beside the CPU.
struct Target {
  enum class Gpu : uint8_t { kNone, kCuda, kOpenCl };

  const Isa* isa = &kX86V3;
  /// Null for the first of the architecture.
  const Platform* named_platform = nullptr;
  /// Beyond those of `isa`.
  CpuFeatures extensions = 0;
  /// LLVM's name for the CPU to schedule instructions for, such as "cortex-a76"; empty for any.
  std::string cpu;
  /// The name of the accelerator beside the CPU, such as "amx"; empty for none.
  std::string accelerator;
  /// A target has an accelerator or a GPU, never both.
  Gpu gpu = Gpu::kNone;
  /// For CUDA, the least compute capability that can run the code, as in sm_87.
  int sm = 0;
  /// Bytes of cache that one core has to itself.
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;

  /// If set, schedules are sized for these registers instead, so that a CPU without them can test those
  /// schedules.
  const Isa* registers_of = nullptr;

  /// If not, every kernel that stays off an accelerator is its reference compute, scheduled automatically.
  bool uses_templates = true;

  /// "native" is the best level that this machine has, with its cache sizes. An unknown name is an Error.
  /// A platform's name alone gives the best of its processors.
  static Target parse(std::string_view name);
  /// The targets of one library. A GPU that is named without a CPU gets what all the CPUs beside it have, so that the
  /// library uses it wherever it runs at all.
  static std::vector<Target> parse_all(const std::vector<std::string>& names);
  /// These two need none of the plugins that `parse` may.
  static bool names_gpu(std::string_view name);
  static std::string_view library_suffix(const std::vector<std::string>& names);

  /// Tells apart any two targets that give other code for one schedule, and parses back.
  [[nodiscard]] std::string name() const;
  /// That without the system, which makes no difference to a schedule.
  [[nodiscard]] std::string processor_name() const;
  /// "cuda+sm_87" or "opencl"; empty for none.
  [[nodiscard]] std::string gpu_name() const;
  [[nodiscard]] bool has_gpu() const { return gpu != Gpu::kNone; }
  /// The CPU alone, without the accelerator or the GPU.
  [[nodiscard]] Target host() const;
  [[nodiscard]] const Platform& platform() const;
  [[nodiscard]] int pointer_bits() const { return isa->architecture->pointer_bits; }
  [[nodiscard]] bool is_arm() const { return isa->is_arm(); }
  [[nodiscard]] CpuFeatures features() const { return isa->features | extensions; }
  [[nodiscard]] bool has(CpuFeature feature) const { return runtime::includes(features(), feature); }
  /// The instruction set that schedules are sized for.
  [[nodiscard]] const Isa& registers() const { return registers_of != nullptr ? *registers_of : *isa; }
  [[nodiscard]] int vector_bytes() const { return registers().vector_bytes; }
  [[nodiscard]] int vector_registers() const { return registers().vector_registers; }
  [[nodiscard]] int float_lanes() const { return vector_bytes() / 4; }
};

}  // namespace kiln
