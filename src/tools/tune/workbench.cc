#include "tools/tune/workbench.h"

#include <set>

#include "runtime/os/os.h"
#include "support/children.h"
#include "support/diagnostic.h"
#include "tools/tune/remote_measurer.h"

namespace kiln::tune {

Workbench::Workbench(const TuneOptions& options)
    : options_(options),
      local_(options.measurer == nullptr ? local_measurer() : nullptr),
      measurer_(options.measurer == nullptr ? local_.get() : options.measurer) {
  if (!(options.budget_seconds >= 0) || !(options.time_limit > 0) || options.trials < 0 || options.threads < 0)
    throw error("tuning needs a time limit above 0, and a budget, trials and threads of at least 0");
  if (std::error_code ignored; !options.log.empty() && std::filesystem::exists(options.log, ignored))
    earlier_ = read_tuning_log(options.log, options.warn);
}

double Workbench::elapsed() const {
  return options_.spent_seconds + std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void Workbench::open_for(const Subject& subject) {
  constexpr double kSecondsToAnswer = 120;
  append({});  // So that a bad path costs no trial.
  if (local_ && subject.has_gpu) {
    local_ = runner_measurer();
    measurer_ = local_.get();
  }
  measure({make_job({}, {.threads = options_.threads}, kSecondsToAnswer)}, [&](size_t, const Timings& machine) {
    if (!machine.failure.empty()) throw error("cannot run anything to measure: {}", machine.failure);
    key_ = {.target = subject.target, .cpu = machine.cpu, .threads = machine.threads};
  });

  std::set<std::string> others;
  const size_t ignored = std::erase_if(earlier_, [&](const LogEntry& entry) {
    if (entry.target == key_.target && entry.cpu == key_.cpu && entry.threads == key_.threads) return false;
    others.insert(fmt::format("{} ({}) at {} thread(s)", quote(entry.target), quote(entry.cpu), entry.threads));
    return true;
  });
  if (ignored == 0) return;
  warn(fmt::format(
      "{}: {} entries are kept but not used, since they are for another CPU, target or number of threads: {}",
      options_.log.string(), ignored, fmt::join(others, "; ")));
}

LogEntry Workbench::entry_for(const Task& task, const Candidate& candidate) const {
  LogEntry entry = key_;
  entry.workload = task.workload;
  entry.name = task.name;
  entry.algorithm = candidate.choice.algorithm;
  entry.knobs = candidate.choice.knobs;
  entry.trace = candidate.trace;
  return entry;
}

void Workbench::append(std::span<const LogEntry> entries) const {
  if (!options_.log.empty()) append_to_tuning_log(options_.log, entries);
}

std::vector<Workbench::Built> Workbench::build(const std::vector<Builder>& builders, double time_limit) {
  std::vector<Built> built(builders.size());
  for (Built& each : built) each.library = scratch_.new_library();
  const auto work = [&](size_t index) {
    const double start = elapsed();
    builders[index](*built[index].library);
    return std::to_string(static_cast<int64_t>(1e6 * (elapsed() - start)));
  };
  const auto done = [&](size_t index, const JobResult& result) {
    if (result.failure.empty())
      built[index].seconds = 1e-6 * static_cast<double>(std::stoll(result.reply));
    else
      built[index] = {.failure = result.failure};
    report_progress();
  };
  run_in_children(builders.size(), {runtime::os::available_cpus(), time_limit}, work, done);
  return built;
}

void Workbench::measure(const std::vector<Job>& jobs, const std::function<void(size_t, const Timings&)>& done) {
  measurer_->run(jobs, [&](size_t index, const JobResult& result) {
    // Ctrl-C may have ended the job too, which must not count against its candidate.
    if (!result.failure.empty()) report_progress();
    done(index, read_timings(result));
    report_progress();
  });
}

void Workbench::report_progress() {
  status.elapsed = elapsed();
  if (options_.progress) options_.progress(status);
}

}  // namespace kiln::tune
