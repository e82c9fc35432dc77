// How many trials the tuner's search needs to reach the best that random search finds, over five seeds.
//
//   search_benchmark MODEL.onnx TABLE.jsonl [TASKS [TRIALS [THREADS]]]
//
// The tasks are the model's kernels with the most arithmetic. A candidate is measured the first time that any search
// asks for it, and kept in the table, so all searches see the same times and a second run measures nothing. The default
// counts for neither side. A third search, the same evolution without its cost model, shows what the model adds.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "entry/compilation.h"
#include "support/diagnostic.h"
#include "tools/tune/search.h"
#include "tools/tune/subject.h"
#include "tools/tune/workbench.h"

namespace kiln::tune {
namespace {

constexpr int kSeeds = 5;
/// Times are those of fastest runs, and a candidate that could be a best is timed in three processes. Otherwise, on a
/// busy host, random search's best is mostly luck.
constexpr double kNearTheBest = 1.1;

class Table {
 public:
  Table(Workbench& bench, const std::vector<Task>& tasks) : bench_(bench), tasks_(tasks) {
    for (const LogEntry& entry : bench.earlier_entries())
      ratios_[{entry.workload, entry.trace}] = entry.failure.empty() ? entry.ratio : Search::kFailed;
    for (const Task& task : tasks) {
      const Workbench::Built built = build(task, task.schedule({}).choice);
      if (!built.library) throw error("cannot build {}: {}", task.name, built.failure);
      defaults_.push_back(built.library);
    }
  }

  double ratio(size_t task, const Candidate& candidate) {
    const auto [known, is_new] = ratios_.try_emplace({tasks_[task].workload, candidate.trace}, Search::kFailed);
    if (!is_new) return known->second;
    LogEntry entry = bench_.entry_for(tasks_[task], candidate);
    const Workbench::Built built = build(tasks_[task], candidate.choice);
    entry.failure = built.failure;
    const Rules rules{.threads = bench_.threads(),
                      .least_rounds = 15,
                      .most_rounds = 41,
                      .seconds = 0.04,
                      .give_up_ratio = 1.2,
                      .cold_weights = tasks_[task].cold_weights};
    Samples ratios;
    while (entry.failure.empty() && (ratios.empty() || (ratios.size() < 3 && ratios.front() < kNearTheBest))) {
      bench_.measure({make_job({defaults_[task], built.library}, rules, bench_.options().time_limit)},
                     [&](size_t, const Timings& timings) {
                       entry.failure = timings.failure;
                       if (!entry.failure.empty()) return;
                       entry.seconds = median(timings.seconds[1]);
                       ratios.push_back(Ratio(timings.seconds[1], timings.seconds[0]).fastest);
                     });
    }
    if (entry.failure.empty()) known->second = entry.ratio = median(ratios);
    bench_.append({&entry, 1});
    return known->second;
  }

 private:
  Workbench::Built build(const Task& task, const Choice& choice) {
    return bench_.build({[&](const auto& path) { task.build(choice, path); }}, bench_.options().time_limit).front();
  }

  Workbench& bench_;
  const std::vector<Task>& tasks_;
  std::vector<ScratchFile> defaults_;
  std::map<std::pair<std::string, std::string>, double> ratios_;
};

/// The lowest ratio among `trials` distinct candidates.
double random_best(Table& table, const std::vector<Task>& tasks, size_t task, int trials, int seed) {
  Space space(tasks[task]);
  std::mt19937_64 random(seed * tasks.size() + task);
  std::set<const Candidate*> seen{nullptr, &space.default_candidate()};
  double best = Search::kFailed;
  for (int done = 0, draws = 0; done < trials; ++draws) {
    if (draws > 100 * trials) throw error("{} has fewer than {} candidates", tasks[task].name, trials);
    const Candidate* candidate = space.draw(random);
    if (!seen.insert(candidate).second) continue;
    best = std::min(best, table.ratio(task, *candidate));
    ++done;
  }
  return best;
}

/// For each task, the trial at which the search was as good as its goal; one more than `trials` if it never was. The
/// tasks take turns under one cost model, as they do in `kiln tune`.
std::vector<int> trials_to_reach(Table& table, Search search, const std::vector<double>& goals, int trials) {
  std::vector<int> needed(goals.size(), trials + 1);
  for (int trial = 1; trial <= trials; ++trial) {
    for (size_t task = 0; task < goals.size(); ++task) {
      const Candidate* candidate = needed[task] > trials ? search.propose(task) : nullptr;
      if (candidate == nullptr) continue;
      const double ratio = table.ratio(task, *candidate);
      search.record(task, candidate->choice, ratio);
      if (ratio <= goals[task]) needed[task] = trial;
    }
  }
  return needed;
}

/// Of kernels that differ only in their epilogues, one.
std::vector<Task> heaviest_tasks(Subject subject, size_t count) {
  std::ranges::sort(subject.tasks, std::greater<>(),
                    [](const Task& task) { return std::pair(task.features.at("flops"), task.workload); });
  std::vector<Task> tasks;
  std::set<std::string> operands;
  for (const Task& task : subject.tasks) {
    if (tasks.size() < count && operands.insert(task.name.substr(task.name.find(' '))).second) tasks.push_back(task);
  }
  return tasks;
}

/// Prints a summary, and gives the median.
double summarize(std::string_view name, const Samples& needed, int trials) {
  const auto within = [&](int most) { return std::ranges::count_if(needed, [&](double n) { return n <= most; }); };
  fmt::print("{}: median {} and mean {:.1f} of {} trials; {} of {} runs within half of them, {} within all\n", name,
             median(needed), std::reduce(needed.begin(), needed.end()) / static_cast<double>(needed.size()), trials,
             within(trials / 2), needed.size(), within(trials));
  return median(needed);
}

int run(const std::vector<std::string>& arguments) {
  if (arguments.size() < 2) throw error("usage: search_benchmark MODEL.onnx TABLE.jsonl [TASKS [TRIALS [THREADS]]]");
  if (const std::string reason = CostModel::why_unavailable(); !reason.empty()) throw Error(reason);
  const auto number = [&](size_t index, int usual) {
    return index < arguments.size() ? std::stoi(arguments[index]) : usual;
  };
  const int trials = number(3, 64);
  const TuneOptions options{.log = arguments[1], .threads = number(4, 1)};
  Workbench bench(options);
  const Compilation steps{CompileOptions()};
  const Subject subject =
      model_subject(steps.prepare(steps.import(steps.read(arguments[0]))), {}, bench.scratch_folder());
  bench.open_for(subject);
  const std::vector<Task> tasks = heaviest_tasks(subject, number(2, 3));
  Table table(bench, tasks);

  Samples guided, unguided;
  fmt::print("{:<48} seed  random's best  with the model  without\n", "task");
  for (int seed = 0; seed < kSeeds; ++seed) {
    std::vector<double> goals;
    for (size_t task = 0; task < tasks.size(); ++task) goals.push_back(random_best(table, tasks, task, trials, seed));
    const std::vector<int> with = trials_to_reach(table, Search(tasks, seed), goals, trials);
    const std::vector<int> without = trials_to_reach(table, Search(tasks, seed, /*uses_model=*/false), goals, trials);
    for (size_t task = 0; task < tasks.size(); ++task)
      fmt::print("{:<48} {:>4} {:>14.3f} {:>15} {:>8}\n", tasks[task].name, seed, goals[task], with[task],
                 without[task]);
    std::fflush(stdout);
    guided.insert(guided.end(), with.begin(), with.end());
    unguided.insert(unguided.end(), without.begin(), without.end());
  }
  const double needed = summarize("with the cost model", guided, trials);
  summarize("without it", unguided, trials);
  return 2 * needed <= trials ? 0 : 1;
}

}  // namespace
}  // namespace kiln::tune

int main(int argc, char** argv) try {
  return kiln::tune::run({argv + 1, argv + argc});
} catch (const std::exception& fault) {
  fmt::print(stderr, "error: {}\n", fault.what());
  return 1;
}
