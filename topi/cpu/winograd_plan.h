#pragma once

#include <limits>
#include <optional>

#include "topi/cpu/product.h"
#include "topi/cpu/window.h"

namespace kiln::topi {

struct WinogradPlan {
  /// The side of a tile of outputs.
  int64_t size = 0;
  Tile tile;
  /// Register tiles in a block.
  int64_t groups = 0;
  /// Too few blocks to share out: they are transformed first, and the threads share the panels of weights too.
  bool shares_panels = false;
  double cycles = std::numeric_limits<double>::infinity();
};

bool suits_winograd(const Conv2d& conv, const Target& target);
/// The sides of a tile of outputs for which there is a transform.
Ints winograd_sizes(const Conv2d& conv);

/// The cheapest way to do `conv` by Winograd's method, as far as the schedule's knobs leave a choice. Empty if there is
/// none, or if the direct convolution should be as fast and the call does not insist.
std::optional<WinogradPlan> plan_winograd(const Conv2d& conv, FusedCall& call, const Ints& sizes,
                                          const Arithmetic& arithmetic, const Arithmetic& direct);

}  // namespace kiln::topi
