#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "driver/plan.h"
#include "tools/tune/given_shapes.h"
#include "tools/tune/measurer.h"
#include "tools/tune/task.h"

namespace kiln::tune {

/// Where tuning stands.
struct Status {
  int trials = 0;
  double elapsed = 0;
  /// The time of a run with the best schedules so far, over that with the defaults.
  double relative_time = 1;
};

struct TuneOptions {
  /// Read if it exists, and appended to. Empty for none.
  std::filesystem::path log;
  /// Tuning ends at whichever of these comes first; 0 for no limit on trials.
  double budget_seconds = 600;
  int trials = 0;
  /// What the caller has used of the budget, as to read the model.
  double spent_seconds = 0;
  /// The threads that the code will run on; 0 for all of the measuring machine's.
  int threads = 0;
  /// Which of that machine's GPUs, for a target with one.
  int gpu = 0;
  /// Seconds in which a candidate must compile, and again in which it must run.
  double time_limit = 30;
  uint64_t seed = 0;
  /// For a model with open sizes.
  GivenShapes shapes;
  /// Null for this machine.
  Measurer* measurer = nullptr;
  /// Called often, on the caller's thread. An exception from it ends tuning, and the log keeps every finished trial.
  std::function<void(const Status&)> progress;
  std::function<void(const std::string&)> warn = print_warning;
};

struct TaskReport {
  std::string workload, name;
  /// The kernels of the model that it stands for.
  int kernels = 1;
  /// Those of earlier runs in the log count too.
  int trials = 0;
  /// For all its kernels together.
  double default_seconds = 0, tuned_seconds = 0;
  Choice standard;
  Candidate best;
};

struct TuneReport {
  std::string target, cpu;
  int threads = 0;
  bool has_gpu = false;
  /// Of this run, of earlier ones in the log, and of this run's that crashed, ran out of time or gave wrong outputs.
  int trials = 0, resumed_trials = 0, failed_trials = 0;
  double elapsed = 0;
  /// A whole run, timed in alternation at the end.
  double default_seconds = 0, tuned_seconds = 0;
  /// Those that take most time first.
  std::vector<TaskReport> tasks;
  /// An estimate after each trial, and a measurement each time that winners were confirmed in the whole.
  std::vector<Status> history, confirmations;
};

/// Tunes the kernels of the first version of a model that prepare_library gave.
TuneReport tune_model(LibrarySpec model, const TuneOptions& options);

/// Tunes one kernel that stands alone. `target` is the name of what `task` builds for.
TuneReport tune_task(const Task& task, const std::string& target, const TuneOptions& options);

}  // namespace kiln::tune
