// For an axis x, the loops are x_task (only in a root), x_tile, and inside the tile x_row, or x_vector and x_lane.
#include "autoschedule/steps.h"

#include <algorithm>

namespace kiln::autoschedule {
namespace {

using Kind = Step::Kind;

struct Place {
  std::string stage, loop;
};

/// Writes the steps of one definition of a stage.
class Writer {
 public:
  Writer(std::vector<Step>& steps, const StageDefinition& stage, bool initial = false)
      : steps_(steps), stage_(stage), initial_(initial) {
    for (const Axis& axis : loops_of(stage)) taken_.insert(axis.name);
  }

  void add(Kind kind, Names names, Ints numbers = {}) {
    if (names.size() < (kind == Kind::kReorder ? 2U : 1U)) return;
    steps_.push_back({kind, stage_.name, initial_, std::move(names), std::move(numbers)});
  }

  std::string new_name(const std::string& stem) {
    std::string name = stem;
    while (!taken_.insert(name).second) name += "_";
    return name;
  }

  std::pair<std::string, std::string> split(const std::string& loop, double factor, const std::string& outer,
                                            const std::string& inner) {
    std::pair names{new_name(outer), new_name(inner)};
    add(Kind::kSplit, {loop, names.first, names.second, "auto"}, {static_cast<int64_t>(factor)});
    return names;
  }

  /// Takes a loop that lies within a register tile.
  void add_to_tile(const std::string& axis, const std::string& loop, double size, std::optional<double> lanes) {
    if (!lanes) {
      rows_.push_back(loop);
    } else if (size == *lanes) {
      lane_ = loop;
    } else {
      std::tie(vector_, lane_) = split(loop, *lanes, axis + "_vector", axis + "_lane");
    }
  }

  void add_to_vectors(const std::string& loop) { within_lane_ = loop; }

  void finish(Names outer) {
    Names unrolled = rows_;
    if (!vector_.empty()) unrolled.push_back(vector_);
    outer.insert(outer.end(), unrolled.begin(), unrolled.end());
    Names vectorized{lane_, within_lane_};
    std::erase(vectorized, "");
    outer.insert(outer.end(), vectorized.begin(), vectorized.end());
    add(Kind::kReorder, outer);
    add(Kind::kUnroll, unrolled);
    for (const std::string& loop : vectorized) add(Kind::kVectorize, {loop});
  }

  void place(const std::optional<Place>& place) {
    if (place) add(Kind::kComputeAt, {place->stage, place->loop});
  }

 private:
  std::vector<Step>& steps_;
  const StageDefinition& stage_;
  bool initial_;
  NameSet taken_;
  Names rows_;
  std::string vector_, lane_, within_lane_;
};

class GroupWriter {
 public:
  GroupWriter(const GroupModel& model, const Group& group) : model_(model), group_(group) {}

  std::vector<Step> run() {
    for (auto entry = group_.sweeps.rbegin(); entry != group_.sweeps.rend(); ++entry) {
      const Nest& nest = model_.nests()[entry->first];
      if (nest.is_plain) continue;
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
    Writer writer(steps_, stage);
    if (!is_root) writer.place(task_);
    Names tasks, tiles;
    Names peeled;
    for (size_t axis = 0; axis < nest.axes; ++axis) {
      const std::string& name = stage.axes[axis].name;
      const double size = tile.sizes[axis];
      std::string loop = name;
      const bool is_cut = is_root && group_.task[axis] < nest.extents[axis];
      if (tile.spans_last_axis && axis + 1 == nest.axes) {
        writer.add_to_vectors(loop);
        continue;
      }
      if (is_cut && group_.task[axis] == 1) {
        tasks.push_back(loop);
        continue;
      }
      if (is_cut)
        std::tie(tasks.emplace_back(), loop) = writer.split(loop, group_.task[axis], name + "_task", name + "_in");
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
      if ((lanes && tile.has_borders) || (size > 1 && !stage.axes[axis].extent.is_static())) peeled.push_back(loop);
      tiles.insert(lanes && sweep.is_by_panels ? tiles.begin() : tiles.end(), loop);
    }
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
      if (group_.is_parallel) writer.add(Kind::kParallel, {task});
      task_ = {stage.name, task};
    }
    return tiles.empty() ? task_ : Place{stage.name, tiles.back()};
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
      if (!initial && !stage.domain.empty()) {
        for (const Axis& axis : stage.domain) outer.push_back(axis.name);
        const int64_t together = steps_together(nest, number, tile);
        if (together > 1 && !stage.domain.back().extent.is(together)) {
          const std::string last = outer.back();
          const auto [steps, step] = writer.split(last, static_cast<double>(together), last + "_steps", last + "_step");
          outer.back() = steps;
          outer.push_back(step);
        }
        if (together > 1) writer.add(Kind::kUnroll, {outer.back()});
      }
      writer.finish(outer);
    }
    return stage.domain.empty() ? place : Place{stage.name, stage.domain.back().name};
  }

  const GroupModel& model_;
  const Group& group_;
  std::vector<Step> steps_;
  /// Unset where the group is one task, so that everything is computed whole.
  std::optional<Place> task_;
};

}  // namespace

std::vector<Step> steps_for(const GroupModel& model, const Group& group) { return GroupWriter(model, group).run(); }

}  // namespace kiln::autoschedule
