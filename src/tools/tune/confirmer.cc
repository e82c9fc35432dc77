#include "tools/tune/confirmer.h"

#include <algorithm>
#include <random>

#include "support/diagnostic.h"

namespace kiln::tune {
namespace {

/// The fewest rounds in which a win can be told from chance with one round lost.
constexpr int kLeastRounds = 9;
constexpr int kMostRounds = 301;
constexpr size_t kChallengers = 2;
/// A smaller model stays in the shared cache between a user's runs, but would be pushed out by its rivals here.
constexpr uintmax_t kLargestCachedLibrary = 32 << 20;
/// How much slower alone than the winner a candidate may be, and still be worth timing in the whole.
constexpr double kDoubt = 1.02;

double contest_seconds(const TuneOptions& options, double elapsed) {
  // A run that is limited by its trials may end long before its budget.
  const double length = options.trials > 0 ? std::min(options.budget_seconds, elapsed) : options.budget_seconds;
  return std::clamp(length / 120, 0.1, 20.0);
}

}  // namespace

Confirmer::Confirmer(Workbench& bench, const Subject& subject, Search& search)
    : bench_(bench),
      subject_(subject),
      search_(search),
      logged_ids_(subject.tasks.size()),
      logged_(subject.tasks.size()) {
  for (size_t task = 0; task < subject.tasks.size(); ++task)
    defaults_.lineup.push_back(&search.space(task).default_candidate());
  const double start = bench.elapsed();
  const double seconds = contest_seconds(bench.options(), start);
  if (const std::string failure = compete({&defaults_}, seconds / 4, 3); !failure.empty()) {
    throw error("cannot tune, because the default schedules do not run on made-up inputs: {}", failure)
        .help(
            "for a target that this machine lacks, measure elsewhere with --on; for a part of the graph that needs "
            "real inputs, cut it off with --inputs or --outputs");
  }
  winners_ = defaults_;
  note_times();
  resume();
  expected_seconds_ = 2 * seconds + std::min(bench.elapsed() - start, 3.0) + 7 * kLeastRounds * default_seconds_;
}

void Confirmer::resume() {
  const auto standing = standing_winners(bench_.earlier_entries());
  for (size_t task = 0; task < subject_.tasks.size(); ++task) {
    const auto found = standing.find(subject_.tasks[task].workload);
    if (found == standing.end()) continue;
    for (const LogEntry* entry : found->second) logged_ids_[task].push_back(entry->id);
    const LogEntry& best = *found->second.front();
    const Candidate* candidate =
        best.trace.empty() ? defaults_.lineup[task] : search_.space(task).find({best.algorithm, best.knobs});
    if (candidate != nullptr) winners_.lineup[task] = candidate;
    if (candidate != nullptr && (best.trace.empty() || candidate->trace == best.trace)) {
      logged_[task] = candidate;
    } else {
      bench_.warn(fmt::format("{}:{}: this schedule of {} is not one that the compiler makes now, and will be replaced",
                              bench_.options().log.string(), best.line, subject_.tasks[task].name));
    }
  }
  if (winners_.lineup != defaults_.lineup) winners_.library = nullptr;
}

/// Each lineup changes every task that has a candidate for it, since the profile times each task by itself.
std::vector<Confirmer::Entrant> Confirmer::challengers(size_t count) {
  std::vector<Entrant> entrants(count, {.lineup = winners_.lineup});
  for (size_t task = 0; task < subject_.tasks.size(); ++task) {
    const auto ranking = search_.ranking(task);
    const auto winner = std::ranges::find(ranking, winners_.lineup[task]->choice, &std::pair<double, Choice>::second);
    const double to_beat = std::min(winner == ranking.end() ? 1.0 : winner->first * kDoubt, 1.0);
    std::multimap<double, const Candidate*> hopefuls;
    for (size_t rank = 0; rank < std::min(ranking.size(), 4 * count) && ranking[rank].first < to_beat; ++rank) {
      const Candidate* candidate = search_.space(task).find(ranking[rank].second);
      if (candidate == nullptr || candidate == winners_.lineup[task] || candidate == defaults_.lineup[task]) continue;
      hopefuls.emplace(ranking[rank].first * (1 + (kDoubt - 1) * challenges_[candidate]), candidate);
    }
    auto hopeful = hopefuls.begin();
    for (size_t i = 0; i < count && hopeful != hopefuls.end(); ++i, ++hopeful)
      ++challenges_[entrants[i].lineup[task] = hopeful->second];
  }
  std::erase_if(entrants, [&](const Entrant& entrant) { return entrant.lineup == winners_.lineup; });
  return entrants;
}

std::string Confirmer::compete(const std::vector<Entrant*>& entrants, double seconds, int least_rounds) {
  std::vector<const Entrant*> distinct;
  const auto position = [&](const Entrant* entrant) -> size_t {
    return std::ranges::find(distinct, entrant->lineup, &Entrant::lineup) - distinct.begin();
  };
  std::vector<ScratchFile> libraries;
  std::vector<Workbench::Builder> builders;
  for (const Entrant* entrant : entrants) {
    if (position(entrant) < distinct.size()) continue;
    distinct.push_back(entrant);
    if (!libraries.emplace_back(entrant->library))
      builders.emplace_back([=, this](const auto& path) { subject_.build(entrant->lineup, path); });
  }
  // The user's limit is for one kernel, and these hold only kernels that have kept to it or are defaults.
  const double time_limit =
      std::max(bench_.options().time_limit, 60.0) * static_cast<double>(subject_.tasks.size() + 10);
  for (const Workbench::Built& built : bench_.build(builders, time_limit)) {
    if (!built.library) return built.failure;
    *std::ranges::find(libraries, nullptr) = built.library;
  }

  const bool is_model = static_cast<bool>(subject_.tasks_of);
  const Rules rules{
      .threads = bench_.threads(),
      .least_rounds = least_rounds,
      .most_rounds = kMostRounds,
      .seconds = seconds,
      .cold_weights = !is_model && subject_.tasks.front().cold_weights,
      .warm_up = is_model && libraries.size() > 1 && file_size(*libraries.front()) < kLargestCachedLibrary,
      .whole_model = is_model,
      .on_gpu = subject_.has_gpu,
      .gpu = bench_.options().gpu,
      .shapes = subject_.input_shapes};
  Timings timings;
  bench_.measure({make_job(libraries, rules, time_limit)}, [&](size_t, const Timings& result) { timings = result; });
  if (!timings.failure.empty()) return timings.failure;

  const auto tasks = is_model ? subject_.tasks_of(timings.kernels) : std::vector<std::optional<size_t>>();
  for (const std::vector<Samples>& kernels : timings.kernel_seconds) {
    if (kernels.size() != tasks.size()) return "other schedules made the model take another branch";
  }
  for (Entrant* entrant : entrants) {
    const size_t index = position(entrant);
    entrant->library = libraries[index];
    entrant->seconds = timings.seconds.at(index);
    entrant->task_seconds.assign(subject_.tasks.size(), is_model ? Samples(entrant->seconds.size()) : entrant->seconds);
    for (size_t kernel = 0; kernel < tasks.size(); ++kernel) {
      if (!tasks[kernel]) continue;
      Samples& sums = entrant->task_seconds[*tasks[kernel]];
      std::ranges::transform(sums, timings.kernel_seconds[index][kernel], sums.begin(), std::plus<>());
    }
  }
  return {};
}

Lineup Confirmer::best_of(const std::vector<Entrant*>& entrants) const {
  Lineup best = winners_.lineup;
  for (size_t task = 0; task < best.size(); ++task) {
    double lowest = 1;
    for (const Entrant* entrant : entrants) {
      const Ratio ratio(entrant->task_seconds[task], winners_.task_seconds[task]);
      if (entrant->lineup[task] == winners_.lineup[task] || !ratio.is_faster() || ratio.median >= lowest) continue;
      lowest = ratio.median;
      best[task] = entrant->lineup[task];
    }
  }
  return best;
}

void Confirmer::note_times() {
  default_seconds_ = median(defaults_.seconds);
  ratio_ = Ratio(winners_.seconds, defaults_.seconds).median;
  task_seconds_.clear();
  task_ratios_.clear();
  for (size_t task = 0; task < subject_.tasks.size(); ++task) {
    const bool is_default = winners_.lineup[task] == defaults_.lineup[task];
    task_seconds_.push_back(median(defaults_.task_seconds[task]));
    task_ratios_.push_back(is_default ? 1 : Ratio(winners_.task_seconds[task], defaults_.task_seconds[task]).median);
  }
}

void Confirmer::log_winners() {
  std::random_device random;
  std::vector<LogEntry> entries;
  for (size_t task = 0; task < subject_.tasks.size(); ++task) {
    const Candidate* winner = winners_.lineup[task];
    if (std::exchange(logged_[task], winner) == winner) continue;
    LogEntry& entry = entries.emplace_back(bench_.entry_for(subject_.tasks[task], *winner));
    entry.kind = LogEntry::Kind::kWinner;
    if (winner == defaults_.lineup[task]) entry.trace.clear();
    entry.ratio = task_ratios_[task];
    entry.seconds = task_seconds_[task] * entry.ratio / subject_.kernel_counts[task];
    entry.id = fmt::format("{:08x}{:08x}", random(), random());
    entry.replaces = std::exchange(logged_ids_[task], {entry.id});
  }
  bench_.append(entries);
}

/// The best of several is partly lucky, and kernels that each gain may cost their neighbours more. So the last word
/// goes to a fresh contest, in which each change and the whole run must hold up.
std::string Confirmer::verify(const Lineup& lineup, double seconds, bool is_last) {
  Entrant next{.lineup = lineup};
  std::string failure = compete({&defaults_, &winners_, &next}, seconds, kLeastRounds);
  if (!failure.empty()) return failure;
  for (size_t task = 0; task < lineup.size(); ++task) {
    if (Ratio(next.task_seconds[task], winners_.task_seconds[task]).median < 1) continue;
    next.lineup[task] = winners_.lineup[task];
    next.task_seconds[task] = winners_.task_seconds[task];
  }
  if (next.lineup == winners_.lineup) return {};
  if (next.lineup != lineup) {
    next.library = nullptr;
    // What is reported at the end must be a time of exactly what is logged.
    if (is_last) failure = compete({&defaults_, &winners_, &next}, seconds, kLeastRounds);
  }
  if (failure.empty() && !Ratio(next.seconds, winners_.seconds).is_slower() &&
      Ratio(next.seconds, defaults_.seconds).median <= 1)
    winners_ = next;
  return failure;
}

void Confirmer::confirm(bool is_last) {
  const double start = bench_.elapsed();
  const double seconds = contest_seconds(bench_.options(), start);
  std::vector<Entrant> others = challengers(kChallengers);
  if (others.empty() && !is_last) return;
  std::vector<Entrant*> entrants{&defaults_, &winners_};
  for (Entrant& other : others) entrants.push_back(&other);
  std::string failure = compete(entrants, seconds, kLeastRounds);
  if (failure.empty()) {
    if (const Lineup best = best_of(entrants); best != winners_.lineup) failure = verify(best, 0.6 * seconds, is_last);
  }
  if (!failure.empty()) {
    bench_.warn("the best candidates are not used, since they failed together in the model: " + failure);
    failure = compete({&defaults_, &winners_}, 0.6 * seconds, kLeastRounds);
  }
  if (!failure.empty()) throw error("cannot time the tuned model: {}", failure);
  if (Ratio(winners_.seconds, defaults_.seconds).is_slower()) winners_ = defaults_;
  note_times();
  log_winners();
  // The last call may verify twice.
  expected_seconds_ = std::max(1.3 * (bench_.elapsed() - start), 0.8 * expected_seconds_);
}

}  // namespace kiln::tune
