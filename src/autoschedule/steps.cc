// For an axis x, the loops are x_task (only in a root), x_tile, and inside the tile x_row, or x_vector and x_lane.
#include "autoschedule/steps.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "autoschedule/writer.h"

namespace kiln::autoschedule {
namespace {

using Kind = Step::Kind;

class GroupWriter {
 public:
  /// `panels` has the width of each constant nest's.
  GroupWriter(const GroupModel& model, const Group& group, const std::map<size_t, int64_t>& panels)
      : model_(model), group_(group), panels_(panels) {}

  std::vector<Step> run() {
    for (auto entry = group_.sweeps.rbegin(); entry != group_.sweeps.rend(); ++entry) {
      const Nest& nest = model_.nests()[entry->first];
      if (!nest.is_tiled()) continue;
      if (nest.is(Nest::Kind::kScatter)) write_scan(nest.stage());
      const RegisterTile& tile = model_.tiles(entry->first)[entry->second.tile];
      std::vector<std::optional<Place>> innermost{write_sweep(nest, tile, entry->second, entry->first == group_.root)};
      for (size_t body = 1; body < nest.bodies.size(); ++body)
        innermost.push_back(write_reduction(nest, body, tile, innermost[nest.bodies[body].reader]));
    }
    return std::move(steps_);
  }

 private:
  /// Gives the place of one register tile.
  std::optional<Place> write_sweep(const Nest& nest, const RegisterTile& tile, const Sweep& sweep, bool is_root) {
    const StageDefinition& stage = nest.stage();
    Writer writer(steps_, stage, nest.is(Nest::Kind::kScatter));
    if (!is_root) writer.place(task_);
    Names tasks, tiles;
    Names peeled;
    turns_.reset();
    for (size_t axis = 0; axis < nest.axes; ++axis) {
      const std::string& name = stage.axes[axis].name;
      const double size = tile.sizes[axis];
      std::string loop = name;
      // An open size that is taken for 1, as a batch is, may be more.
      const bool may_grow = nest.extents[axis] == 1 && nest.is_open(axis);
      const bool is_cut = is_root && (group_.task[axis] < nest.extents[axis] || may_grow);
      if (tile.spans_last_axis && axis + 1 == nest.axes) {
        writer.add_to_vectors(loop);
        continue;
      }
      if (is_cut && group_.task[axis] == 1) {
        tasks.push_back(loop);
        continue;
      }
      if (is_cut) {
        const auto [outer, inner] = writer.split(loop, group_.task[axis], name + "_task", name + "_in");
        tasks.insert(group_.is_by_panels && axis == tile.vector_axis ? tasks.begin() : tasks.end(), outer);
        loop = inner;
      }
      const std::optional<double> lanes = axis == tile.vector_axis ? std::optional(tile.lanes) : std::nullopt;
      if (size > 1 && is_cut && group_.task[axis] == size) {
        writer.add_to_tile(name, loop, size, lanes);
        continue;
      }
      if (size > 1) {
        const auto [outer, inner] = writer.split(loop, size, name + "_tile", name + (size == lanes ? "_lane" : "_row"));
        writer.add_to_tile(name, inner, size, lanes);
        loop = outer;
      }
      // Where a size is open, only the last tile needs its guards.
      if ((lanes && tile.has_borders) || (size > 1 && nest.is_open(axis))) peeled.push_back(loop);
      const double count = std::ceil(sweep.region[axis] / size);
      if (!lanes && count > 1 && !turns_) turns_ = {loop, static_cast<int64_t>(count)};
      tiles.insert(lanes && sweep.is_by_panels ? tiles.begin() : tiles.end(), loop);
    }
    if (!tile.vector_axis || !(sweep.is_by_panels || sweep.region[*tile.vector_axis] == tile.sizes[*tile.vector_axis]))
      turns_.reset();
    Names order = tasks;
    order.insert(order.end(), tiles.begin(), tiles.end());
    writer.finish(order);
    for (const std::string& loop : peeled) writer.add(Kind::kPeelBorders, {loop});

    if (!tasks.empty()) {
      std::string task = tasks.front();
      for (size_t i = 1; i < tasks.size(); ++i) {
        const std::string fused = writer.new_name(i + 1 == tasks.size() ? "task" : "tasks");
        writer.add(Kind::kFuse, {std::exchange(task, fused), tasks[i], fused});
      }
      // The runtime keeps a kernel on one thread when its open sizes turn out small.
      if (group_.is_parallel || (has_open_axis(stage) && model_.machine().threads != 1))
        writer.add(Kind::kParallel, {task});
      task_ = {stage.name, task};
    }
    return tiles.empty() ? task_ : Place{stage.name, tiles.back()};
  }

  /// Along all but its ordered axis, a scan's updates are independent.
  void write_scan(const StageDefinition& stage) {
    const auto ordered = std::ranges::find(stage.domain, true, &Axis::is_ordered);
    if (ordered == stage.domain.end()) return;
    Writer writer(steps_, stage);
    const Axis& last = stage.domain.back();
    const int64_t lanes = model_.machine().target.vector_bytes() / byte_size(stage.dtype);
    if (!last.is_ordered && last.extent.value_or(lanes) >= lanes) {
      const auto [tiles, lane] =
          writer.split(last.name, static_cast<double>(lanes), last.name + "_tile", last.name + "_lane");
      writer.add(Kind::kVectorize, {lane});
    }
    const auto outer = std::find_if(stage.domain.begin(), ordered, [](const Axis& axis) { return !axis.extent.is(1); });
    if (outer != ordered && group_.is_parallel) writer.add(Kind::kParallel, {outer->name});
  }

  /// How many steps of the innermost reduction to write out together.
  static int64_t steps_together(const Nest& nest, size_t number, const RegisterTile& tile) {
    const Body& body = nest.bodies[number];
    if (std::ranges::count(std::span(nest.bodies).subspan(1), number, &Body::reader) > 0) return 1;
    const Dim& extent = body.stage->domain.back().extent;
    if (!extent.is_static()) return 1;
    double steps = 1;
    for (const size_t loop : body.reductions) steps *= nest.extents[loop];
    constexpr double kCyclesInBody = 80;
    const auto most = static_cast<int64_t>(kCyclesInBody * steps / tile.cycles);
    if (extent.value() <= std::min<int64_t>(most, 16)) return extent.value();
    for (int64_t together = std::min<int64_t>(most, 4); together > 1; --together) {
      if (extent.value() % together == 0) return together;
    }
    return 1;
  }

  /// Sums stay in registers only if a vector of them lies side by side.
  static void store_vectors_whole(Writer& writer, const Body& body, const RegisterTile& tile) {
    const Axes& axes = body.stage->axes;
    const auto along = static_cast<size_t>(std::ranges::find(body.loops, tile.vector_axis) - body.loops.begin());
    if (!tile.vector_axis || along + 1 >= axes.size()) return;
    Names order;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (axis != along) order.push_back(axes[axis].name);
    }
    order.push_back(axes[along].name);
    writer.add(Kind::kReorderStorage, order);
  }

  /// While the tiles pass over one panel of a large constant, they ask for the next, which is usually in main memory.
  void prefetch_panels(Writer& writer, const Body& body, const std::string& loop, int64_t together) const {
    constexpr int64_t kLeastBytes = 128 << 10, kMostTurns = 256, kMostAhead = 1 << 28;
    for (const Read& read : body.reads) {
      if (!turns_ || read.source.is_input || !panels_.contains(read.source.number)) continue;
      const Nest& constant = model_.nests()[read.source.number];
      const int64_t width = panels_.at(read.source.number), advance = width * together;
      Numbers stored = constant.extents;
      const auto panels = static_cast<int64_t>(std::exchange(stored.back(), static_cast<double>(width))) / width;
      const auto panel = static_cast<int64_t>(std::reduce(stored.begin(), stored.end(), 1.0, std::multiplies<>()));
      const bool is_in_order = strides_of(read, stored)[body.reductions.back()] == static_cast<double>(width);
      if (panels == 1 || !is_in_order || panels * panel * read.bytes < kLeastBytes || panel > kMostAhead) continue;
      const int64_t turns =
          std::min({turns_->second, std::max<int64_t>(advance * read.bytes / kLineBytes, 1), kMostTurns});
      writer.add(Kind::kPrefetch, {constant.stage().name, loop, turns_->first}, {advance, panel, turns});
    }
  }

  /// Gives the loops of a reduction's domain, of whose innermost `together` steps are written out.
  Names write_domain(Writer& writer, const Body& body, int64_t together) const {
    const StageDefinition& stage = *body.stage;
    Names loops;
    for (const Axis& axis : stage.domain) loops.push_back(axis.name);
    const bool keeps_innermost = together == 1 || !stage.domain.back().extent.is(together);
    if (together > 1 && keeps_innermost) {
      const std::string last = loops.back();
      const auto [steps, step] = writer.split(last, static_cast<double>(together), last + "_steps", last + "_step");
      loops.back() = steps;
      loops.push_back(step);
    }
    if (together > 1) writer.add(Kind::kUnroll, {loops.back()});
    const size_t rolled = loops.size() - (together > 1 ? 1 : 0);
    for (size_t loop = 0; loop < rolled; ++loop) {
      if (body.peeled[body.loops[stage.axes.size() + loop].value_or(0)]) writer.add(Kind::kPeelBorders, {loops[loop]});
    }
    if (keeps_innermost) prefetch_panels(writer, body, loops[rolled - 1], together);
    return loops;
  }

  /// Gives the place of one step.
  std::optional<Place> write_reduction(const Nest& nest, size_t number, const RegisterTile& tile,
                                       const std::optional<Place>& place) {
    const Body& body = nest.bodies[number];
    const StageDefinition& stage = *body.stage;
    for (const bool initial : {true, false}) {
      Writer writer(steps_, stage, initial);
      if (!initial) writer.place(place);
      Names outer;
      if (!initial) store_vectors_whole(writer, body, tile);
      for (size_t axis = 0; axis < stage.axes.size(); ++axis) {
        const std::string& name = stage.axes[axis].name;
        const std::optional<size_t> loop = body.loops[axis];
        if (!loop || *loop >= nest.axes || tile.sizes[*loop] == 1) {
          outer.push_back(name);
          continue;
        }
        writer.add_to_tile(name, name, tile.sizes[*loop],
                           loop == tile.vector_axis ? std::optional(tile.lanes) : std::nullopt);
      }
      if (!initial && !stage.domain.empty())
        std::ranges::copy(write_domain(writer, body, steps_together(nest, number, tile)), std::back_inserter(outer));
      writer.finish(outer);
    }
    return stage.domain.empty() ? place : Place{stage.name, stage.domain.back().name};
  }

  const GroupModel& model_;
  const Group& group_;
  const std::map<size_t, int64_t>& panels_;
  std::vector<Step> steps_;
  /// In the nest that is being written, the outermost loop whose tiles all read one panel, and its extent.
  std::optional<std::pair<std::string, int64_t>> turns_;
  /// Unset where the group is one task, so that everything is computed whole.
  std::optional<Place> task_;
};

/// Panels as wide as the reader's tile, if its tiles are known to start at their edges.
double panel_of(const GroupModel& model, const std::vector<Group>& groups, size_t constant) {
  const Nest& stored = model.nests()[constant];
  std::set<double> panels;
  for (const Group& group : groups) {
    for (const auto& [number, sweep] : group.sweeps) {
      const Nest& nest = model.nests()[number];
      if (!nest.sources.contains(constant)) continue;
      const RegisterTile& tile = model.tiles(number)[sweep.tile];
      const size_t axis = tile.vector_axis.value_or(0);
      const bool is_aligned = tile.vector_axis && nest.extents[axis] == stored.extents.back() &&
                              (number == group.root || sweep.region[axis] == nest.extents[axis]);
      if (!is_aligned) return stored.extents.back();
      for (const Body& body : nest.bodies) {
        for (const Read& read : body.reads) {
          if (read.source == Source{.number = constant}) panels.insert(panel_for(stored, read, tile));
        }
      }
    }
  }
  return panels.size() == 1 ? *panels.begin() : stored.extents.back();
}

}  // namespace

std::vector<Step> steps_for(const GroupModel& model, const std::vector<Group>& groups) {
  std::vector<Step> steps;
  std::map<size_t, int64_t> panels;
  for (size_t number = 0; number < model.nests().size(); ++number) {
    const Nest& nest = model.nests()[number];
    if (!nest.is(Nest::Kind::kConstant)) continue;
    panels[number] = static_cast<int64_t>(panel_of(model, groups, number));
    steps.push_back({Kind::kPrecompute, nest.stage().name, false, {}, {panels[number]}});
  }
  for (const Group& group : groups)
    std::ranges::move(GroupWriter(model, group, panels).run(), std::back_inserter(steps));
  return steps;
}

}  // namespace kiln::autoschedule
