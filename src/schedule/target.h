#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

/// The machine that code is made for.
struct Target {
  enum class Isa : uint8_t { kX86V2, kX86V3, kX86V4 };

  Isa isa = Isa::kX86V3;
  /// Bytes of cache that one core has to itself.
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;

  /// If set, schedules are sized for this level's registers instead, so that a CPU without them can test those
  /// schedules.
  std::optional<Isa> registers_of;

  /// "native" is the best level that this machine has, with its cache sizes. An unknown name is an Error.
  static Target parse(std::string_view name);

  /// "x86-64-v3", which is also LLVM's name for the CPU.
  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::string triple() const;
  [[nodiscard]] int vector_bytes() const;
  [[nodiscard]] int vector_registers() const;
  [[nodiscard]] int float_lanes() const { return vector_bytes() / 4; }
};

}  // namespace kiln
