#include "topi/cpu/generic.h"

#include <algorithm>

#include "topi/stages.h"

namespace kiln::topi {
namespace {

using Kind = StageDefinition::Kind;

constexpr int64_t kCyclesWorthThreads = 6000;
constexpr int64_t kEnoughTasks = 16;
constexpr int64_t kMostTasks = 256;
constexpr int64_t kMostUnrolledSteps = 9;

/// A size that is not known counts as large.
Dim nominal_volume(const Axes& axes) {
  double product = 1;
  for (const Axis& axis : axes) product *= static_cast<double>(axis.extent.value_or(128));
  return static_cast<int64_t>(std::min(product, 1e9));
}

class GenericScheduler {
 public:
  GenericScheduler(Pipeline& pipeline, Schedule& schedule, const Target& target)
      : pipeline_(pipeline), schedule_(schedule), lanes_(target.float_lanes()) {}

  void run(int read_axis) {
    const StageDefinition* first_output = pipeline_.find_stage(pipeline_.outputs().front().stage);
    const StageDefinition* accumulator = private_reduction(pipeline_, *first_output);
    for (const StageDefinition& stage : pipeline_.stages()) {
      if (&stage == accumulator) continue;
      if (&stage == first_output) {
        schedule_map(schedule_.stage(stage.name), accumulator, read_axis, /*has_knobs=*/true);
        continue;
      }
      schedule_map(schedule_.stage(stage.name).initial(), nullptr, -1, /*has_knobs=*/false);
      if (stage.kind == Kind::kReduce) schedule_reduction(stage);
    }
  }

 private:
  /// How many elements of an axis to take at once: whole vectors where there are enough.
  [[nodiscard]] int64_t width_for(const Dim& extent, int64_t vectors) const {
    if (!extent.is_static()) return lanes_;
    if (extent.value() < lanes_) return std::max<int64_t>(extent.value(), 1);
    while (vectors > 1 && extent.value() % (vectors * lanes_) != 0) --vectors;
    return vectors * lanes_;
  }

  void schedule_map(Stage stage, const StageDefinition* accumulator, int read_axis, bool has_knobs) {
    const StageDefinition& definition = stage.definition();
    const int axis = contiguous_axis(pipeline_, definition);
    if (axis < 0) return;
    const Axis& along = definition.axes[axis];
    const bool transposes = read_axis >= 0 && read_axis != axis && along.extent.value_or(lanes_) >= lanes_;
    // Several vectors hide the latency of a reduction or a long expression, and use whole cache lines in a transpose.
    const bool is_long = along.extent.lower_bound() >= 32 * lanes_;
    int64_t width = transposes ? width_for(along.extent, 2)
                    : is_long
                        ? 4 * lanes_
                        : width_for(along.extent, accumulator != nullptr || byte_size(definition.dtype) == 1 ? 4 : 1);
    if (has_knobs && along.extent.value_or(lanes_) > lanes_) {
      Ints widths{lanes_, 2 * lanes_, 4 * lanes_, 8 * lanes_};
      std::erase_if(widths, [&](int64_t choice) { return choice > along.extent.value(); });
      width = schedule_.step_knob("width", width, widths);
    }
    const Tail tail = safe_tail(along.extent, width, /*may_recompute=*/true);
    stage.split(along.name, "vector", "lane", width, tail);

    Axes loops;
    for (int i = 0; i < std::ssize(definition.axes); ++i) {
      if (i != axis && !(transposes && i == read_axis)) loops.push_back(definition.axes[i]);
    }
    loops.push_back({"vector", ceil_div(along.extent, width)});
    if (transposes) loops.push_back(definition.axes[read_axis]);
    Names order = names_of(loops);
    order.emplace_back("lane");
    stage.reorder(order);
    stage.vectorize("lane");

    const Dim steps = accumulator != nullptr ? nominal_volume(accumulator->domain) : Dim(1);
    const Dim work = floor_div(nominal_volume(definition.axes) * steps, 2);
    const std::string innermost = parallelize(stage, loops, has_knobs ? work_knob(schedule_, work) : work);
    if (accumulator == nullptr) return;

    Stage sum = schedule_.stage(accumulator->name);
    sum.compute_at(stage, innermost);
    const std::string& lane = accumulator->axes[axis].name;
    Names update_order = names_of(accumulator->domain);
    update_order.emplace_back("lane");
    const Tail inner_tail = tail == Tail::kGuard ? Tail::kGuard : Tail::kNone;
    sum.initial().split(lane, "vector", "lane", width, inner_tail).vectorize("lane");
    sum.split(lane, "vector", "lane", width, inner_tail);
    Names outer = names_of(accumulator->axes);
    outer[axis] = "vector";
    update_order.insert(update_order.begin(), outer.begin(), outer.end());
    sum.reorder(update_order).vectorize("lane");
    if (steps.value() <= kMostUnrolledSteps && !accumulator->domain.empty()) sum.unroll(names_of(accumulator->domain));
  }

  void schedule_reduction(const StageDefinition& definition) {
    const int axis = contiguous_axis(pipeline_, definition);
    if (axis < 0) return;
    Stage stage = schedule_.stage(definition.name);
    const Axis& along = definition.axes[axis];
    const int64_t width = width_for(along.extent, 4);
    stage.split(along.name, "vector", "lane", width, safe_tail(along.extent, width, /*may_recompute=*/false));
    Axes loops = definition.axes;
    loops.erase(loops.begin() + axis);
    loops.push_back({"vector", ceil_div(along.extent, width)});
    Names order = names_of(loops);
    for (const Axis& step : definition.domain) order.push_back(step.name);
    order.emplace_back("lane");
    stage.reorder(order).vectorize("lane");
    parallelize(stage, loops, floor_div(nominal_volume(definition.axes) * nominal_volume(definition.domain), 2));
  }

  Pipeline& pipeline_;
  Schedule& schedule_;
  int64_t lanes_;
};

}  // namespace

std::string parallelize(Stage& stage, const Axes& loops, const Dim& work) {
  if (work.value_or(kCyclesWorthThreads) < kCyclesWorthThreads) return loops.back().name;
  // An outer loop of unknown size is often a batch of 1, so it does not count towards the tasks.
  std::string task;
  int64_t tasks = 1;
  std::string innermost = loops.back().name;
  size_t unknown = 0;
  for (const Axis& loop : loops) {
    if (tasks >= kEnoughTasks || unknown == 2) break;
    const bool last = &loop == &loops.back();
    if (loop.extent.is(1) && task.empty() && !last) continue;
    std::string taken = loop.name;
    const int64_t extent = loop.extent.value_or(1);
    if (loop.extent.is_static() ? tasks * extent > kMostTasks : last) {
      // A task of a few cycles would cost more to hand out than to do.
      const int64_t pieces = std::max<int64_t>(2 * kEnoughTasks / tasks, 1);
      const int64_t factor = loop.extent.is_static() ? (extent + pieces - 1) / pieces : 128;
      taken = loop.name + "_outer";
      stage.split(loop.name, taken, loop.name + "_inner", factor, safe_tail(loop.extent, factor, false));
      if (last) innermost = loop.name + "_inner";
    }
    const bool was_innermost = taken == innermost;
    if (!task.empty()) stage.fuse(task, taken, "with_" + taken);
    task = task.empty() ? taken : "with_" + taken;
    if (was_innermost) innermost = task;
    tasks *= extent;
    unknown += loop.extent.is_static() ? 0 : 1;
  }
  stage.parallel(task);
  return innermost;
}

Dim work_knob(Schedule& schedule, const Dim& work) {
  constexpr int64_t kDoubt = 16;
  if (!work.is_static() || work.value() > kDoubt * kCyclesWorthThreads) return work;
  return schedule.step_knob("parallel", work.value() >= kCyclesWorthThreads ? 1 : 0, {0, 1}) * kCyclesWorthThreads;
}

void schedule_generic(Pipeline& pipeline, Schedule& schedule, const Target& target, int read_axis) {
  GenericScheduler(pipeline, schedule, target).run(read_axis);
}

}  // namespace kiln::topi
