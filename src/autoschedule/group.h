#pragma once
// A *group* is a nest that is stored whole, its root, and the nests that are computed a piece at a time inside it. The
// root is cut into *tasks*, which are the pieces that fit a cache and that threads share.

#include <map>

#include "autoschedule/register_tile.h"

namespace kiln::autoschedule {

struct Machine {
  Target target;
  /// 0 for a library that may meet any number. Its time is then rated as that on one thread plus that on many.
  int threads = 1;

  [[nodiscard]] int most_threads() const { return threads > 0 ? threads : 16; }
};

/// How one nest covers its region.
struct Sweep {
  /// Among the nest's register tiles.
  size_t tile = 0;
  /// Whether the loop along the vector axis is the outermost of those over tiles, and not in its own place.
  bool is_by_panels = false;
  Numbers region;
};

struct Group {
  size_t root = 0;
  /// The extent of a task along each of the root's axes.
  Numbers task;
  /// The nests inside, and the root.
  std::map<size_t, Sweep> sweeps;
  /// Whether neighbouring tasks share their place along the root's vector axis, as `Sweep::is_by_panels` has tiles do.
  bool is_by_panels = false;
  double cycles = 0;
  bool is_parallel = false;
};

/// How many elements of its last axis a constant nest should store together, if `read` is the read of it by this tile.
double panel_for(const Nest& constant, const Read& read, const RegisterTile& tile);

/// Estimates the time of groups.
class GroupModel {
 public:
  GroupModel(const std::vector<Nest>& nests, const Machine& machine);

  [[nodiscard]] const std::vector<Nest>& nests() const { return nests_; }
  [[nodiscard]] const Machine& machine() const { return machine_; }
  [[nodiscard]] const std::vector<RegisterTile>& tiles(size_t nest) const { return tiles_[nest]; }
  /// Leaves a nest only this tile, and the small ones.
  void prefer(size_t nest, size_t tile) { preferred_[nest] = tile; }
  [[nodiscard]] std::optional<size_t> preferred(size_t nest) const;

  /// Given the root's tile, its task, and which nests are inside, chooses the sweeps and sets `cycles`.
  void rate(Group& group) const;

 private:
  class Rating;

  const std::vector<Nest>& nests_;
  Machine machine_;
  std::vector<std::vector<RegisterTile>> tiles_;
  std::map<size_t, size_t> preferred_;
};

}  // namespace kiln::autoschedule
