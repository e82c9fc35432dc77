#include "topi/cpu/winograd_plan.h"

#include <algorithm>
#include <cmath>

namespace kiln::topi {
namespace {

// Bytes that one core gets in a cycle, while it also computes.
constexpr double kSharedCacheBytes = 24;
constexpr double kMemoryBytes = 5;
/// The most tiles in a block if the image's size is unknown. A block is transformed whole, however small the image.
constexpr int64_t kMostTilesIfUnknown = 30;

/// The price of the memory that transformed weights take, which is up to 16 times the stored ones'. With AVX2 each
/// megabyte must save some 70 us a run. At a third of that, detectors run 2% faster, and need more memory than they do
/// in ONNX Runtime.
double cycles_per_byte(const Tile& tile) { return 1.6 / static_cast<double>(std::clamp<int64_t>(tile.lanes, 8, 16)); }

double estimate_cycles(const Conv2d& conv, const WinogradPlan& plan, int64_t tiles, const Target& target,
                       const Arithmetic& arithmetic) {
  const auto members = static_cast<double>(arithmetic.members);
  const double bytes = byte_size(arithmetic.input);
  const auto side = static_cast<double>(plan.size + conv.x.phase_taps() - 1);
  const double points = side * side;
  const auto channels = static_cast<double>(conv.channels * conv.x.stride * conv.y.stride);
  // A phase with one tap fewer has nothing to multiply at the last point.
  const double used = conv.x.taps % conv.x.stride == 0 ? 1 : std::pow(1 - 0.5 / side, 2);
  const auto lanes = static_cast<double>(plan.tile.lanes);
  const auto panels = static_cast<double>(ceil_divide(conv.filters, plan.tile.width()));
  const double filters = panels * static_cast<double>(plan.tile.width());
  const int64_t needed = ceil_divide(tiles, plan.tile.rows);
  const int64_t blocks = ceil_divide(needed, plan.groups);
  // With static sizes, a last block is computed whole however few tiles it has.
  const int64_t groups = conv.y.output.is_static() && conv.x.output.is_static() ? blocks * plan.groups : needed;
  const auto computed = static_cast<double>(groups * plan.tile.rows);
  const auto cache = static_cast<double>(target.l2_bytes);

  const double products =
      points * static_cast<double>(groups) * panels * (used * channels / members + 4) * plan.tile.step_cycles();
  const double transforms = computed * points * side * (0.5 * channels * bytes / 4 + 0.4 * filters) / lanes;
  const double weight_bytes = bytes * points * used * channels * filters;
  const double block_bytes = points * static_cast<double>(plan.groups * plan.tile.rows) *
                             (bytes * channels + 4 * static_cast<double>(plan.tile.width()));
  double cycles = products + transforms + cycles_per_byte(plan.tile) * weight_bytes / used;
  // The first block gets the weights from memory, which its own arithmetic partly hides. Only unrolled steps prefetch,
  // and otherwise the first tile waits for them all.
  const double first_products = products / static_cast<double>(plan.tile.unrolls ? blocks : groups);
  cycles += std::max(weight_bytes / kMemoryBytes - 0.7 * first_products, 0.0);
  if (weight_bytes + block_bytes > 0.8 * cache)
    cycles += 0.4 * static_cast<double>(blocks) * weight_bytes / kSharedCacheBytes;
  const double spilled = std::clamp(block_bytes / cache - 0.5, 0.0, 1.0);
  cycles += spilled * 0.4 * bytes * points * computed * channels * (panels + 4) / kSharedCacheBytes;
  // With two threads, one waits while the other does an odd last block.
  if (!plan.shares_panels)
    cycles *=
        1 + 0.5 * (static_cast<double>(ceil_divide(blocks, 2) * 2 * plan.groups) / static_cast<double>(groups) - 1);
  return plan.shares_panels ? cycles * 1.03 : cycles;
}

int64_t count_tiles(const Conv2d& conv, int64_t size) {
  const auto along = [&](const WindowAxis& axis) { return axis.count_tiles(conv.likely(axis.output), size).value(); };
  return conv.batch.value_or(1) * along(conv.y) * along(conv.x);
}

/// The cheapest plan with one of these sizes and register tiles.
WinogradPlan cheapest(const Conv2d& conv, const Target& target, const Arithmetic& arithmetic, const Ints& sizes,
                      const std::vector<Tile>& register_tiles) {
  const bool known = conv.y.output.is_static() && conv.x.output.is_static();
  WinogradPlan best;
  for (const int64_t size : sizes) {
    const int64_t tiles = count_tiles(conv, size);
    for (const Tile& tile : register_tiles) {
      for (int64_t groups = 1; groups <= std::min<int64_t>(ceil_divide(tiles, tile.rows), 20); ++groups) {
        if (!known && groups > 1 && groups * tile.rows > kMostTilesIfUnknown) break;
        const int64_t blocks = ceil_divide(tiles, groups * tile.rows);
        WinogradPlan plan{size, tile, groups, blocks < (known ? 4 : 8)};
        plan.cycles = estimate_cycles(conv, plan, tiles, target, arithmetic);
        if (plan.cycles < best.cycles) best = plan;
      }
    }
  }
  return best;
}

bool beats_direct(const Conv2d& conv, const Arithmetic& arithmetic, const WinogradPlan& best) {
  const int64_t batch = conv.batch.value_or(1);
  const int64_t height = conv.likely(conv.y.output);
  const int64_t width = conv.likely(conv.x.output);
  const Tile tile = choose_tile(arithmetic.tiles, height * width, conv.filters);
  const auto steps = static_cast<double>(ceil_divide(conv.channels, arithmetic.members) * conv.x.taps * conv.y.taps);
  const double direct = std::max(
      steps * tile.step_cycles() *
          static_cast<double>(batch * ceil_divide(height * width, tile.rows) * ceil_divide(conv.filters, tile.width())),
      4 * steps * static_cast<double>(conv.filters) / kMemoryBytes);
  // Winograd's rounding error is larger, which a few microseconds are not worth.
  constexpr double kLeastSaving = 50'000;
  const double stored = cycles_per_byte(tile) * 4 * steps * static_cast<double>(conv.filters);
  return best.cycles < 0.95 * direct + stored - kLeastSaving;
}

}  // namespace

bool suits_winograd(const Conv2d& conv, const Target& target) {
  const auto is_plain = [&](const WindowAxis& axis) {
    return axis.stride == conv.x.stride && (axis.dilation == 1 || axis.stride == 1) && axis.taps == conv.x.taps;
  };
  return conv.groups == 1 && is_plain(conv.y) && is_plain(conv.x) && conv.channels >= target.float_lanes() &&
         conv.x.stride <= 2 && conv.x.phase_taps() >= 2 && conv.x.phase_taps() <= 5;
}

Ints winograd_sizes(const Conv2d& conv) {
  Ints sizes;
  // A tile's inputs are 4 to 6 points a side. With 8, the largest images measure at most 6% faster, and round worse.
  for (const int64_t side : {4, 5, 6}) {
    if (side > conv.x.phase_taps()) sizes.push_back(side - conv.x.phase_taps() + 1);
  }
  return sizes;
}

std::optional<WinogradPlan> plan_winograd(const Conv2d& conv, FusedCall& call, const Ints& sizes,
                                          const Arithmetic& arithmetic, const Arithmetic& direct) {
  const Target& target = call.target();
  const std::vector<Tile>& register_tiles = arithmetic.tiles;
  WinogradPlan plan = cheapest(conv, target, arithmetic, sizes, register_tiles);
  if (!call.is_named_by_trace() && !beats_direct(conv, direct, plan)) return std::nullopt;

  // If a trace changes one knob, the defaults of the later ones are chosen again to suit it.
  Schedule& schedule = call.schedule();
  const int64_t size = schedule.knob("size", plan.size, sizes);
  if (size != plan.size) plan = cheapest(conv, target, arithmetic, {size}, register_tiles);
  const int64_t tiles = count_tiles(conv, size);
  plan = cheapest(conv, target, arithmetic, {size},
                  {tile_knobs(schedule, register_tiles, plan.tile, tiles, conv.filters)});
  plan.groups = schedule.knob("groups", plan.groups, piece_sizes(ceil_divide(tiles, plan.tile.rows), plan.groups));
  plan.shares_panels = schedule.knob("shares_panels", plan.shares_panels ? 1 : 0, {0, 1}) != 0;
  return plan;
}

}  // namespace kiln::topi
