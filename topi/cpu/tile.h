#pragma once
// The register tile that every matrix product shares: rows x vectors accumulators, updated by one broadcast element of
// the left operand for each row and one vector of the right operand for each column.

#include <cstdint>

#include "topi/variant.h"

namespace kiln::topi {

struct Tile {
  int64_t rows = 1, vectors = 1, lanes = 1;
  /// The left operand is loaded as vectors too, and multiplied lane by lane: see topi/arm/tile.h.
  bool indexes_lanes = false;
  /// Unset where each unrolled step of each row would take a register.
  bool unrolls = true;
  /// Unset where a product and its sum are two instructions.
  bool fuses = true;

  [[nodiscard]] int64_t width() const { return vectors * lanes; }
  /// The cycles that one step of the reduction takes.
  [[nodiscard]] double step_cycles() const;
};

/// Up to so many rows, a product waits for its weights to arrive from memory, and takes the rows one at a time.
inline constexpr int64_t kFewRows = 4;

inline int64_t ceil_divide(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// The tiles that fit the target's registers.
std::vector<Tile> possible_tiles(const Target& target);
/// The tile that covers rows x columns in the fewest cycles. A size that is not known counts as large.
Tile choose_tile(const std::vector<Tile>& tiles, const Dim& rows, const Dim& columns);
inline Tile choose_tile(const Target& target, const Dim& rows, const Dim& columns) {
  return choose_tile(possible_tiles(target), rows, columns);
}
/// Makes the knobs "vectors" and "rows", whose choices are the tiles that suit rows x columns.
Tile tile_knobs(Schedule& schedule, std::vector<Tile> tiles, const Tile& usual, const Dim& rows, const Dim& columns);
inline Tile tile_knobs(Schedule& schedule, const Target& target, const Tile& usual, const Dim& rows,
                       const Dim& columns) {
  return tile_knobs(schedule, possible_tiles(target), usual, rows, columns);
}
/// The choices for a knob that cuts `total` into pieces: sizes around `usual` that leave the pieces even.
Ints piece_sizes(int64_t total, int64_t usual);

/// The columns of a product, dealt into vectors. A last vector that would overrun is moved back to overlap its
/// neighbour, so no store needs a mask.
struct Columns {
  int64_t count;
  Tile tile;

  [[nodiscard]] int64_t panels() const { return ceil_divide(count, tile.width()); }
  /// How many lanes of a vector are stored.
  [[nodiscard]] int64_t stored_lanes() const { return std::min(count, tile.lanes); }
  [[nodiscard]] Value column(const Value& panel, const Value& vector, const Value& lane) const;
  /// The column that a position of a packed panel holds; past the end, the last.
  [[nodiscard]] int64_t packed_column(int64_t panel, int64_t position) const;
};

/// Row `within` of tile `tile` among `count` rows, never past the end: the last tile repeats rows instead.
Value row_of(Pipeline& pipeline, const Value& tile, const Value& within, int64_t rows, const Dim& count);

/// The last three axes of an accumulator: "row", "vector" and "lane".
Axes with_tile_axes(Axes outer, const Tile& tile);

/// Keeps the stage "sum" in registers, inside `loop` of `consumer`. If the weights that it reads are too large to stay
/// in cache, `weights` names their buffer, and what lies `panel_size` elements ahead is prefetched.
void schedule_accumulator(Schedule& schedule, const Stage& consumer, const std::string& loop, const Tile& tile,
                          const std::string& weights = {}, int64_t panel_size = 0);

}  // namespace kiln::topi
