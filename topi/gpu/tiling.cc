// The cost model counts the cycles of one multiprocessor. Its constants are round figures for NVIDIA's recent
// architectures, and have not been fitted to measurements.
#include "topi/gpu/tiling.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "schedule/launch.h"
#include "topi/cpu/tile.h"
#include "topi/gpu/machine.h"

namespace kiln::topi::gpu {
namespace {

constexpr int64_t kQuadBytes = 16;
constexpr int64_t kMostSlices = 32;
constexpr int64_t kMostSplits = 64;

constexpr double kSchedulers = 4;
/// Cycles for a warp's 128-bit access to shared memory or L1: when its threads read one address, and when they differ.
constexpr double kBroadcastCycles = 2.5;
constexpr double kCopyCycles = 4;
constexpr double kQuadsPerCycle = 2;
constexpr double kLatency = 600;
constexpr double kBarrierCycles = 100;
constexpr double kLaunchCycles = 6000;

double real(int64_t count) { return static_cast<double>(count); }

/// Quads of each operand that a thread copies in a step.
int64_t left_copies(const Tiling& tiling) {
  return ceil_divide(tiling.height() * tiling.step_depth() / kQuad, tiling.threads());
}
int64_t right_copies(const Tiling& tiling) {
  return ceil_divide(tiling.width() * tiling.step_depth() / kQuad, tiling.threads());
}
int64_t copied_elements(const Tiling& tiling) { return (left_copies(tiling) + right_copies(tiling)) * kQuad; }

/// Blocks that a multiprocessor holds at once.
int64_t resident_blocks(const Tiling& tiling, const ProductProfile& product) {
  const int64_t registers = (tiling.rows * tiling.vectors + tiling.rows + 2 * tiling.vectors) * kQuad +
                            std::min(copied_elements(tiling), kMostLoadsAhead) + 32;
  return std::max<int64_t>(std::min({(64 << 10) / (registers * tiling.threads()),
                                     (64 << 10) / (tiling.shared_bytes(product) + 1024), 1024 / tiling.threads()}),
                           1);
}

/// How many times more lines of the cache a warp touches than it must, if its quads are in runs of so many elements.
double scattering(int64_t run) { return std::max(1.0, 32 / real(run)); }

/// Cycles of one step of one block: those that it takes from other blocks, and those until it ends if it is alone.
struct StepCost {
  double busy, alone;
};

StepCost step_cost(const Tiling& tiling, const ProductProfile& product) {
  const double warps = real(ceil_divide(tiling.threads(), kWarp));
  const double left_reads = real(tiling.rows * tiling.depth) / kQuad;
  const double right_reads = real(tiling.vectors * tiling.depth);
  const double left_waste = scattering(product.left_is_transposed ? tiling.height() : tiling.step_depth());
  const double right_waste = product.right_is_transposed ? scattering(tiling.step_depth()) : 1;
  const double slice_waste = scattering(tiling.row_threads * tiling.column_threads * kQuad);

  double instructions = real(tiling.rows * tiling.vectors * kQuad * tiling.depth) + 16;
  double accesses = 0;
  if (tiling.uses_shared_tiles(product)) {
    const double left = real(left_copies(tiling)), right = real(right_copies(tiling));
    instructions += left_reads + right_reads + left * product.left_cost + right * product.right_cost;
    accesses = (left_reads + right_reads) * kBroadcastCycles * slice_waste +
               (left * (1 + left_waste) + right * (1 + right_waste)) * kCopyCycles;
  } else {
    instructions += left_reads * product.left_cost + right_reads * product.right_cost;
    accesses = (left_reads + right_reads * slice_waste) * kCopyCycles;
  }
  const double fetched_quads = real((tiling.height() + tiling.width()) * tiling.step_depth()) / kQuad;
  const double limits[] = {instructions * warps / kSchedulers, accesses * warps, fetched_quads / kQuadsPerCycle};
  // The units never overlap perfectly.
  const double busy = 0.8 * std::ranges::max(limits) + 0.2 * (limits[0] + limits[1] + limits[2]);
  // A warp with no others to fill its stalls issues about every other cycle.
  const double work = std::max(busy, 2 * instructions);
  const bool loads_ahead = tiling.uses_shared_tiles(product) && copied_elements(tiling) <= kMostLoadsAhead;
  return {busy, loads_ahead ? std::max(kLatency, work) + kBarrierCycles : kLatency + work};
}

double cycles(const Tiling& tiling, const ProductProfile& product, int64_t processors, int64_t scale) {
  const int64_t tiles = product.groups * ceil_divide(product.rows * scale, tiling.height()) *
                        ceil_divide(product.columns, tiling.width());
  const int64_t splits = std::max<int64_t>(tiling.splits / scale, 1);
  const int64_t steps = ceil_divide(product.depth, tiling.step_depth() * splits);
  const int64_t blocks = ceil_divide(tiles * splits, processors);
  const int64_t resident = resident_blocks(tiling, product);

  const StepCost step = step_cost(tiling, product);
  const double tile_quads = real(tiling.height() * tiling.width()) / kQuad;
  const double stores = tile_quads / kQuadsPerCycle * std::sqrt(scattering(tiling.column_threads * kQuad));
  const double handing = tiling.slices > 1 ? tile_quads * real(tiling.slices) * 2 * kCopyCycles / kWarp : 0;
  const double busy = (real(steps) * step.busy + stores + handing) * real(blocks);
  const double waiting =
      (real(steps) * step.alone + 2 * kLatency + stores + handing) * std::max(1.0, real(blocks) / real(resident));
  double total = std::max(busy, waiting) + 0.3 * std::min(busy, waiting);
  if (tiling.splits > 1)
    total += kLaunchCycles + real(splits) / 8 * kLatency + 2 * tile_quads * real(blocks) / kQuadsPerCycle;
  // Small blocks meet the limit on resident ones, and fill the schedulers unevenly.
  return total * (1 + 8 / real(tiling.threads()));
}

bool fits(const Tiling& tiling, const ProductProfile& product) {
  return tiling.threads() <= kBlockThreads && tiling.shared_bytes(product) <= kMostSharedBytes;
}

/// The values of each knob that are worth trying. One is dropped if half of it would already cover the product.
struct Choices {
  explicit Choices(const ProductProfile& product) {
    const int64_t room = product.has_open_size ? 16 : 1;
    const auto keep = [](Ints& values, int64_t unit, int64_t size) {
      std::erase_if(values,
                    [&, least = values.front()](int64_t value) { return value > least && value * unit >= 2 * size; });
    };
    keep(rows, 1, product.rows * room);
    keep(row_threads, 1, product.rows * room);
    keep(vectors, kQuad, product.columns);
    keep(column_threads, kQuad, product.columns);
    keep(slices, kQuad, product.depth);
    keep(depth, 1, product.depth);
    keep(splits, 32, product.depth);
  }

  /// Seven rows suit the 7, 14, 28 and 56 pixels of many networks.
  Ints rows{1, 2, 4, 7, 8};
  Ints vectors{1, 2};
  Ints row_threads = powers_of_two(64);
  Ints column_threads = powers_of_two(32);
  Ints slices = powers_of_two(kMostSlices);
  Ints depth{4, 8, 16, 32};
  Ints splits{1, 2, 3, 4, 6, 8, 12, 16, 24, 32, kMostSplits};
};

struct TilingKnob {
  const char* name;
  int64_t Tiling::* value;
  Ints Choices::* choices;
};

constexpr TilingKnob kKnobs[] = {{"rows", &Tiling::rows, &Choices::rows},
                                 {"vectors", &Tiling::vectors, &Choices::vectors},
                                 {"column_threads", &Tiling::column_threads, &Choices::column_threads},
                                 {"row_threads", &Tiling::row_threads, &Choices::row_threads},
                                 {"slices", &Tiling::slices, &Choices::slices},
                                 {"depth", &Tiling::depth, &Choices::depth},
                                 {"splits", &Tiling::splits, &Choices::splits}};

constexpr Tiling kSmallest{.rows = 1, .row_threads = 1, .column_threads = 1, .depth = kQuad};

/// Finds the cheapest tiling that agrees with a given one in its first knobs.
class Search {
 public:
  Search(const ProductProfile& product, const Choices& choices, int64_t processors)
      : product_(product), choices_(choices), processors_(processors) {}

  Tiling best(const Tiling& given, size_t settled) {
    least_ = std::numeric_limits<double>::infinity();
    best_ = given;
    visit(given, settled);
    return best_;
  }

 private:
  void visit(Tiling tiling, size_t knob) {
    if (knob == std::size(kKnobs)) return weigh(tiling);
    for (const int64_t value : choices_.*kKnobs[knob].choices) {
      tiling.*kKnobs[knob].value = value;
      if (!fits(tiling, product_)) return;
      visit(tiling, knob + 1);
    }
  }

  void weigh(const Tiling& tiling) {
    double cost = cycles(tiling, product_, processors_, 1);
    // A size that is not known may be far above the guess.
    if (product_.has_open_size) cost += cycles(tiling, product_, processors_, 16) / 8;
    if (cost >= least_) return;
    least_ = cost;
    best_ = tiling;
  }

  const ProductProfile& product_;
  const Choices& choices_;
  int64_t processors_;
  Tiling best_;
  double least_ = 0;
};

}  // namespace

int64_t Tiling::shared_bytes(const ProductProfile& product) const {
  const int64_t operands = height() * left_pitch() + step_depth() * right_pitch(product);
  const int64_t parts = slices > 1 ? threads() * rows * vectors : 0;
  return ((uses_shared_tiles(product) ? operands : 0) + parts) * kQuadBytes;
}

Tiling tiling_knobs(Schedule& schedule, const Target& target, const ProductProfile& product) {
  const Choices choices(product);
  Search search(product, choices, likely_processors(target));
  Tiling tiling = kSmallest;
  Tiling usual = search.best(tiling, 0);
  for (size_t i = 0; i < std::size(kKnobs); ++i) {
    const TilingKnob& knob = kKnobs[i];
    Ints values = choices.*knob.choices;
    std::erase_if(values, [&](int64_t value) {
      Tiling changed = tiling;
      changed.*knob.value = value;
      return !fits(changed, product);
    });
    tiling.*knob.value = schedule.knob(knob.name, usual.*knob.value, values);
    tiling.depth -= tiling.depth % kQuad;
    // If a trace changes one knob, the defaults of the later ones are chosen again to suit it.
    if (tiling.*knob.value != usual.*knob.value) usual = search.best(tiling, i + 1);
  }
  return tiling;
}

}  // namespace kiln::topi::gpu
