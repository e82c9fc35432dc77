#include "autoschedule/placement.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "schedule/loop_nest.h"

namespace kiln::autoschedule {
namespace {

/// The extents worth trying for a task along one axis: whole register tiles, in pieces of about one size.
Numbers task_extents(double extent, double tile) {
  const double tiles = std::ceil(extent / tile);
  Numbers extents{extent};
  for (double pieces = 2; extents.back() > tile; pieces = std::ceil(pieces * (pieces < 8 ? 1.3 : 2))) {
    const double size = tile * std::ceil(tiles / pieces);
    if (size < std::min<double>(extents.back(), kLargestFactor)) extents.push_back(size);
  }
  return extents;
}

class Placer {
 public:
  explicit Placer(GroupModel& model)
      : model_(model), nests_(model.nests()), readers_(nests_.size()), alone_(nests_.size()) {
    for (size_t number = 0; number < nests_.size(); ++number) {
      for (const size_t source : nests_[number].sources) readers_[source].insert(number);
    }
  }

  std::vector<Group> run(const Chooser& choose) {
    std::vector<Group> groups;
    std::set<size_t> placed;
    for (size_t root = nests_.size(); root-- > 0;) {
      if (placed.contains(root)) continue;
      std::vector<Rated> ranking = search(root, candidates_for(root));
      const bool is_last = groups.empty();
      if (choose && is_last && takes_other_width(choose, ranking.front().group))
        ranking = search(root, candidates_for(root));
      Group& group =
          groups.emplace_back(ranking[choose_rank(choose, nests_[root].stage().name + "_tasks", ranking.size())].group);
      constexpr double kSurelyWorthThreads = 1e6;
      if (choose && is_last && group.cycles < kSurelyWorthThreads)
        group.is_parallel = choose("parallel", group.is_parallel ? 1 : 0, {0, 1}) != 0;
      for (const auto& entry : groups.back().sweeps) placed.insert(entry.first);
    }
    return groups;
  }

 private:
  struct Rated {
    Group group;
    /// With the candidates that it leaves outside.
    double cycles = 0;
  };

  /// The knob "width" asks for the root's tile that comes nearest to so many elements along its vectors.
  bool takes_other_width(const Chooser& choose, const Group& group) {
    const Nest& nest = nests_[group.root];
    const int64_t lanes = model_.machine().target.float_lanes();
    double longest = 0;
    for (size_t axis = 0; axis < nest.axes; ++axis) longest = std::max(longest, nest.extents[axis]);
    Ints widths{lanes, 2 * lanes, 4 * lanes, 8 * lanes};
    std::erase_if(widths, [&](int64_t width) { return static_cast<double>(width) > longest; });
    if (widths.empty()) return false;
    const std::vector<RegisterTile>& tiles = model_.tiles(group.root);
    const auto width_of = [](const RegisterTile& tile) { return tile.vector_axis ? tile.sizes[*tile.vector_axis] : 1; };
    const double usual = width_of(tiles[group.sweeps.at(group.root).tile]);
    const auto wanted = static_cast<double>(choose("width", static_cast<int64_t>(usual), widths));
    if (wanted == usual) return false;
    const auto distance = [&](const RegisterTile& tile) { return std::abs(width_of(tile) - wanted); };
    model_.prefer(group.root, std::ranges::min_element(tiles, {}, distance) - tiles.begin());
    return true;
  }

  [[nodiscard]] bool is_read_only_by(size_t number, const std::set<size_t>& members) const {
    return std::ranges::includes(members, readers_[number]);
  }

  /// The nests that could be computed inside the root, last first.
  [[nodiscard]] std::vector<size_t> candidates_for(size_t root) const {
    constexpr size_t kMostInside = 24;
    std::vector<size_t> candidates;
    if (!nests_[root].is(Nest::Kind::kOrdinary)) return candidates;
    std::set<size_t> members{root};
    for (size_t number = root; number-- > 0 && candidates.size() < kMostInside;) {
      if (!nests_[number].is(Nest::Kind::kOrdinary) || nests_[number].output_strides ||
          !is_read_only_by(number, members))
        continue;
      members.insert(number);
      candidates.push_back(number);
    }
    return candidates;
  }

  double alone(size_t number) {
    if (!alone_[number]) alone_[number] = search(number, {}).front().cycles;
    return *alone_[number];
  }

  Rated rate(Group group, const std::vector<size_t>& candidates) {
    // Along an open axis, a task needs a loop over tiles to peel, so that all but the last go without guards. And it
    // must be short, since the last task runs all its iterations, however few of them pass.
    constexpr double kMostTiles = 64;
    const Nest& root = nests_[group.root];
    const Numbers& tile = model_.tiles(group.root)[group.sweeps.at(group.root).tile].sizes;
    for (size_t axis = 0; axis < root.axes; ++axis) {
      if (!root.is_open(axis) || group.task[axis] >= root.extents[axis]) continue;
      group.task[axis] = std::clamp(group.task[axis], tile[axis] > 1 ? 2 * tile[axis] : 1, kMostTiles * tile[axis]);
    }
    std::set<size_t> members{group.root};
    double outside = 0;
    for (const size_t number : candidates) {
      if (group.sweeps.contains(number) && is_read_only_by(number, members)) {
        members.insert(number);
      } else {
        group.sweeps.erase(number);
        outside += alone(number);
      }
    }
    model_.rate(group);
    const double cycles = group.cycles + outside;
    return {std::move(group), cycles};
  }

  /// Changes one thing at a time for as long as that gains, and adds each improvement to `seen`.
  void descend(const Group& start, const std::vector<size_t>& candidates, std::vector<Rated>& seen) {
    const Nest& root = nests_[start.root];
    const RegisterTile& tile = model_.tiles(start.root)[start.sweeps.at(start.root).tile];
    Rated best = rate(start, candidates);
    seen.push_back(best);
    bool has_gained = root.is_tiled();
    const auto offer = [&](Group group) {
      Rated rated = rate(std::move(group), candidates);
      if (rated.cycles < best.cycles * 1.15) seen.push_back(rated);
      if (rated.cycles > best.cycles * 0.998) return;
      best = std::move(rated);
      has_gained = true;
    };
    for (int round = 0; std::exchange(has_gained, false) && round < 3; ++round) {
      for (size_t axis = 0; axis < root.axes; ++axis) {
        for (const double extent : task_extents(root.extents[axis], tile.sizes[axis])) {
          if (extent == best.group.task[axis]) continue;
          Group other = best.group;
          other.task[axis] = extent;
          offer(std::move(other));
        }
      }
      if (root.bodies.size() > 1 && tile.vector_axis) {
        Group other = best.group;
        other.is_by_panels = !other.is_by_panels;
        offer(std::move(other));
      }
      for (const size_t number : candidates) {
        Group other = best.group;
        if (other.sweeps.erase(number) == 0) other.sweeps[number] = {};
        offer(std::move(other));
      }
    }
  }

  [[nodiscard]] std::vector<size_t> tiles_to_try(size_t root) const {
    if (const std::optional<size_t> preferred = model_.preferred(root)) return {*preferred};
    const size_t most = nests_[root].bodies.size() > 1 ? 8 : 2;
    std::vector<size_t> tiles;
    for (size_t tile = 0; tile < std::min(most, model_.tiles(root).size()); ++tile) tiles.push_back(tile);
    return tiles;
  }

  /// The best groups for a root, which differ enough to be worth timing.
  std::vector<Rated> search(size_t root, const std::vector<size_t>& candidates) {
    const Nest& nest = nests_[root];
    const Numbers whole(nest.extents.begin(), nest.extents.begin() + static_cast<ptrdiff_t>(nest.axes));
    std::vector<Rated> seen;
    for (const size_t number : tiles_to_try(root)) {
      const RegisterTile& tile = model_.tiles(root)[number];
      Group start{.root = root, .task = whole, .sweeps = {{root, {.tile = number}}}};
      for (const size_t inside : candidates) start.sweeps[inside] = {};
      descend(start, candidates, seen);
      if (!tile.vector_axis) continue;
      start.task = tile.sizes;
      start.task[*tile.vector_axis] = whole[*tile.vector_axis];
      descend(start, candidates, seen);
      if (nest.bodies.size() == 1) continue;
      start.task = whole;
      start.task[*tile.vector_axis] = tile.sizes[*tile.vector_axis];
      start.is_by_panels = true;
      descend(start, candidates, seen);
    }
    std::ranges::sort(seen, {}, &Rated::cycles);
    constexpr size_t kMostRanked = 10;
    std::vector<Rated> ranking;
    for (Rated& rated : seen) {
      const auto is_alike = [&](const Rated& other) {
        const auto is_near = [](double a, double b) { return a < 1.9 * b && b < 1.9 * a; };
        return std::ranges::equal(other.group.task, rated.group.task, is_near) &&
               other.group.sweeps.size() == rated.group.sweeps.size();
      };
      if (ranking.size() < kMostRanked && std::ranges::none_of(ranking, is_alike)) ranking.push_back(std::move(rated));
    }
    return ranking;
  }

  GroupModel& model_;
  const std::vector<Nest>& nests_;
  std::vector<std::set<size_t>> readers_;
  std::vector<std::optional<double>> alone_;
};

}  // namespace

size_t choose_rank(const Chooser& choose, const std::string& decision, size_t count) {
  if (!choose || count < 2) return 0;
  Ints ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return choose(decision, 0, ranks);
}

std::vector<Group> place_nests(GroupModel& model, const Chooser& choose) {
  for (size_t number = 0; choose && number < model.nests().size(); ++number) {
    const Nest& nest = model.nests()[number];
    if (!nest.is_tiled() || nest.bodies.size() == 1) continue;
    constexpr size_t kMostTiles = 12;
    const size_t choice =
        choose_rank(choose, nest.stage().name + "_tile", 1 + std::min(model.tiles(number).size(), kMostTiles));
    if (choice > 0) model.prefer(number, choice - 1);
  }
  return Placer(model).run(choose);
}

}  // namespace kiln::autoschedule
