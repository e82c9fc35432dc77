#pragma once
// A kernel as one thread of a GPU runs it, in the small part of Halide's IR that each API's writer must know.
//
// Values are scalars: bool, integers of 8 to 64 bits, float32 and float64. Arithmetic on signed integers of 32 bits or
// more never overflows, and on other integers it wraps. Float arithmetic is IEEE's, except that a multiply may fuse
// with an add. Names are C identifiers, and no name hides another.
//
//   Expr   IntImm, UIntImm, FloatImm (perhaps infinite or NaN), Variable, Let, Cast (never to bool; from float to
//          integer it truncates, and is arbitrary out of range), Reinterpret, Add, Sub, Mul, Div (of floats), EQ, NE,
//          LT, LE (of numbers; only NE is true of NaN), And, Or, Not, Select (either side may be evaluated), Load, Call
//   Call   the intrinsics div_round_to_zero and mod_round_to_zero (the divisor is never 0, nor -1 with the least
//          dividend), shift_left and shift_right (the count has the value's type, and is from 0 to its bits less one),
//          bitwise_and, bitwise_or, bitwise_xor and bitwise_not (never of bools);
//          a PureExtern with a name from kMathFunctions, of either float type, or kNegativeZero
//   Stmt   LetStmt, Block, serial For (its extent may be 0 or less), IfThenElse, Store, and Evaluate, either of the
//          Extern kBarrier or of a constant
//
// A Load or Store names a Buffer or an Array, has that one's type and an int32 index, and has no predicate.

#include <Halide.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::gpu {

/// int32 variables: the thread's number in its block, and the block's.
inline constexpr const char* kThread = "thread_index";
inline constexpr const char* kBlock = "block_index";
/// Waits for every thread of the block, and then sees what they wrote to shared arrays.
inline constexpr const char* kBarrier = "barrier";
/// A float32 -0.0 that no compiler can fold. Adding it rounds a product, which then cannot fuse with another sum.
inline constexpr const char* kNegativeZero = "kiln_negative_zero";

/// As C names them for double. `pow` and `fmod` take two arguments, and `rint` rounds ties to even.
inline constexpr std::string_view kMathFunctions[] = {
    "acos", "acosh", "asin", "asinh", "atan",  "atanh", "ceil", "cos", "cosh", "erf",  "exp", "expm1",
    "fabs", "floor", "fmod", "log",   "log1p", "pow",   "rint", "sin", "sinh", "sqrt", "tan", "tanh"};

/// An argument in the GPU's main memory. No element that is written is reached through another Buffer too.
struct Buffer {
  std::string name;
  /// Never bool.
  Halide::Type type;
  /// Of its first element, in bytes.
  int alignment = 1;
  bool is_written = false;
};

/// Uninitialised, and to be aligned to 16 bytes.
struct Array {
  std::string name;
  /// Never bool.
  Halide::Type type;
  int64_t size = 0;
};

struct Entry {
  std::string name;
  /// Exactly so many run it in each block.
  int64_t threads = 1;
  /// One of each for every block, and for every thread.
  std::vector<Array> shared, local;
  Halide::Internal::Stmt body;
};

/// Every entry takes the buffers, and then the scalars, which are int64 variables.
struct Program {
  std::vector<Buffer> buffers;
  std::vector<std::string> scalars;
  std::vector<Entry> entries;
};

}  // namespace kiln::gpu
