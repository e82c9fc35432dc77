// dsl::auto_schedule: the scheduler's own choice, or with a budget, a search over its decisions.
#include <chrono>

#include "api/dsl/definitions.h"
#include "api/dsl/operator.h"
#include "api/dsl/schedule.h"
#include "autoschedule/gpu.h"
#include "autoschedule/scheduler.h"
#include "driver/errors.h"
#include "runtime/os/os.h"
#include "tools/tune/operator.h"

namespace kiln {

dsl::Schedule dsl::auto_schedule(const Tensors& outputs, const TuneOptions& options) try {
  if (!(options.budget_seconds >= 0) || options.trials < 0 || options.threads < 0) {
    throw error("the budget, the trials and the threads must be at least 0, and are {}, {} and {}",
                options.budget_seconds, options.trials, options.threads);
  }
  const Schedule plain(outputs);
  module_of(plain, placeholders_of(plain));  // Refuses a read that is out of bounds.
  TuneOptions rest = options;
  const auto measurer = connect_for(rest);
  // As in `kiln tune`, connecting is outside the budget, of which it could use all.
  const auto start = std::chrono::steady_clock::now();
  const Target target = Target::parse(rest.target);

  Pipeline pipeline;
  define_stages(pipeline, plain.state().flat);
  // Another machine's threads are not known yet.
  const int all_threads = measurer ? 0 : runtime::os::available_cpus();
  std::optional<autoschedule::Scheduler> for_cpu;
  if (!target.has_gpu())
    for_cpu.emplace(pipeline, autoschedule::Machine{target, options.threads > 0 ? options.threads : all_threads});
  const auto replayed = [&](const std::string& trace) {
    Schedule schedule(outputs);
    schedule.replay(trace);
    return schedule;
  };
  const auto scheduled = [&](const autoschedule::Chooser& choose) {
    return replayed(to_string(for_cpu ? for_cpu->trace(choose) : autoschedule::gpu_trace(pipeline, choose)));
  };
  const auto make = [&](Knobs& knobs) {
    return scheduled([&](const std::string& decision, int64_t usual, Ints choices) {
      choices.insert(choices.begin(), usual);
      return knobs.choose(decision, choices);
    });
  };
  const auto estimate = [&](const Dim& size) { return autoschedule::estimate(pipeline, size); };
  if (options.budget_seconds == 0) {
    const std::optional<std::string> winner = logged_winner(make, rest, estimate);
    return winner ? replayed(*winner) : scheduled({});
  }

  Knobs knobs;
  const Schedule usual = make(knobs);
  rest.budget_seconds -= std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (knobs.asked().empty() || rest.budget_seconds <= 0) return usual;
  knobs = tune_operator(make, rest, measurer.get(), estimate).knobs;
  return make(knobs);
} catch (...) {
  rethrow_as_kiln_error();
}

}  // namespace kiln
