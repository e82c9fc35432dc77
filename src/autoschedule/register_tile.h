#pragma once
// The innermost piece of a nest: a few vectors along one axis, for a few values of up to two others.

#include <functional>

#include "autoschedule/nest.h"
#include "target/target.h"

namespace kiln::autoschedule {

inline constexpr int kLineBytes = 64;

struct RegisterTile {
  /// The tile's extent along each axis.
  Numbers sizes;
  std::optional<size_t> vector_axis;
  double lanes = 1;
  /// Whether the short last axis lies in the vectors too, as the channels of pixels do.
  bool spans_last_axis = false;
  /// To compute and store one tile, if everything that it reads is in the first-level cache.
  double cycles = 0;
  /// The instructions of its innermost body, with the copies that peeling makes of it.
  double code = 0;
  /// Whether an index is clamped along the vector axis, so that the loop's borders should be peeled.
  bool has_borders = false;
  /// Whether it reads some vector lane by lane, as a transpose does.
  bool gathers = false;

  /// How many tiles cover these extents.
  [[nodiscard]] double count(const Numbers& extents) const;
};

/// Given a tile's shape, fills in the rest of it.
using TileRater = std::function<RegisterTile(RegisterTile)>;
/// For `nests[number]`. It refers to the nests and the target.
TileRater tile_rater(const std::vector<Nest>& nests, size_t number, const Target& target);

/// The distinct addresses that loops reach, as runs of neighbouring elements.
struct Reach {
  double elements = 1, run = 1, runs = 1;
  /// From the first address to the last.
  double width = 0;
};
/// Elements that lie at most `gap` apart are one run.
Reach reach_of(const Numbers& strides, const Numbers& spans, double gap);

}  // namespace kiln::autoschedule
