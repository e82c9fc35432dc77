#include "autoschedule/tile_shapes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

namespace kiln::autoschedule {
namespace {

/// Offers `visit` each way to unroll up to two axes beside the vector's.
void for_each_unrolling(const Nest& nest, Numbers sizes, size_t vector_axis, double most,
                        const std::function<void(const Numbers&)>& visit, size_t first = 0, int axes_left = 2) {
  visit(sizes);
  for (size_t axis = first; axes_left > 0 && axis < nest.axes; ++axis) {
    if (axis == vector_axis) continue;
    for (const int size : {2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14}) {
      if (size > most || size > nest.extents[axis]) break;
      sizes[axis] = size;
      for_each_unrolling(nest, sizes, vector_axis, most / size, visit, axis + 1, axes_left - 1);
    }
    sizes[axis] = 1;
  }
}

class TileFinder {
 public:
  TileFinder(const std::vector<Nest>& nests, size_t number, const Target& target)
      : nests_(nests),
        nest_(nests[number]),
        target_(target),
        rate_(tile_rater(nests, number, target)),
        reduces_(nest_.bodies.size() > 1),
        whole_vector_(target.vector_bytes() / static_cast<double>(nest_.bytes)),
        small_{rate_({Numbers(nest_.axes, 1)})} {}

  std::vector<RegisterTile> run() {
    for (size_t axis = 0; axis < nest_.axes; ++axis) add_along(axis);
    std::erase_if(tiles_, is_too_much_code);
    if (!reduces_) {
      drop_poor_transposes();
      add_with_last_axis();
    }
    std::vector<RegisterTile> kept = likeliest();
    kept.insert(kept.end(), small_.begin(), small_.end());
    return kept;
  }

 private:
  [[nodiscard]] Numbers one_row(size_t axis, double width) const {
    Numbers sizes(nest_.axes, 1);
    sizes[axis] = width;
    return sizes;
  }

  void add_unrollings(size_t axis, double lanes, int vectors) {
    for_each_unrolling(nest_, one_row(axis, vectors * lanes), axis, reduces_ ? target_.vector_registers() / vectors : 1,
                       [&](const Numbers& sizes) { tiles_.push_back(rate_({sizes, axis, lanes})); });
  }

  void add_along(size_t axis) {
    const double extent = nest_.extents[axis];
    if (extent < 2) return;
    const double widest = std::min(static_cast<double>(std::bit_floor(static_cast<uint64_t>(extent))), whole_vector_);
    if (widest < extent && extent < whole_vector_ && !nest_.is_open(axis)) add_unrollings(axis, extent, 1);
    const int most_vectors = reduces_ ? 16 : nest_.is_open(axis) ? 1 : 4;
    for (const double lanes : {widest, widest / 2}) {
      if (lanes < 2 || (lanes < widest && std::fmod(extent, widest) == 0)) continue;
      for (const int vectors : {1, 2, 3, 4, 5, 6, 8, 12, 16}) {
        if (vectors * lanes > extent || vectors > most_vectors) break;
        if (lanes == widest && vectors <= 2) small_.push_back(rate_({one_row(axis, vectors * lanes), axis, lanes}));
        add_unrollings(axis, lanes, vectors);
      }
    }
  }

  void add_with_last_axis() {
    constexpr double kShortAxis = 8;
    if (nest_.axes < 2) return;
    const size_t last = nest_.axes - 1;
    if (nest_.extents[last] < 2 || nest_.extents[last] >= kShortAxis || nest_.extents[last - 1] < whole_vector_) return;
    if (nest_.is_open(last - 1) || nest_.is_open(last)) return;
    Numbers sizes = one_row(last - 1, whole_vector_);
    sizes[last] = nest_.extents[last];
    tiles_.push_back(rate_({sizes, last - 1, whole_vector_, true}));
  }

  /// Unrolling a long body gains little, and LLVM then takes seconds over it.
  static bool is_too_much_code(const RegisterTile& tile) {
    constexpr double kMostCode = 600;
    return tile.code > kMostCode &&
           std::reduce(tile.sizes.begin(), tile.sizes.end(), 1.0, std::multiplies<>()) > tile.lanes;
  }

  /// A transpose is bound by memory, where lines that are written piecemeal, or many that are read at once, cost more
  /// than the instructions tell.
  void drop_poor_transposes() {
    const auto is_in_order = [&](const RegisterTile& tile) { return nest_.is_stored_in_order(axis_of(tile)); };
    const bool can_write_lines = std::ranges::any_of(
        tiles_, [&](const RegisterTile& tile) { return is_in_order(tile) && tile.lanes >= whole_vector_; });
    std::erase_if(tiles_, [&](const RegisterTile& tile) {
      return (can_write_lines && !is_in_order(tile)) || (tile.gathers && tile.sizes[axis_of(tile)] > 2 * tile.lanes);
    });
  }

  /// Only a small tile may have none.
  static size_t axis_of(const RegisterTile& tile) { return tile.vector_axis.value_or(0); }

  /// A constant is stored in panels only for a width that divides it, so other widths must not crowd those out.
  [[nodiscard]] double cycles_for_all(const RegisterTile& tile) const {
    constexpr double kWithoutPanels = 1.3;
    const double extent = nest_.extents[axis_of(tile)];
    const auto misses_panels = [&](size_t source) {
      return nests_[source].is(Nest::Kind::kConstant) && nests_[source].extents.back() == extent &&
             std::fmod(extent, tile.sizes[axis_of(tile)]) != 0;
    };
    return tile.count(nest_.extents) * tile.cycles *
           (std::ranges::any_of(nest_.sources, misses_panels) ? kWithoutPanels : 1);
  }

  /// Tiles of one width differ little in what they ask of the caches, so each width gets only a few places.
  std::vector<RegisterTile> likeliest() {
    constexpr size_t kMostTiles = 12;
    constexpr int kMostOfWidth = 3;
    std::ranges::sort(tiles_, {}, [&](const RegisterTile& tile) { return cycles_for_all(tile); });
    std::vector<RegisterTile> kept;
    std::map<std::pair<size_t, double>, int> of_width;
    for (const RegisterTile& tile : tiles_) {
      if (kept.size() == kMostTiles || cycles_for_all(tile) > 2.5 * cycles_for_all(tiles_.front())) break;
      if (++of_width[{axis_of(tile), tile.sizes[axis_of(tile)]}] <= kMostOfWidth) kept.push_back(tile);
    }
    return kept;
  }

  const std::vector<Nest>& nests_;
  const Nest& nest_;
  const Target& target_;
  TileRater rate_;
  bool reduces_;
  double whole_vector_;
  std::vector<RegisterTile> tiles_, small_;
};

}  // namespace

std::vector<RegisterTile> register_tiles(const std::vector<Nest>& nests, size_t number, const Target& target) {
  const Nest& nest = nests[number];
  if (nest.is_tiled()) return TileFinder(nests, number, target).run();
  constexpr double kCyclesForStep = 8;
  double steps = 1;
  for (size_t loop = nest.axes; loop < nest.extents.size(); ++loop) steps *= nest.extents[loop];
  return {{.sizes = Numbers(nest.axes, 1), .cycles = kCyclesForStep * steps}};
}

}  // namespace kiln::autoschedule
