#include "topi/cpu/tile.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "topi/arm/tile.h"

namespace kiln::topi {
namespace {

constexpr int64_t kMostVectors = 8;
constexpr int64_t kMostRows = 12;
constexpr int64_t kMostTurns = 16;
constexpr int64_t kSureTurns = 3;
/// Stands for a size that is not known.
constexpr int64_t kLarge = 4096;

double cycles_to_cover(const Tile& tile, const Dim& rows, const Dim& columns) {
  const int64_t tiles =
      ceil_divide(rows.value_or(kLarge), tile.rows) * ceil_divide(columns.value_or(kLarge), tile.width());
  return static_cast<double>(tiles) * tile.step_cycles();
}

/// V8 makes all the loads of a block before its arithmetic, so a step holds both operands and a product, and unrolled
/// steps would spill. Either kind of spill halves the speed. It unrolls a short loop by itself, block by block.
std::vector<Tile> wasm_tiles() {
  std::vector<Tile> tiles;
  for (int64_t vectors = 1; vectors <= kMostVectors; ++vectors) {
    for (int64_t rows = 1; rows * vectors + rows + vectors + 1 <= kWasm32.vector_registers; ++rows)
      tiles.push_back(
          {.rows = rows, .vectors = vectors, .lanes = kWasm32.vector_bytes / 4, .unrolls = false, .fuses = false});
  }
  return tiles;
}

}  // namespace

double Tile::step_cycles() const {
  if (indexes_lanes) return arm::step_cycles(*this);
  // Two multiply-adds and two loads a cycle, and four cycles before a sum can be added to again. Loads also cost a
  // little when they are not the limit, and past three vectors a step, weights arrive from further away too slowly.
  // Two instructions take twice as long on Intel's cores and ARM's, and no longer on AMD's.
  const auto accumulators = static_cast<double>(rows * vectors) * (fuses ? 1 : 1.5);
  const auto loads = static_cast<double>(rows + vectors);
  return std::max({accumulators / 2, loads / 2, 4.4}) + 0.04 * loads +
         0.4 * static_cast<double>(std::max<int64_t>(vectors - 3, 0));
}

std::vector<Tile> possible_tiles(const Target& target) {
  if (target.registers().is_arm()) return arm::possible_tiles(target.registers());
  if (&target.registers() == &kWasm32) return wasm_tiles();
  // Without FMA the product needs a register of its own.
  const int64_t spare = target.isa == &kX86V2 ? 2 : 1;
  std::vector<Tile> tiles;
  for (int64_t vectors = 1; vectors <= kMostVectors; ++vectors) {
    for (int64_t rows = 1; rows <= kMostRows; ++rows) {
      const int64_t held = rows == 1 ? 0 : vectors;
      if (rows * vectors + held + spare <= target.vector_registers())
        tiles.push_back({rows, vectors, target.float_lanes()});
    }
  }
  return tiles;
}

Tile choose_tile(const std::vector<Tile>& tiles, const Dim& rows, const Dim& columns) {
  Tile best;
  double least = std::numeric_limits<double>::infinity();
  for (const Tile& tile : tiles) {
    if (tile.rows > rows.value_or(kLarge)) continue;
    const double cycles = cycles_to_cover(tile, rows, columns);
    if (cycles < least) {
      least = cycles;
      best = tile;
    }
  }
  return best;
}

Tile tile_knobs(Schedule& schedule, std::vector<Tile> tiles, const Tile& usual, const Dim& rows, const Dim& columns) {
  const auto cycles = [&](const Tile& tile) { return cycles_to_cover(tile, rows, columns); };
  // The tuner is not offered a tile that is estimated this much slower than the default: no estimate is so far off.
  constexpr double kSlowest = 1.35;
  std::erase_if(tiles, [&](const Tile& tile) {
    return tile.rows > rows.value_or(kLarge) || cycles(tile) > kSlowest * cycles(usual);
  });

  Ints choices;
  for (const Tile& tile : tiles) choices.push_back(tile.vectors);
  Tile chosen = usual;
  chosen.vectors = schedule.knob("vectors", usual.vectors, choices);
  std::erase_if(tiles, [&](const Tile& tile) { return tile.vectors != chosen.vectors; });
  choices.clear();
  for (const Tile& tile : tiles) choices.push_back(tile.rows);
  if (chosen.vectors != usual.vectors) chosen.rows = tiles.empty() ? 1 : std::ranges::min(tiles, {}, cycles).rows;
  chosen.rows = schedule.knob("rows", chosen.rows, choices);
  return chosen;
}

Ints piece_sizes(int64_t total, int64_t usual) {
  Ints sizes;
  for (const double scale : {0.125, 0.25, 0.5, 0.7, 1.5, 2.0, 4.0, 8.0}) {
    const auto size = std::clamp<int64_t>(std::lround(scale * static_cast<double>(usual)), 1, total);
    const int64_t pieces = ceil_divide(total, size);
    sizes.push_back(ceil_divide(total, pieces == 1 ? 1 : pieces + pieces % 2));
  }
  return sizes;
}

Value Columns::column(const Value& panel, const Value& vector, const Value& lane) const {
  Value first = panel * static_cast<int>(tile.width()) + vector * static_cast<int>(tile.lanes);
  if (count % tile.width() != 0) first = Halide::min(first, static_cast<int>(count - stored_lanes()));
  return first + lane;
}

int64_t Columns::packed_column(int64_t panel, int64_t position) const {
  return runtime::column_in_group(panel * tile.width() + position, tile.lanes, count);
}

Value row_of(Pipeline& pipeline, const Value& tile, const Value& within, int64_t rows, const Dim& count) {
  const Value first = tile * static_cast<int>(rows);
  if (count.lower_bound() >= rows) return Halide::min(first, pipeline.index(count) - static_cast<int>(rows)) + within;
  return Halide::min(first + within, pipeline.index(count) - 1);
}

Axes with_tile_axes(Axes outer, const Tile& tile) {
  outer.insert(outer.end(), {{"row", tile.rows}, {"vector", tile.vectors}, {"lane", tile.lanes}});
  return outer;
}

void schedule_accumulator(Schedule& schedule, const Stage& consumer, const std::string& loop, const Tile& tile,
                          const std::string& weights, int64_t panel_size) {
  Stage sum = schedule.stage("sum");
  const StageDefinition& definition = sum.definition();
  sum.compute_tile_at(consumer, loop, static_cast<int>(definition.axes.size()) - 3);
  sum.initial().unroll({"row", "vector"}).vectorize("lane");
  Axes domain = definition.domain;
  const int64_t members = domain.back().name == "member" ? domain.back().extent.value() : 1;
  if (members > 1) domain.pop_back();
  Names order;
  for (const Axis& step : domain) order.push_back(step.name);
  order.insert(order.end(), {"row", "vector", "lane"});
  if (members > 1) order.emplace_back("member");
  sum.reorder(order).unroll({"row", "vector"}).vectorize("lane");
  if (members > 1) sum.vectorize_reduction("member");

  const Axis& depth = domain.back();
  if (!tile.unrolls) return;
  if (tile.indexes_lanes && members == 1 && arm::unroll_uneven_depth(sum, depth)) return;
  if (!depth.extent.is_static()) return;
  const int64_t steps = depth.extent.value();
  if (steps <= 7) {
    sum.unroll({depth.name});
    return;
  }
  Ints divisors{1, 2, 3, 4, 8};
  std::erase_if(divisors, [&](int64_t divisor) { return steps % divisor != 0; });
  const int64_t unrolled = schedule.step_knob("unroll", std::min<int64_t>(divisors.back(), 4), divisors);
  sum.split(depth.name, "steps", "step", unrolled, safe_tail(steps, unrolled, false)).unroll({"step"});
  if (weights.empty()) return;
  const int64_t panels_ahead = schedule.step_knob("prefetch", 1, {0, 1, 2});
  if (panels_ahead == 0) return;
  const auto& loops = consumer.definition().update ? consumer.definition().domain : consumer.definition().axes;
  const int64_t reuses = std::ranges::find(loops, loop, &Axis::name)->extent.value_or(kMostTurns);
  // The next panel's prefetches are spread over `turns` iterations. A loop of unknown length may end early, so there
  // they go in the first few.
  const int64_t turns = std::min(reuses, loops.front().extent.is_static() ? kMostTurns : kSureTurns);
  sum.prefetch(weights, "steps", unrolled * tile.width() * members, panels_ahead * panel_size, loop, turns);
}

}  // namespace kiln::topi
