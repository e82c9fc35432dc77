#include "autoschedule/register_tile.h"

#include <algorithm>
#include <cmath>

namespace kiln::autoschedule {
namespace {

/// What the CPUs in the target's table have in common: two vector operations and two loads a cycle, one store, and four
/// cycles before a float sum can be added to again.
constexpr double kPerCycle = 2, kLatency = 4;
/// A load that is not the limit still costs a little.
constexpr double kLoadShare = 0.25;
/// Loads for each lane of a vector that is gathered, and cycles for each that is stored by itself.
constexpr double kLoadsForLane = 2.5, kCyclesToScatter = 2;
/// What the last, ragged tile along an open axis costs, in whole ones.
constexpr double kGuardedTiles = 1;
/// Each further open axis triples the code, so it must gain at least this much.
constexpr double kForMoreGuards = 1.5;

class TileModel {
 public:
  TileModel(const std::vector<Nest>& nests, size_t number, const Target& target)
      : nest_(nests[number]), target_(target) {
    for (const Body& body : nest_.bodies) {
      std::vector<Numbers>& strides = strides_.emplace_back();
      for (const Read& read : body.reads) {
        strides.push_back(strides_of(read, read.source.is_input ? Numbers() : nests[read.source.number].extents));
        strides.back().resize(nest_.extents.size());
      }
    }
  }

  [[nodiscard]] RegisterTile rate(RegisterTile tile) const {
    const std::optional<size_t> axis = tile.vector_axis;
    const double lanes = tile.lanes;
    Numbers vectors = tile.sizes;
    vectors.resize(nest_.extents.size(), 1);
    if (axis) vectors[*axis] /= lanes;
    const double sums = instances(LoopSet().set(), vectors);
    Tally once{.stores = sums * (!axis || nest_.is_stored_in_order(tile.spans_last_axis ? nest_.axes - 1 : *axis)
                                     ? 1
                                     : lanes * kCyclesToScatter)};

    for (size_t b = 0; b < nest_.bodies.size(); ++b) {
      const Body& body = nest_.bodies[b];
      Tally step;
      const auto tally_for = [&](const LoopSet& loops) -> Tally& {
        return std::ranges::any_of(body.reductions, [&](size_t loop) { return loops[loop]; }) ? step : once;
      };
      for (const Work& work : body.work) {
        const bool is_vector = axis && work.loops[*axis];
        const double each = is_vector ? work.instructions + lanes * work.scalar : work.instructions / 2 + work.scalar;
        tally_for(work.loops).instructions += each * instances(work.loops, vectors);
      }
      for (size_t r = 0; r < body.reads.size(); ++r) add_read(b, r, vectors, tile, tally_for(body.reads[r].loops));
      if (b == 0) continue;

      double steps = 1;
      for (const size_t loop : body.reductions) steps *= nest_.extents[loop];
      const double temporaries = step.instructions > 1.2 * sums ? 4 : 1;
      const double held = sums * (body.reader == 0 ? 1 : 2) + step.registers() + temporaries;
      // Once anything spills, LLVM moves far more than it needs to.
      const double spilled = held > target_.vector_registers() ? held - target_.vector_registers() + sums / 3 : 0;
      step.loads += 2 * spilled;
      step.stores += 2 * spilled;
      tile.code += step.instructions + step.loads;
      // Entering an inner loop, and leaving it where that is not foreseen.
      const double trips = body.reductions.empty() ? 1 : nest_.extents[body.reductions.back()];
      tile.cycles += steps * (std::max(step.cycles(), kLatency * body.chain) + kLoadShare * step.loads + 0.3) +
                     steps / trips * (trips > 8 ? 6 : 0) + sums / kPerCycle;
    }
    // The CPU overlaps only so much of one long chain with the next.
    const double waiting = once.instructions / sums > 10 ? 1 + 0.6 / std::min(sums, 4.0) : 1;
    tile.cycles += once.cycles() * waiting + kLoadShare * once.loads + 1.5 + 0.02 * sums;
    if (nest_.bodies.size() == 1) tile.code = once.instructions + once.loads;
    // An open size seldom ends at a tile's edge, and a tile under guards is slow.
    bool is_guarded = false;
    for (size_t open = 0; open < nest_.axes; ++open) {
      if (!nest_.is_open(open) || tile.sizes[open] == 1) continue;
      tile.cycles *= 1 + kGuardedTiles * (tile.sizes[open] - 1) / nest_.extents[open];
      tile.code *= 3;
      if (std::exchange(is_guarded, true)) tile.cycles *= kForMoreGuards;
    }
    return tile;
  }

 private:
  struct Tally {
    double instructions = 0, loads = 0, stores = 0;
    /// Operands that stay in registers while others pass.
    double held = 0, most_held = 0, lanes_held = 0;

    /// Of several sets of vectors that are each used more than once, the largest passes through.
    [[nodiscard]] double registers() const {
      return lanes_held + std::min(held, held > most_held ? held - most_held + 3 : held);
    }
    [[nodiscard]] double cycles() const { return std::max({instructions / kPerCycle, loads / kPerCycle, stores}); }
  };

  static double instances(const LoopSet& loops, const Numbers& vectors) {
    double count = 1;
    for (size_t loop = 0; loop < vectors.size(); ++loop) count *= loops[loop] ? vectors[loop] : 1;
    return count;
  }

  void add_read(size_t body, size_t number, const Numbers& vectors, RegisterTile& tile, Tally& tally) const {
    const Read& read = nest_.bodies[body].reads[number];
    const Numbers& strides = strides_[body][number];
    Numbers others = vectors;
    if (tile.vector_axis) others[*tile.vector_axis] = 1;
    double count = reach_of(strides, others, 0).elements;
    if (!tile.vector_axis || !read.loops[*tile.vector_axis]) {
      // ARM multiplies by a lane of a register, so one load serves four steps but takes a register for them.
      tally.loads += target_.is_arm() ? count / 2 : count;
      tally.lanes_held += target_.is_arm() ? count : 0;
      return;
    }
    const size_t axis = *tile.vector_axis;
    count *= vectors[axis];
    const bool is_clamped = std::ranges::any_of(read.at, [&](const Index& index) { return index.clamped[axis]; });
    const size_t last = nest_.axes - 1;
    const bool is_dense = tile.spans_last_axis && strides[last] == 1 && strides[axis] == nest_.extents[last];
    const double stride = is_dense ? 1 : std::abs(strides[axis]);
    tile.has_borders |= is_clamped && body == 0;
    tile.gathers |= stride > 4;
    if (stride > 4 || (is_clamped && body > 0)) {
      tally.loads += count * tile.lanes * kLoadsForLane;
      tally.instructions += count * tile.lanes;
    } else if (stride != 1) {
      tally.loads += count * std::max(stride, 1.0);
      tally.instructions += count * std::max(stride, 2.0);
    } else {
      // A vector that straddles two lines takes two loads.
      const auto is_whole = [&](double distance) { return std::fmod(distance, tile.lanes) == 0; };
      bool is_aligned = !is_dense && is_whole(read.at.back().offset);
      for (size_t loop = 0; loop < strides.size(); ++loop) is_aligned &= loop == axis || is_whole(strides[loop]);
      tally.loads += count * (is_aligned ? 1 : 1 + tile.lanes * read.bytes / kLineBytes);
    }
    if (count >= instances(LoopSet().set(), vectors)) return;
    tally.held += count;
    tally.most_held = std::max(tally.most_held, count);
  }

  const Nest& nest_;
  const Target& target_;
  /// By body and read.
  std::vector<std::vector<Numbers>> strides_;
};

}  // namespace

double RegisterTile::count(const Numbers& extents) const {
  double tiles = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) tiles *= std::ceil(extents[axis] / sizes[axis]);
  return tiles;
}

Reach reach_of(const Numbers& strides, const Numbers& spans, double gap) {
  std::array<std::pair<double, double>, kMostLoops> steps;
  size_t count = 0;
  for (size_t loop = 0; loop < std::min(strides.size(), kMostLoops); ++loop) {
    if (strides[loop] != 0 && spans[loop] > 1) steps[count++] = {std::abs(strides[loop]), spans[loop]};
  }
  std::sort(steps.begin(), steps.begin() + static_cast<ptrdiff_t>(count));
  Reach reach;
  for (size_t i = 0; i < count; ++i) {
    auto [stride, span] = steps[i];
    // Loops that step through one another's positions, as y and a window's row do, make one longer loop.
    for (; i + 1 < count && steps[i + 1].first < stride * span && std::fmod(steps[i + 1].first, stride) == 0; ++i)
      span += (steps[i + 1].second - 1) * steps[i + 1].first / stride;
    const double extra = stride * (span - 1);
    reach.elements *= stride < 1 ? extra + 1 : span;
    reach.width += extra;
    if (reach.runs == 1 && stride <= reach.run + gap) {
      reach.run += extra;
    } else {
      reach.runs *= span;
    }
  }
  return reach;
}

TileRater tile_rater(const std::vector<Nest>& nests, size_t number, const Target& target) {
  return [model = TileModel(nests, number, target)](RegisterTile tile) { return model.rate(std::move(tile)); };
}

}  // namespace kiln::autoschedule
