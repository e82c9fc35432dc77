#pragma once
// Decoded kernels, and the block that runs each of their instructions for many threads at once.

#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <string>
#include <type_traits>
#include <vector>

#include "status.h"
#include "syntax.h"

namespace simulator {

/// Fills memory that nothing has written. As any float it is NaN, which spreads to the results.
inline constexpr uint8_t kGarbage = 0xff;

/// Allocations by their device addresses.
using GlobalMemory = std::map<uint64_t, std::vector<uint8_t>>;

/// The threads that run together, as ascending ranges.
struct Range {
  size_t begin, end;
};
using Threads = std::vector<Range>;

/// The number of a register. Literals and special registers have one too.
using Slot = uint32_t;
/// The special registers come first: x, y and z of %tid, %ntid, %ctaid and %nctaid.
inline constexpr Slot kSpecialSlots = 12;

struct Block;
struct Instruction;
using Handler = void (*)(Block&, const Instruction&, const Threads&);

enum class Flow { kNext, kJump, kJumpIf, kJumpUnless, kBarrier, kExit, kTrap };

struct Instruction {
  Handler run = nullptr;
  /// A result and its sources, an address and its elements, or a jump's predicate.
  std::array<Slot, 5> slots = {};
  Flow flow = Flow::kNext;
  Space space = Space::kGeneric;
  /// Added to an address, or else where a jump goes.
  int64_t offset = 0;
  int line = 0;
};

/// Variables lie far apart, so that an index that leaves one does not reach the next.
inline constexpr int kVariableShift = 22;
inline uint64_t variable_address(size_t index) { return (index + 1) << kVariableShift; }
/// What a generic address adds to one in that space. No host address is as large.
inline uint64_t window(Space space) { return space == Space::kGlobal ? 0 : static_cast<uint64_t>(space) << 56; }

struct Kernel {
  std::string name;
  uint64_t most_threads = 0;
  std::vector<uint64_t> required_threads;
  std::vector<Instruction> code;
  Slot slot_count = kSpecialSlots;
  std::map<uint64_t, Slot> literals;
  /// The parameters come first.
  std::vector<Variable> variables;
  size_t parameter_count = 0;
  /// The bytes of the narrowest access that may reach shared memory, up to 4.
  uint64_t shared_grain = 4;
};

/// Throws at anything that it does not know.
Kernel decode(const Syntax& module, const std::string& entry);

struct Launch {
  std::array<uint32_t, 3> grid, block;
  std::vector<std::vector<uint8_t>> arguments;
  bool checks_races = true;
};

void run_kernel(const Kernel& kernel, const Launch& launch, GlobalMemory& memory);

/// Who last touched some shared memory. Each start of a block and each barrier begins a phase.
struct Touch {
  static constexpr uint32_t kSeveral = -1;
  uint32_t write_phase = 0, read_phase = 0, writer = 0, reader = 0;
};

/// A register's halves lie apart, so that 32-bit work touches only one. Narrower values are extended to 32 bits.
struct Register {
  uint32_t *low, *high;

  template <class T>
  T get(size_t thread) const {
    if constexpr (sizeof(T) == 8) return std::bit_cast<T>(low[thread] | uint64_t{high[thread]} << 32);
    if constexpr (sizeof(T) == 4) return std::bit_cast<T>(low[thread]);
    if constexpr (sizeof(T) < 4) return static_cast<T>(low[thread]);
  }

  template <class T>
  void set(size_t thread, T value) const {
    if constexpr (sizeof(T) == 8) {
      low[thread] = std::bit_cast<uint64_t>(value);
      high[thread] = std::bit_cast<uint64_t>(value) >> 32;
    }
    if constexpr (sizeof(T) == 4) low[thread] = std::bit_cast<uint32_t>(value);
    if constexpr (sizeof(T) < 4) low[thread] = value;
  }
};

struct Block {
  const Kernel& kernel;
  GlobalMemory& global;
  size_t thread_count;
  std::vector<uint32_t> low, high;
  /// For each of the kernel's variables. A local one has a copy for each thread.
  std::vector<std::vector<uint8_t>> storage;
  /// For each grain of the shared ones, if races are checked.
  std::vector<std::vector<Touch>> touches;
  uint32_t first_phase = 0, phase = 0;

  Register operator[](Slot slot) { return {&low[slot * thread_count], &high[slot * thread_count]}; }
};

}  // namespace simulator
