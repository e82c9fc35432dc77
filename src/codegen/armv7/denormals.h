#pragma once
// The NEON of armv7 reads and writes a float32 denormal as 0, whatever the thread's mode is. Its scalar unit does not.

namespace llvm {
class Function;
}

namespace kiln {

/// Leaves to NEON only the arithmetic to which a denormal cannot matter, and does the rest lane by lane or on integers:
///
///   p * x + 0.5    NEON: the constant swallows a denormal
///   sum + x * w    NEON if the kernel `sums_products`, inside which a denormal may count as 0
///   x * y, x + y   lane by lane
///   x < 0          as integers
///
/// It must still see the calls of topi::kNegativeZero, which show where one node's arithmetic ends.
void keep_denormals(llvm::Function& function, bool sums_products);

}  // namespace kiln
