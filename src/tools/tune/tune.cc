#include "tools/tune/tune.h"

#include <algorithm>

#include "driver/errors.h"
#include "runtime/os/os.h"
#include "support/diagnostic.h"
#include "tools/tune/confirmer.h"
#include "tools/tune/trials.h"

namespace kiln::tune {
namespace {

/// Larger batches keep cores and workers busy, and smaller ones let the search learn sooner.
int batch_size(const Workbench& bench) {
  return std::max({10, 2 * runtime::os::available_cpus(), 2 * bench.measurer().workers()});
}

/// Confirms now and then too, so that a run that is killed leaves winners.
void spend_budget(Workbench& bench, Trials& trials, Confirmer& confirmer, TuneReport& report) {
  const TuneOptions& options = bench.options();
  const auto confirm = [&](bool is_last) {
    confirmer.confirm(is_last);
    report.confirmations.push_back({bench.status.trials, bench.elapsed(), confirmer.ratio()});
  };
  double seconds_per_trial = 0.5;
  double confirmed_at = bench.elapsed();
  for (bool is_first = true;; is_first = false) {
    const double start = bench.elapsed();
    const double left = options.budget_seconds - confirmer.expected_seconds() - start;
    // Setting up may use all of a small budget, and a run should still add to the log.
    const double least = is_first && options.budget_seconds > 0 ? 2 : 0;
    int count = static_cast<int>(std::clamp<double>(left / seconds_per_trial, least, batch_size(bench)));
    if (options.trials > 0) count = std::min(count, options.trials - bench.status.trials);
    if (count <= 0 || !trials.run_batch(count)) break;
    seconds_per_trial += 0.5 * ((bench.elapsed() - start) / count - seconds_per_trial);

    const double period = std::max(10 * confirmer.expected_seconds(), 20.0);
    if (bench.elapsed() - confirmed_at < period || left < period / 2) continue;
    confirm(false);
    confirmed_at = bench.elapsed();
  }
  confirm(true);
}

TuneReport tune(Workbench& bench, const Subject& subject) {
  bench.open_for(subject);
  if (const std::string reason = CostModel::why_unavailable(); !reason.empty())
    bench.warn(fmt::format("searching without a cost model, which takes more trials: {}\n  help: install libxgboost0",
                           reason));
  Search search(subject.tasks, bench.options().seed);
  Confirmer confirmer(bench, subject, search);
  Trials trials(bench, search, confirmer.winners(), confirmer.task_seconds(), confirmer.default_seconds());

  TuneReport report{
      .target = subject.target, .cpu = bench.cpu(), .threads = bench.threads(), .has_gpu = subject.has_gpu};
  spend_budget(bench, trials, confirmer, report);
  if (trials.failed() > 0)
    bench.warn(fmt::format("{} candidate(s) failed and were left out. The first was for {}", trials.failed(),
                           trials.first_failure()));

  report.trials = bench.status.trials;
  report.resumed_trials = trials.resumed();
  report.failed_trials = trials.failed();
  report.elapsed = bench.elapsed();
  report.default_seconds = confirmer.default_seconds();
  report.tuned_seconds = report.default_seconds * confirmer.ratio();
  report.history = trials.history();
  for (size_t task = 0; task < subject.tasks.size(); ++task) {
    const double seconds = confirmer.task_seconds()[task];
    report.tasks.push_back({.workload = subject.tasks[task].workload,
                            .name = subject.tasks[task].name,
                            .kernels = subject.kernel_counts[task],
                            .trials = trials.trials_of(task),
                            .default_seconds = seconds,
                            .tuned_seconds = seconds * confirmer.task_ratios()[task],
                            .standard = search.space(task).default_candidate().choice,
                            .best = *confirmer.winners()[task]});
  }
  std::ranges::sort(report.tasks, std::greater<>(), &TaskReport::default_seconds);
  return report;
}

}  // namespace

TuneReport tune_model(LibrarySpec model, const TuneOptions& options) try {
  Workbench bench(options);
  return tune(bench, model_subject(std::move(model), options.shapes, bench.scratch_folder()));
} catch (...) {
  rethrow_as_kiln_error();
}

TuneReport tune_task(const Task& task, const std::string& target, const TuneOptions& options) try {
  Workbench bench(options);
  const auto build = [&](const Lineup& lineup, const auto& library) { task.build(lineup.front()->choice, library); };
  return tune(bench,
              {.target = target, .has_gpu = task.is_on_gpu, .tasks = {task}, .kernel_counts = {1}, .build = build});
} catch (...) {
  rethrow_as_kiln_error();
}

}  // namespace kiln::tune
