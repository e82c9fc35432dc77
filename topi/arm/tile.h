#pragma once
// NEON's register tiles. Its multiply-add takes one factor from a lane of a register, so a row of the left operand is
// loaded four steps at a time and never broadcast:
//
//   for steps:                    # four at a time
//     left[row] = 4 floats        # a register for each row
//     for step in 0..3:
//       right[vector] = 4 floats  # a register for each vector
//       sum[row, vector] += right[vector] * left[row][step]
//
// The schedule unrolls the four steps, and codegen/lane_loads.h joins their loads.

#include <vector>

#include "topi/cpu/tile.h"

namespace kiln::topi::arm {

/// The tiles whose sums and operands fit the 32 registers together.
std::vector<Tile> possible_tiles(const Isa& isa);

/// The cycles that one step of the reduction takes on a Cortex-A76 or Neoverse N1.
double step_cycles(const Tile& tile);

/// Unrolls a reduction whose length is not known to be a multiple of four, and gives true. Leaves any other alone.
bool unroll_uneven_depth(Stage& sum, const Axis& depth);

}  // namespace kiln::topi::arm
