#include "topi/cpu/winograd_1d_plan.h"

#include <algorithm>
#include <numeric>

namespace kiln::topi {
namespace {

/// The height of a register tile for a short signal, which may leave much of its last one empty.
constexpr int64_t kRowsIfShort = 6;

/// In operations on vectors, as an estimate.
double work_of(const Conv2d& conv, int64_t size, int64_t length, int64_t lanes) {
  const Pieces pieces(conv.x.taps, size);
  const int64_t channels = ceil_divide(conv.channels, lanes), filters = ceil_divide(conv.filters, lanes);
  const int64_t transforms = 30 * (pieces.count * channels + filters);
  const int64_t guard = 2 * (size + conv.x.taps) * channels + 100;
  const int64_t tiles = ceil_divide(length, kRowsIfShort * size * conv.x.dilation) * kRowsIfShort * conv.x.dilation;
  const auto weights = static_cast<double>(conv.channels * filters);
  return static_cast<double>(tiles) *
             (static_cast<double>(pieces.products()) * weights + static_cast<double>(transforms + guard)) +
         40 * static_cast<double>(pieces.count) * weights;
}

}  // namespace

std::optional<SignalPlan> plan_signal(const Conv2d& conv, FusedCall& call) {
  // As an image would have pixels.
  const int64_t length = conv.x.output.value_or(conv.likely(conv.x.output) * conv.likely(conv.x.output));
  const int64_t lanes = call.target().float_lanes();
  Ints sizes{3, 4, 5};
  std::erase_if(sizes, [&](int64_t size) { return Pieces(conv.x.taps, size).full < 1; });
  const auto work = [&](int64_t size) { return work_of(conv, size, length, lanes); };
  const int64_t best = std::ranges::min(sizes, {}, work);
  // The rounding error is larger, which a few microseconds are not worth.
  constexpr double kLeastSaving = 50'000;
  const double direct =
      static_cast<double>(length) * static_cast<double>(conv.x.taps * conv.channels * ceil_divide(conv.filters, lanes));
  if (!call.is_named_by_trace() && work(best) > 0.9 * direct - kLeastSaving) return std::nullopt;

  Schedule& schedule = call.schedule();
  SignalPlan plan{.size = schedule.knob("size", best, sizes)};
  const int64_t count = ceil_divide(length, plan.size * conv.x.dilation);
  constexpr int64_t kMostTilesIfShort = 256, kTilesForEachPanel = 96, kTilesInBlock = 24;
  const bool is_short = count <= kMostTilesIfShort;
  const bool shares_panels = conv.batch.value_or(1) * conv.x.dilation * ceil_divide(count, kTilesForEachPanel) <= 3;
  plan.shares_panels = schedule.knob("shares_panels", shares_panels ? 1 : 0, {0, 1}) != 0;
  const Dim rows = conv.x.output.is_static() ? Dim(count) : conv.x.output;
  std::vector<Tile> tiles = possible_tiles(call.target());
  if (is_short && !rows.is_static()) std::erase_if(tiles, [](const Tile& tile) { return tile.rows > kRowsIfShort; });
  plan.tile = tile_knobs(schedule, tiles, choose_tile(tiles, rows, conv.filters), rows, conv.filters);
  const int64_t needed = ceil_divide(count, plan.tile.rows) * std::min(conv.x.dilation, kTilesInBlock);
  const int64_t most = ceil_divide(plan.shares_panels ? kTilesForEachPanel : kTilesInBlock, plan.tile.rows);
  int64_t groups = ceil_divide(needed, ceil_divide(needed, most));
  const auto phases = [&](int64_t choice) { return std::gcd(conv.x.dilation, choice * plan.tile.rows); };
  for (int64_t more = groups + 1; more <= std::min(needed, 2 * most + 1); ++more) {
    if (phases(more) > phases(groups)) groups = more;
  }
  plan.groups = schedule.knob("groups", groups, piece_sizes(needed, groups));
  return plan;
}

}  // namespace kiln::topi
