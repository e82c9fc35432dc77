#include "topi/cpu/threads.h"

#include <algorithm>

namespace kiln::topi {
namespace {

constexpr int64_t kCyclesWorthThreads = 6000;
constexpr int64_t kEnoughTasks = 16;
constexpr int64_t kMostTasks = 256;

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

}  // namespace kiln::topi
