#include "tools/tune/trials.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "support/diagnostic.h"

namespace kiln::tune {
namespace {

/// Most candidates lose clearly, so the first contest is short, and only one that looks like a new leader gets more.
constexpr Rules kHeat{.least_rounds = 5, .most_rounds = 31, .seconds = 0.035, .give_up_ratio = 1.1};
constexpr Rules kRematch{.least_rounds = 15, .most_rounds = 201, .seconds = 0.12};
constexpr double kWorthARematch = 0.985;

}  // namespace

Trials::Trials(Workbench& bench, Search& search, const std::vector<const Candidate*>& leaders,
               const std::vector<double>& default_seconds, double run_seconds)
    : bench_(bench), search_(search) {
  for (size_t task = 0; task < leaders.size(); ++task) {
    tasks_.push_back({.share = default_seconds[task] / run_seconds,
                      .call_seconds = default_seconds[task],
                      .leader = leaders[task],
                      .is_exhausted = default_seconds[task] == 0 || !search.space(task).has_alternatives()});
  }
  resume();
  update_estimate();
}

void Trials::resume() {
  std::map<std::string, size_t> indices;
  for (size_t task = 0; task < tasks_.size(); ++task) indices[search_.space(task).task().workload] = task;
  for (const LogEntry& entry : bench_.earlier_entries()) {
    const auto found = indices.find(entry.workload);
    if (entry.kind != LogEntry::Kind::kTrial || found == indices.end()) continue;
    const Choice choice{entry.algorithm, entry.knobs};
    const double ratio = entry.failure.empty() ? entry.ratio : Search::kFailed;
    if (choice != search_.space(found->second).default_candidate().choice) search_.record(found->second, choice, ratio);
    Standing& standing = tasks_[found->second];
    if (choice == standing.leader->choice && entry.failure.empty()) standing.leader_ratio = ratio;
    ++standing.trials;
    ++resumed_;
  }
}

/// A task gets time in proportion to its part of a run, and less the longer it has gone without a gain.
std::vector<Trials::Trial> Trials::propose(int count) {
  constexpr double kSecondsToMeasure = 0.1, kPatience = 40;
  std::vector<int> planned(tasks_.size());
  const auto priority = [&](size_t task) {
    const Standing& standing = tasks_[task];
    const double spent = (standing.trials + planned[task] + 2) * (standing.build_seconds + kSecondsToMeasure);
    const double hope = kPatience / (kPatience + standing.trials_without_gain);
    return standing.is_exhausted ? 0 : standing.share * standing.leader_ratio * hope / spent;
  };
  std::vector<Trial> trials;
  while (std::ssize(trials) < count && !tasks_.empty()) {
    size_t task = 0;
    for (size_t other = 1; other < tasks_.size(); ++other) task = priority(other) > priority(task) ? other : task;
    if (tasks_[task].is_exhausted) break;
    if (const Candidate* candidate = search_.propose(task)) {
      trials.push_back({task, candidate});
      ++planned[task];
    } else {
      tasks_[task].is_exhausted = true;
    }
  }
  return trials;
}

/// Leaves only the trials that can be measured.
void Trials::build(std::vector<Trial>& trials) {
  // The slowest first, so that no core waits long at the end.
  std::ranges::sort(trials, std::greater<>(), [&](const Trial& trial) { return tasks_[trial.task].build_seconds; });
  std::vector<Workbench::Builder> builders;
  const auto add = [&](size_t task, const Candidate* candidate) {
    builders.emplace_back([=, this](const auto& path) { search_.space(task).task().build(candidate->choice, path); });
    return builders.size() - 1;
  };
  for (const Trial& trial : trials) add(trial.task, trial.candidate);
  std::map<size_t, std::pair<size_t, size_t>> references;
  for (const Trial& trial : trials) {
    const Standing& standing = tasks_[trial.task];
    if (standing.default_library || references.contains(trial.task)) continue;
    const Candidate* standard = &search_.space(trial.task).default_candidate();
    const size_t first = add(trial.task, standard);
    references[trial.task] = {first, standing.leader == standard ? first : add(trial.task, standing.leader)};
  }
  const std::vector<Workbench::Built> built = bench_.build(builders, bench_.options().time_limit);

  for (const auto& [task, indices] : references) {
    Standing& standing = tasks_[task];
    const Workbench::Built &standard = built[indices.first], &leader = built[indices.second];
    if (standard.library && leader.library) {
      standing.default_library = standard.library;
      standing.leader_library = leader.library;
      continue;
    }
    standing.is_exhausted = true;
    bench_.warn(fmt::format("cannot tune {}, since it does not build alone: {}", search_.space(task).task().name,
                            standard.library ? leader.failure : standard.failure));
  }
  for (size_t i = 0; i < trials.size(); ++i) {
    Standing& standing = tasks_[trials[i].task];
    if (!standing.default_library) continue;
    trials[i].library = built[i].library;
    if (built[i].library)
      standing.build_seconds += 0.2 * (built[i].seconds - standing.build_seconds);
    else
      finish(trials[i], {.failure = "in compiling, " + built[i].failure});
  }
  std::erase_if(trials, [](const Trial& trial) { return !trial.library; });
}

/// The default, the leader if that is another, and the candidate.
Job Trials::job_for(const Trial& trial, bool is_rematch) const {
  const Standing& standing = tasks_[trial.task];
  std::vector<ScratchFile> libraries{standing.default_library};
  if (standing.leader_library != standing.default_library) libraries.push_back(standing.leader_library);
  libraries.push_back(trial.library);
  Rules rules = is_rematch ? kRematch : kHeat;
  rules.threads = bench_.threads();
  rules.cold_weights = search_.space(trial.task).task().cold_weights;
  rules.on_gpu = search_.space(trial.task).task().is_on_gpu;
  rules.gpu = bench_.options().gpu;
  return make_job(libraries, rules, bench_.options().time_limit + 4 * rules.least_rounds * standing.call_seconds);
}

void Trials::finish(Trial& trial, const Timings& timings) {
  Standing& standing = tasks_[trial.task];
  LogEntry entry = bench_.entry_for(search_.space(trial.task).task(), *trial.candidate);
  entry.failure = timings.failure;
  if (timings.failure.empty()) {
    const Samples &own = timings.seconds.back(), &leader = timings.seconds.rbegin()[1];
    entry.seconds = median(own);
    entry.ratio = trial.ratio = Ratio(own, timings.seconds.front()).estimate();
    trial.against_leader = Ratio(own, leader).estimate();
    // A leader was chosen for a good result, partly by luck. Later contests wash that out.
    standing.leader_ratio += 0.15 * (Ratio(leader, timings.seconds.front()).estimate() - standing.leader_ratio);
    search_.record(trial.task, standing.leader->choice, standing.leader_ratio);
  } else if (failed_++ == 0) {
    first_failure_ = fmt::format("{}: {}", entry.name, entry.failure);
  }
  bench_.append({&entry, 1});
  search_.record(trial.task, trial.candidate->choice, trial.ratio);
  ++standing.trials;
  ++standing.trials_without_gain;
  ++bench_.status.trials;
  update_estimate();
  history_.push_back(bench_.status);
}

void Trials::hold_rematches(std::vector<Trial> trials) {
  std::ranges::sort(trials, {}, &Trial::against_leader);
  std::vector<Trial> contenders;
  std::vector<Job> jobs;
  std::set<size_t> taken;
  for (const Trial& trial : trials) {
    if (trial.against_leader > kWorthARematch || !taken.insert(trial.task).second) continue;
    contenders.push_back(trial);
    jobs.push_back(job_for(trial, true));
  }
  bench_.measure(jobs, [&](size_t index, const Timings& timings) {
    const Trial& trial = contenders[index];
    if (!timings.failure.empty()) return search_.record(trial.task, trial.candidate->choice, Search::kFailed);
    const double ratio = Ratio(timings.seconds.back(), timings.seconds.front()).estimate();
    search_.record(trial.task, trial.candidate->choice, ratio);
    if (!Ratio(timings.seconds.back(), timings.seconds.rbegin()[1]).is_faster()) return;
    Standing& standing = tasks_[trial.task];
    standing.leader = trial.candidate;
    standing.leader_library = trial.library;
    standing.leader_ratio = ratio;
    standing.trials_without_gain = 0;
    update_estimate();
    history_.back() = bench_.status;
  });
}

void Trials::update_estimate() {
  bench_.status.elapsed = bench_.elapsed();
  bench_.status.relative_time = 1;
  for (const Standing& standing : tasks_)
    bench_.status.relative_time -= standing.share * std::max(1 - standing.leader_ratio, 0.0);
}

bool Trials::run_batch(int count) {
  std::vector<Trial> trials = propose(count);
  if (trials.empty()) return false;
  build(trials);
  std::vector<Job> jobs;
  jobs.reserve(trials.size());
  for (const Trial& trial : trials) jobs.push_back(job_for(trial, false));
  bench_.measure(jobs, [&](size_t index, const Timings& timings) { finish(trials[index], timings); });
  hold_rematches(std::move(trials));
  return true;
}

}  // namespace kiln::tune
