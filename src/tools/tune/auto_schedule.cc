// dsl::auto_schedule: the scheduler's own choice, or with a budget, a search over its decisions.
#include <chrono>
#include <numeric>
#include <thread>

#include "api/dsl/definitions.h"
#include "api/dsl/operator.h"
#include "api/dsl/schedule.h"
#include "autoschedule/scheduler.h"
#include "driver/errors.h"
#include "tools/tune/operator.h"

namespace kiln {

dsl::Schedule dsl::auto_schedule(const Tensors& outputs, const TuneOptions& options) try {
  if (!(options.budget_seconds >= 0) || options.trials < 0 || options.threads < 0) {
    throw error("the budget, the trials and the threads must be at least 0, and are {}, {} and {}",
                options.budget_seconds, options.trials, options.threads);
  }
  const auto start = std::chrono::steady_clock::now();
  const Schedule plain(outputs);
  module_of(plain, placeholders_of(plain));  // Refuses a read that is out of bounds.
  const Target target = Target::parse(options.target);
  if (target.has_gpu()) return plain;

  Pipeline pipeline;
  define_stages(pipeline, plain.state().flat);
  const int threads = options.threads > 0 ? options.threads : static_cast<int>(std::thread::hardware_concurrency());
  const autoschedule::Scheduler scheduler(pipeline, {target, threads});
  const auto scheduled = [&](const autoschedule::Chooser& choose) {
    Schedule schedule(outputs);
    schedule.replay(to_string(Trace{.steps = scheduler.steps(choose)}));
    return schedule;
  };
  const auto make = [&](Knobs& knobs) {
    return scheduled([&](const std::string& decision, size_t count) {
      std::vector<int64_t> ranks(count);
      std::iota(ranks.begin(), ranks.end(), 0);
      return knobs.choose(decision, ranks);
    });
  };
  if (options.budget_seconds == 0) return scheduled({});

  Knobs knobs;
  const Schedule usual = make(knobs);
  TuneOptions rest = options;
  rest.budget_seconds -= std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (knobs.asked().empty() || rest.budget_seconds <= 0) return usual;
  knobs = tune_operator(make, rest, autoschedule::estimate).knobs;
  return make(knobs);
} catch (...) {
  rethrow_as_kiln_error();
}

}  // namespace kiln
