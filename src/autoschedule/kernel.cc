#include "autoschedule/kernel.h"

#include "autoschedule/gpu.h"
#include "autoschedule/scheduler.h"

namespace kiln::autoschedule {

void schedule_kernel(Pipeline& pipeline, Schedule& schedule, const Target& target) {
  const Trace& wanted = schedule.wanted();
  if (wanted.steps && wanted.knobs.empty()) return;
  schedule.adopt({.steps = std::vector<Step>()});  // So that a failure from here on is known to be the scheduler's.
  const Chooser choose = [&](const std::string& decision, int64_t usual, Ints choices) {
    return schedule.step_knob(decision, usual, std::move(choices));
  };
  // The forms that are only rated ask for sizes too, which must not become arguments of the kernel.
  const size_t scalars = pipeline.scalars().size();
  Trace trace = target.has_gpu() ? gpu_trace(pipeline, choose) : Scheduler(pipeline, {target, 0}).trace(choose);
  pipeline.forget_scalars(scalars);
  if (!wanted.steps) schedule.adopt(std::move(trace));
}

}  // namespace kiln::autoschedule
