// A nest takes the longer of its arithmetic and its traffic from the second-level cache, and then waits for some of
// what comes from further away. The traffic into a cache is found from the inside out: the first loop whose body no
// longer fits brings in what it touches, each time that it runs.
#include "autoschedule/group.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "autoschedule/tile_shapes.h"

namespace kiln::autoschedule {
namespace {

/// Bytes a cycle, for one core.
constexpr double kFromSecondLevel = 24, kFromFurther = 10;
/// Before the CPU sees that far memory is read in order, each run of it costs this many bytes more.
constexpr double kStartOfRun = 256;
/// The CPU fetches ahead in about so many runs at once.
constexpr double kStreamsFollowed = 24;
/// The share of a cache that data can keep, and of the shorter of two overlapping times that still shows.
constexpr double kUsable = 0.7, kUnhidden = 0.35;
constexpr double kCyclesForTask = 50, kCyclesForSweep = 30, kCyclesToWakeThreads = 3000;

/// One tensor as a nest touches it. Reads that differ only by a small offset are one.
struct Stream {
  Source source;
  Numbers strides, offsets;
  double bytes = 4;
  bool is_inside = false;
  /// Whether another tile needs a line again. If not, it does no harm that its lines push one another out.
  bool is_reused = true;
  /// If it is stored in panels, the loop that moves from one to the next, and their width.
  size_t panel_loop = 0;
  double panel = 0;
};

struct Footprint {
  double bytes = 0;
  /// The same with the cost of each run, for the tensors that lie outside the group and for those inside.
  double outside = 0, inside = 0;
  /// The room that it takes in a cache, which is more where its runs compete for the same sets.
  double room = 0;
  double runs = 0;
};

Footprint footprint_of(const Stream& stream, const Numbers& spans) {
  if (stream.panel > 0 && spans[stream.panel_loop] > stream.panel) {
    Numbers within = spans;
    const double panels = std::ceil(std::exchange(within[stream.panel_loop], stream.panel) / stream.panel);
    const Footprint one = footprint_of(stream, within);
    return {panels * one.bytes, panels * one.outside, 0, panels * one.room, panels * one.runs};
  }
  const Reach reach = reach_of(stream.strides, spans, kLineBytes / stream.bytes);
  double copies = 0;
  for (size_t i = 0, first = 0; i < stream.offsets.size(); ++i) {
    if (i > 0 && stream.offsets[i] - stream.offsets[first] <= reach.width + kLineBytes / stream.bytes) continue;
    first = i;
    ++copies;
  }
  const double run = reach.run * stream.bytes;
  const bool is_whole_lines =
      std::fmod(run, kLineBytes) == 0 && std::ranges::all_of(stream.strides, [&](double stride) {
        return std::abs(stride) <= 1 || std::fmod(stride * stream.bytes, kLineBytes) == 0;
      });
  const double bytes = copies * reach.runs * (is_whole_lines ? run : run + kLineBytes - stream.bytes);
  const double far = bytes + copies * reach.runs * kStartOfRun;
  constexpr int64_t kWayBytes = 4096;
  int64_t spacing = kWayBytes;
  for (size_t loop = 0; loop < stream.strides.size(); ++loop) {
    if (spans[loop] > 1 && std::abs(stream.strides[loop]) > reach.run)
      spacing = std::gcd(spacing, static_cast<int64_t>(stream.strides[loop] * stream.bytes));
  }
  const double room =
      reach.runs > 1 && stream.is_reused ? std::max(bytes, reach.runs * static_cast<double>(spacing)) : bytes;
  return {bytes, stream.is_inside ? 0 : far, stream.is_inside ? far : 0, room,
          stream.is_inside ? 0 : copies * reach.runs};
}

Footprint footprint_of(const std::vector<Stream>& streams, const Numbers& spans) {
  Footprint total;
  for (const Stream& stream : streams) {
    const Footprint own = footprint_of(stream, spans);
    total = {total.bytes + own.bytes, total.outside + own.outside, total.inside + own.inside, total.room + own.room,
             total.runs + own.runs};
  }
  return total;
}

/// Under the guards of a task and of a tile together, Halide finds no constant bound for the extent of a tile of sums.
bool can_lie_inside(const Nest& nest, const RegisterTile& tile) {
  for (size_t axis = 0; axis < nest.axes && nest.bodies.size() > 1; ++axis) {
    if (tile.sizes[axis] > 1 && nest.is_open(axis)) return false;
  }
  return true;
}

/// Where a region starts along an axis, as a sum over the root's axes, and how far it reaches from there.
struct Interval {
  Numbers origin;
  double low = 0, high = 0;
  bool is_whole = false;
};

}  // namespace

class GroupModel::Rating {
 public:
  Rating(const GroupModel& model, Group& group) : model_(model), nests_(model.nests_), group_(group) {}

  void run() {
    find_regions();
    const Nest& root = nests_[group_.root];
    if (root.is(Nest::Kind::kConstant)) return;
    double tasks = 1, stored_inside = 0;
    for (size_t axis = 0; axis < root.axes; ++axis) tasks *= std::ceil(root.extents[axis] / group_.task[axis]);
    for (const auto& [number, sweep] : group_.sweeps) {
      double bytes = byte_size(nests_[number].stage().dtype);
      for (const double extent : sweep.region) bytes *= extent;
      stored_inside += number == group_.root ? 0 : bytes;
    }
    const auto l2 = static_cast<double>(model_.machine_.target.l2_bytes);
    far_share_of_inside_ = std::clamp(stored_inside / (kUsable * l2) - 0.8, 0.0, 1.0);
    near_share_of_inside_ =
        std::clamp(stored_inside / static_cast<double>(model_.machine_.target.l1_bytes) - 0.4, 0.0, 1.0);

    double each = kCyclesForTask;
    for (auto& [number, sweep] : group_.sweeps) each += kCyclesForSweep + choose_sweep(number, sweep, tasks);
    const double threads = model_.machine_.most_threads();
    // Threads do not keep in step, so the last task of one is partly waited for.
    const double shared = (std::ceil(tasks / threads) + (tasks > threads ? 0.15 : 0.05)) * each + kCyclesToWakeThreads;
    group_.is_parallel = tasks > 1 && tasks * each > 3 * kCyclesToWakeThreads;
    group_.cycles = threads > 1 && group_.is_parallel ? shared : tasks * each;
    if (model_.machine_.threads == 0) group_.cycles += tasks * each;
  }

 private:
  /// The intervals of all of a nest's loops.
  std::vector<Interval> loop_intervals(size_t number) {
    const Nest& nest = nests_[number];
    std::vector<Interval> loops = intervals_[number];
    loops.resize(nest.extents.size(), {.is_whole = true});
    for (size_t loop = 0; loop < loops.size(); ++loop) {
      Interval& interval = loops[loop];
      if (interval.is_whole || interval.origin.empty() || interval.high - interval.low + 1 >= nest.extents[loop])
        interval = {Numbers(group_.task.size()), 0, nest.extents[loop] - 1};
    }
    return loops;
  }

  static void include(Interval& so_far, const Index& index, const std::vector<Interval>& loops, size_t root_axes) {
    Interval read{Numbers(root_axes), index.offset, index.offset, index.irregular.any()};
    for (size_t loop = 0; loop < loops.size(); ++loop) {
      const double factor = index.factors[loop];
      if (factor == 0) continue;
      for (size_t axis = 0; axis < root_axes; ++axis) read.origin[axis] += factor * loops[loop].origin[axis];
      read.low += factor * (factor > 0 ? loops[loop].low : loops[loop].high);
      read.high += factor * (factor > 0 ? loops[loop].high : loops[loop].low);
    }
    if (so_far.origin.empty()) {
      so_far = read;
      return;
    }
    so_far.is_whole |= read.is_whole || read.origin != so_far.origin;
    so_far.low = std::min(so_far.low, read.low);
    so_far.high = std::max(so_far.high, read.high);
  }

  void find_regions() {
    const size_t root_axes = group_.task.size();
    for (size_t axis = 0; axis < root_axes; ++axis) {
      intervals_[group_.root].push_back({Numbers(root_axes), 0, group_.task[axis] - 1});
      intervals_[group_.root].back().origin[axis] = 1;
    }
    for (auto entry = group_.sweeps.rbegin(); entry != group_.sweeps.rend(); ++entry) {
      const Nest& nest = nests_[entry->first];
      const std::vector<Interval> loops = intervals_[entry->first] = loop_intervals(entry->first);
      entry->second.region.clear();
      for (size_t axis = 0; axis < nest.axes; ++axis)
        entry->second.region.push_back(std::ceil(loops[axis].high - loops[axis].low + 1));
      for (const Body& body : nest.bodies) {
        for (const Read& read : body.reads) {
          if (read.source.is_input || !group_.sweeps.contains(read.source.number)) continue;
          std::vector<Interval>& own = intervals_[read.source.number];
          own.resize(read.at.size());
          for (size_t axis = 0; axis < own.size(); ++axis) include(own[axis], read.at[axis], loops, root_axes);
        }
      }
    }
  }

  [[nodiscard]] std::vector<Stream> streams_of(size_t number, const RegisterTile& tile) const {
    const Nest& nest = nests_[number];
    std::vector<Stream> streams;
    const auto add = [&](const Read& read) {
      const bool is_stage = !read.source.is_input;
      const bool is_inside =
          is_stage && read.source.number != group_.root && group_.sweeps.contains(read.source.number);
      const Nest& source = nests_[is_stage ? read.source.number : number];
      Numbers stored = is_inside ? group_.sweeps.at(read.source.number).region : source.extents;
      const double panel = is_stage && source.is(Nest::Kind::kConstant) ? panel_for(source, read, tile) : 0;
      const bool has_panels = panel > 0 && panel < stored.back();
      if (has_panels) stored.back() = panel;
      Numbers strides = strides_of(read, stored);
      strides.resize(nest.extents.size());  // A scalar has no index to take them from.
      double offset = 0;
      for (size_t axis = 0; axis < read.at.size(); ++axis)
        offset = offset * (is_stage ? stored[axis] : 1) + read.at[axis].offset;
      auto same = std::ranges::find_if(
          streams, [&](const Stream& s) { return s.source == read.source && s.strides == strides; });
      if (same == streams.end())
        same = streams.insert(same, {read.source, std::move(strides), {}, 1.0 * read.bytes, is_inside});
      if (has_panels) std::tie(same->panel_loop, same->panel) = std::pair(tile.vector_axis.value_or(0), panel);
      same->offsets.insert(std::ranges::lower_bound(same->offsets, offset), offset);
    };
    for (const Body& body : nest.bodies) std::ranges::for_each(body.reads, add);
    Read write{.source = {.number = number}, .bytes = byte_size(nest.stage().dtype)};
    for (size_t axis = 0; axis < nest.axes; ++axis)
      write.at.emplace_back(Numbers(nest.extents.size())).factors[axis] = 1;
    add(write);
    if (nest.output_strides) std::ranges::copy(*nest.output_strides, streams.back().strides.begin());
    for (Stream& stream : streams) {
      stream.is_reused = stream.is_inside || stream.offsets.size() > 1 || !tile.vector_axis ||
                         std::abs(stream.strides[*tile.vector_axis]) != 1;
      for (size_t loop = 0; loop < nest.extents.size(); ++loop)
        stream.is_reused |= nest.extents[loop] > 1 && (stream.strides[loop] == 0) == (loop < nest.axes);
    }
    // A line that is written is first read, and later written back.
    if (number == group_.root) streams.push_back(streams.back());
    return streams;
  }

  /// What a sweep brings into a cache of that size.
  static Footprint traffic(const std::vector<Stream>& streams, const Nest& nest, const RegisterTile& tile,
                           const Sweep& sweep, double capacity) {
    std::vector<size_t> order;
    for (size_t loop = nest.extents.size(); loop-- > 0;) {
      if (!sweep.is_by_panels || loop != tile.vector_axis) order.push_back(loop);
    }
    if (sweep.is_by_panels) order.push_back(*tile.vector_axis);
    Numbers spans = tile.sizes;
    spans.resize(nest.extents.size(), 1);
    Footprint touched = footprint_of(streams, spans);
    double times = 1;
    for (const size_t loop : order) {
      const double extent = loop < nest.axes ? sweep.region[loop] : nest.extents[loop];
      if (extent <= spans[loop]) continue;
      if (touched.room > capacity) {
        // The reductions of separate bodies run one after the other, but that is rare enough to count as nested.
        times *= std::ceil(extent / spans[loop]);
        continue;
      }
      spans[loop] = extent;
      touched = footprint_of(streams, spans);
    }
    return {touched.bytes * times, touched.outside * times, touched.inside * times};
  }

  /// What a task still finds in the second-level cache from the task before.
  double kept_between_tasks(const std::vector<Stream>& streams, size_t number, const Sweep& sweep, double tasks) {
    const Nest &nest = nests_[number], &root = nests_[group_.root];
    const double capacity = kUsable * static_cast<double>(model_.machine_.target.l2_bytes);
    Numbers spans = sweep.region;
    spans.insert(spans.end(), nest.extents.begin() + static_cast<ptrdiff_t>(nest.axes), nest.extents.end());
    const Footprint own = footprint_of(streams, spans);
    if (own.room > capacity) return 0;
    // If all that it ever touches fits, it is there from the run before.
    if (footprint_of(streams, nest.extents).bytes * static_cast<double>(group_.sweeps.size()) < capacity * 0.6)
      return own.outside;
    if (tasks == 1) return 0;
    const std::optional<size_t> outermost =
        group_.is_by_panels ? model_.tiles_[group_.root][group_.sweeps.at(group_.root).tile].vector_axis : std::nullopt;
    size_t axis = outermost.value_or(0);
    for (size_t other = 0; other < root.axes; ++other) {
      if (group_.task[other] < root.extents[other] && other != outermost) axis = other;
    }
    const double run = std::ceil(root.extents[axis] / group_.task[axis]);
    // The tasks along the innermost loop together touch no more than one long task would.
    for (size_t loop = 0; loop < nest.axes; ++loop) {
      const double moved = std::abs(intervals_[number][loop].origin[axis]) * group_.task[axis] * (run - 1);
      spans[loop] = std::min(spans[loop] + moved, nest.extents[loop]);
    }
    const Footprint together = footprint_of(streams, spans);
    // But only long runs of neighbours are followed by the CPU's prefetching.
    const double starts = std::max(own.outside - own.bytes, 0.0) / 2;
    return std::max(own.outside - together.outside / run - starts, 0.0);
  }

  /// Whether some tensor is contiguous along another axis than the one that is written in order.
  static bool reads_across(const std::vector<Stream>& streams, const Nest& nest) {
    const auto contiguous = [&](const Stream& stream) {
      for (size_t axis = 0; axis < nest.axes; ++axis) {
        if (stream.strides[axis] == 1 && nest.extents[axis] > 1) return axis;
      }
      return nest.axes;
    };
    return std::ranges::any_of(streams, [&](const Stream& stream) {
      return contiguous(stream) < nest.axes && contiguous(stream) != contiguous(streams.back());
    });
  }

  double choose_sweep(size_t number, Sweep& sweep, double tasks) {
    const Nest& nest = nests_[number];
    const std::vector<RegisterTile>& tiles = model_.tiles_[number];
    const auto arithmetic = [&](const RegisterTile& tile) {
      // A tile that is larger than its region runs under masks, or lane by lane.
      const bool fits = std::ranges::equal(tile.sizes, sweep.region, std::less_equal());
      const double borders =
          tile.has_borders ? 1 + 8 * tile.sizes[*tile.vector_axis] / nest.extents[*tile.vector_axis] : 1;
      return tile.count(sweep.region) * tile.cycles * borders * (fits ? 1 : 20);
    };
    if (number != group_.root) {
      const auto inside = [&](const RegisterTile& tile) {
        return can_lie_inside(nest, tile) ? arithmetic(tile) : INFINITY;
      };
      sweep.tile = std::ranges::min_element(tiles, {}, inside) - tiles.begin();
      const std::optional<size_t> preferred = model_.preferred(number);
      if (preferred && inside(tiles[*preferred]) < 4 * inside(tiles[sweep.tile])) sweep.tile = *preferred;
    }
    const RegisterTile& tile = tiles[sweep.tile];
    if (!nest.is_tiled()) return arithmetic(tile);

    const std::vector<Stream> streams = streams_of(number, tile);
    const Target& target = model_.machine_.target;
    const double kept = kept_between_tasks(streams, number, sweep, tasks);
    Numbers spans = tile.sizes;
    spans.resize(nest.extents.size(), 1);
    const double crowding = 1 + std::max(footprint_of(streams, spans).runs - kStreamsFollowed, 0.0) / kStreamsFollowed;
    const auto overlapped = [](double a, double b) { return std::max(a, b) + kUnhidden * std::min(a, b); };
    const auto cycles = [&](bool is_by_panels) {
      sweep.is_by_panels = is_by_panels;
      const Footprint near = traffic(streams, nest, tile, sweep, kUsable * static_cast<double>(target.l1_bytes));
      const Footprint far = traffic(streams, nest, tile, sweep, kUsable * static_cast<double>(target.l2_bytes));
      const double inside = near.inside / std::max(near.inside + near.outside, 1.0);
      const double near_bytes = near.bytes * (1 - inside * (1 - near_share_of_inside_));
      const double far_bytes = std::max(far.outside - kept, 0.0) + far.inside * far_share_of_inside_;
      const double busy = std::max(arithmetic(tile), near_bytes / kFromSecondLevel) +
                          0.1 * std::min(arithmetic(tile), near_bytes / kFromSecondLevel);
      return overlapped(busy, crowding * far_bytes / kFromFurther);
    };
    // A transpose uses up the lines that it has begun to read before it begins others.
    if (!tile.vector_axis || nest.bodies.size() == 1) return cycles(tile.gathers && reads_across(streams, nest));
    const double by_panels = cycles(true), by_rows = cycles(false);
    sweep.is_by_panels = by_panels < by_rows;
    return std::min(by_panels, by_rows);
  }

  const GroupModel& model_;
  const std::vector<Nest>& nests_;
  Group& group_;
  std::map<size_t, std::vector<Interval>> intervals_;
  /// How much of what is stored inside the group has left each cache before it is read.
  double far_share_of_inside_ = 0, near_share_of_inside_ = 0;
};

double panel_for(const Nest& constant, const Read& read, const RegisterTile& tile) {
  const double extent = constant.extents.back();
  if (!tile.vector_axis) return extent;
  const Index& last = read.at.back();
  const double width = tile.sizes[*tile.vector_axis];
  const bool is_plain = last.factors[*tile.vector_axis] == 1 && last.offset == 0 && last.clamped.none() &&
                        last.irregular.none() && std::ranges::count(last.factors, 0) + 1 == std::ssize(last.factors);
  // A last tile that moves back would straddle two panels.
  return is_plain && std::fmod(extent, width) == 0 ? width : extent;
}

GroupModel::GroupModel(const std::vector<Nest>& nests, const Machine& machine) : nests_(nests), machine_(machine) {
  for (size_t number = 0; number < nests.size(); ++number)
    tiles_.push_back(register_tiles(nests, number, machine.target));
}

std::optional<size_t> GroupModel::preferred(size_t nest) const {
  return preferred_.contains(nest) ? std::optional(preferred_.at(nest)) : std::nullopt;
}

void GroupModel::rate(Group& group) const { Rating(*this, group).run(); }

}  // namespace kiln::autoschedule
