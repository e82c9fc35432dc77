#pragma once
// Describes a matrix accelerator to the compiler. docs/guide/adding-an-accelerator.md is the guide, and
// examples/scratchpad a whole description.

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "kiln/error.h"

namespace kiln {

/// A unit beside each CPU core, which the core's thread drives through intrinsics.
struct Accelerator {
  /// An on-chip buffer. Only intrinsics can touch it, and the compiler assigns its addresses.
  struct Memory {
    std::string name;
    int64_t bytes = 0;
    /// Every operand's address is a multiple of this.
    int64_t alignment = 1;
    /// For a register file, whose addresses are part of the instruction.
    bool constant_addresses = false;
  };

  /// A matrix that an intrinsic reads or writes. On chip it is dense. In main memory its rows are any distance apart.
  struct Operand {
    std::string name;
    /// Such as "f32", "bf16", "i32", "i8" or "u8".
    std::string type;
    int64_t rows = 0, columns = 0;
    /// The name of a Memory; empty for main memory.
    std::string memory;
  };

  struct Loop {
    std::string name;
    int64_t extent = 0;
  };

  /// An instruction, and the loop nest that it stands for.
  struct Intrinsic {
    std::string name;
    std::vector<Operand> operands;
    /// Outermost first.
    std::vector<Loop> loops;
    /// The statement inside the loops, such as "c[m, n] += f32(a[m, 2*k + p]) * f32(b[k, 2*n + p])". It may use `=` or
    /// `+=`, numbers, + - *, min, max, and a type's name as a conversion. Indices are sums of multiples of the loops.
    std::string compute;
  };

  /// Bounds on one quantity of a call. See the guide for each operator's quantities.
  struct Constraint {
    std::string quantity;
    int64_t least = 0;
    int64_t most = std::numeric_limits<int64_t>::max();
    int64_t multiple_of = 1;
  };

  /// An operator that the accelerator accepts. One may be listed several times, and the first entry that fits is used.
  struct Operator {
    /// "matmul", "conv" or "upsampling".
    std::string name;
    /// For a product, the intrinsic that multiplies. For upsampling, the one that copies a tile on chip. The copies and
    /// fills that go with it are found among the intrinsics by their computes.
    std::string intrinsic;
    std::vector<Constraint> constraints;
  };

  /// What `--target` calls it.
  std::string name;
  /// The CPU target that it comes with. If empty, it is "native", or what precedes the name, as in "aarch64+NAME".
  std::string host;
  std::vector<Memory> memories;
  std::vector<Intrinsic> intrinsics;
  std::vector<Operator> operators;

  /// An LLVM module, as text or bitcode, with a function named after each intrinsic:
  ///
  ///   ptr @NAME(ptr %state, ...)
  ///
  /// An operand on chip adds an i32 address in bytes, and one in main memory a ptr and an i64 distance between rows in
  /// bytes. The result is null, or a message with which the run fails. If the module defines `ptr @begin(ptr %state)`
  /// and `ptr @end(ptr %state)`, each thread calls them before and after a stretch of intrinsics.
  std::string llvm;
  /// LLVM's names for the CPU features that those functions need, such as "+amx-tile,+amx-bf16".
  std::string llvm_features;
  /// The size of `%state`, which is uninitialised at `begin`, lasts until `end`, and is aligned to 16 bytes.
  int64_t state_bytes = 0;
  /// Makes kernels check that each operand in main memory lies inside its buffer, and marks reports as simulated.
  bool simulated = false;
};

/// Makes `description.name` a target of this process. Throws Error if the description contradicts itself, or if a
/// different one has its name.
void add_accelerator(const Accelerator& description);

}  // namespace kiln
