#pragma once
// The sizes of conv_winograd_1d.cc, and whether it is worth using.

#include <optional>

#include "topi/cpu/tile.h"
#include "topi/cpu/window.h"

namespace kiln::topi {

inline constexpr int kSignalPoints = 6;

/// A window's pieces. The first `full` have `taps` taps, and the rest one fewer, so no product at the last point.
struct Pieces {
  Pieces(int64_t window, int64_t size)
      : taps(kSignalPoints + 1 - size), count(ceil_divide(window, taps)), full(window - count * (taps - 1)) {}

  /// For a tile, a channel and a filter.
  [[nodiscard]] int64_t products() const { return count * (kSignalPoints - 1) + full; }
  [[nodiscard]] Value first_tap(const Value& piece) const {
    return piece * static_cast<int>(taps - 1) + Halide::min(piece, static_cast<int>(full));
  }

  int64_t taps, count, full;
};

struct SignalPlan {
  /// Outputs in a tile.
  int64_t size = 1;
  Tile tile;
  /// Register tiles in a block.
  int64_t groups = 1;
  /// For a short signal: all of it is transformed first, and each task transforms and applies one panel of filters.
  /// Otherwise all the filters are transformed first, and each task takes one block of the signal.
  bool shares_panels = false;
};

/// Empty, with no knob made, if a direct sum would be as fast.
std::optional<SignalPlan> plan_signal(const Conv2d& conv, FusedCall& call);

}  // namespace kiln::topi
