#include "topi/arm/tile.h"

#include <algorithm>

namespace kiln::topi::arm {
namespace {

constexpr int64_t kLanes = 4;
constexpr int64_t kMostVectors = 12;
constexpr int64_t kMostRows = 12;

}  // namespace

std::vector<Tile> possible_tiles(const Isa& isa) {
  // For an in-order core LLVM starts loads early, and spills a tile that needs 31 of 32 registers.
  const int64_t registers = isa.vector_registers - (&isa == &kAarch64 ? 3 : 2);
  std::vector<Tile> tiles;
  for (int64_t vectors = 1; vectors <= kMostVectors; ++vectors) {
    for (int64_t rows = 1; rows <= kMostRows && rows * vectors + rows + vectors <= registers; ++rows) {
      tiles.push_back({.rows = rows, .vectors = vectors, .lanes = kLanes, .indexes_lanes = true});
    }
  }
  return tiles;
}

double step_cycles(const Tile& tile) {
  // Two multiply-adds a cycle, and four cycles before a sum can be added to again. In llvm-mca's model of the N1, the
  // front end sustains 2.5 operations a cycle in these loops, which spend 6 on counting. A load that is not the limit
  // still costs a little, and more on in-order cores, which cannot hide it.
  const auto products = static_cast<double>(tile.rows * tile.vectors);
  const double loads = static_cast<double>(tile.rows) / kLanes + static_cast<double>(tile.vectors);
  return std::max({products / 2, (products + loads + 6.0 / kLanes) / 2.5, 4.4}) + 0.1 * loads;
}

bool unroll_uneven_depth(Stage& sum, const Axis& depth) {
  if (depth.extent.is_static() && depth.extent.value() % kLanes == 0) return false;
  if (depth.extent.is_static() && depth.extent.value() < 4 * kLanes) {
    sum.unroll({depth.name});
  } else {
    // Peeling leaves the test for the end to a last, partial turn.
    sum.split(depth.name, "steps", "step", kLanes, Tail::kGuard).unroll({"step"}).peel_borders("steps");
  }
  return true;
}

}  // namespace kiln::topi::arm
