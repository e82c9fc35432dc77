#include "tools/tune/search.h"

#include <algorithm>
#include <cmath>

namespace kiln::tune {
namespace {

constexpr size_t kElite = 5;
constexpr size_t kGenerations = 2, kChildren = 64, kImmigrants = 32, kSurvivors = 12;
/// How many of an evolution's winners are scheduled.
constexpr size_t kFinalists = 2;
constexpr double kRandomShare = 0.04;
constexpr int kDrawsBeforeGivingUp = 40;
/// Trees give one prediction to whole regions that they know nothing of. These break such ties, in units of log time:
/// for choices near one that is known to be fast, and otherwise by lot.
constexpr double kCostOfAChangedKnob = 0.008, kJitter = 0.012;

double distance(const Choice& a, const Choice& b) {
  if (a.algorithm != b.algorithm) return 3;
  return static_cast<double>(std::ranges::count_if(a.knobs, [&](const auto& knob) {
    const auto other = b.knobs.find(knob.first);
    return other == b.knobs.end() || other->second != knob.second;
  }));
}

}  // namespace

Search::Search(std::span<const Task> tasks, uint64_t seed, bool uses_model)
    : random_(seed), uses_model_(uses_model && CostModel::why_unavailable().empty()) {
  for (const Task& task : tasks) {
    State& state = states_.emplace_back(Space(task));
    state.ratios[state.space.default_candidate().choice] = 1;
  }
}

void Search::record(size_t task, const Choice& choice, double ratio) {
  if (states_[task].ratios.insert_or_assign(choice, ratio).second) ++recorded_;
}

std::vector<std::pair<double, Choice>> Search::ranking(size_t task) const {
  std::vector<std::pair<double, Choice>> ranking;
  for (const auto& [choice, ratio] : states_[task].ratios) ranking.emplace_back(ratio, choice);
  std::ranges::sort(ranking);
  return ranking;
}

void Search::refit() {
  // A fit takes time in proportion to the trials so far, so fits grow rarer.
  if (!uses_model_ || recorded_ < 4 || recorded_ <= fitted_ + fitted_ / 25) return;
  std::vector<Example> examples;
  for (const State& state : states_) {
    for (const auto& [choice, ratio] : state.ratios) {
      // How slow the slow ones are matters little.
      const double bounded = std::clamp(ratio, 1e-3, 2.0);
      examples.push_back({state.space.features(choice), std::log(bounded), std::min(1 / (bounded * bounded), 2.0)});
    }
  }
  model_.fit(examples);
  fitted_ = recorded_;
}

bool Search::is_untried(const State& state, const Candidate* candidate) {
  return candidate != nullptr && !state.proposed.contains(candidate) && !state.ratios.contains(candidate->choice);
}

/// The fastest few, and the fastest of each family with knobs of its own, which may yet make it win.
std::vector<const Candidate*> Search::elite(size_t task) {
  std::vector<const Candidate*> elite;
  std::set<std::vector<std::string>> families;
  const auto ranked = ranking(task);
  for (const auto& [ratio, choice] : ranked) {
    std::vector family{choice.algorithm};
    for (const auto& knob : choice.knobs) family.push_back(knob.first);
    const bool leads_its_family = families.insert(family).second;
    if (!elite.empty() && ratio > 1.6 * ranked.front().first) break;
    if (elite.size() >= kElite && !leads_its_family) continue;
    if (const Candidate* candidate = space(task).find(choice)) elite.push_back(candidate);
  }
  if (elite.empty()) elite.push_back(&space(task).default_candidate());
  return elite;
}

bool Search::mutate(Choice& choice, const Candidate& ancestor, bool reset_later_knobs) {
  std::vector<size_t> open;
  for (size_t i = 0; i < ancestor.ranges.size(); ++i) {
    if (ancestor.ranges[i].choices.size() > 1) open.push_back(i);
  }
  if (open.empty()) return false;
  const size_t changed = pick(open, random_);
  const std::vector<int64_t>& choices = ancestor.ranges[changed].choices;
  int64_t& value = choice.knobs[ancestor.ranges[changed].name];
  const size_t at = std::ranges::find(choices, value) - choices.begin();
  size_t next = (at + 1 + random_() % (choices.size() - 1)) % choices.size();
  if (at < choices.size() && chance(0.5)) next = at == 0 || (at + 1 < choices.size() && chance(0.5)) ? at + 1 : at - 1;
  value = choices[next];
  for (size_t i = changed + 1; reset_later_knobs && i < ancestor.ranges.size(); ++i)
    choice.knobs.erase(ancestor.ranges[i].name);
  return true;
}

/// Makes the moves that evolution cannot, because only scheduling tells where they land: a changed knob with the
/// defaults that follow from it, and what another task's winner changed.
void Search::widen(size_t task, const std::vector<const Candidate*>& parents) {
  const Candidate& parent = *pick(parents, random_);
  if (Choice choice = parent.choice; mutate(choice, parent, true)) space(task).find(choice);

  const State& other = states_[random_() % states_.size()];
  const Choice& winner = std::ranges::min_element(other.ratios, {}, [](auto& entry) { return entry.second; })->first;
  if (winner.algorithm != parents.front()->choice.algorithm) return;
  Choice choice = parents.front()->choice;
  const auto& defaults = other.space.default_candidate().choice.knobs;
  for (const auto& [name, value] : winner.knobs) {
    if (!defaults.contains(name) || defaults.at(name) != value) choice.knobs[name] = value;
  }
  space(task).find(choice);
}

void Search::rank(const State& state, std::vector<Individual>& individuals) {
  std::vector<Features> rows;
  rows.reserve(individuals.size());
  for (const Individual& individual : individuals) rows.push_back(state.space.features(individual.choice));
  const std::vector<double> predictions = model_.predict(rows);
  const Choice& best = std::ranges::min_element(state.ratios, {}, [](auto& entry) { return entry.second; })->first;
  std::normal_distribution<double> jitter(0, kJitter);
  for (size_t i = 0; i < individuals.size(); ++i)
    individuals[i].score =
        predictions[i] + kCostOfAChangedKnob * distance(individuals[i].choice, best) + jitter(random_);
  std::ranges::sort(individuals, {}, &Individual::score);
}

/// Leaves its winners in the space.
void Search::evolve(State& state, const std::vector<const Candidate*>& parents) {
  std::vector<Individual> population, offspring;
  for (const Candidate* parent : parents) population.push_back({parent->choice, parent});
  std::set<Choice> born;
  const auto admit = [&](Individual child) {
    if (state.space.has_looked_at(child.choice) || state.ratios.contains(child.choice)) return;
    if (born.insert(child.choice).second) offspring.push_back(std::move(child));
  };
  for (size_t i = 0; i < kImmigrants; ++i) {
    const Candidate* ancestor = pick(state.space.known(), random_);
    Choice choice = ancestor->choice;
    for (const KnobRange& knob : ancestor->ranges) {
      if (!knob.choices.empty()) choice.knobs[knob.name] = pick(knob.choices, random_);
    }
    admit({choice, ancestor});
  }
  for (size_t generation = 0; generation < kGenerations; ++generation) {
    for (size_t i = 0; i < kChildren; ++i) {
      Individual child = pick(population, random_);
      const Choice& mate = pick(population, random_).choice;
      if (mate.algorithm == child.choice.algorithm && chance(0.25)) {
        for (auto& [name, value] : child.choice.knobs) {
          if (mate.knobs.contains(name) && chance(0.5)) value = mate.knobs.at(name);
        }
      } else {
        while (mutate(child.choice, *child.ancestor, false) && chance(0.3)) continue;
      }
      admit(std::move(child));
    }
    rank(state, offspring);
    offspring.resize(std::min(offspring.size(), kSurvivors));
    population.insert(population.end(), offspring.begin(), offspring.end());
  }
  for (size_t i = 0; i < std::min(offspring.size(), kFinalists); ++i) state.space.find(offspring[i].choice);
}

const Candidate* Search::propose(size_t task) {
  State& state = states_[task];
  const auto take = [&](const Candidate* candidate) {
    return is_untried(state, candidate) && state.proposed.insert(candidate).second;
  };
  if (!state.space.has_alternatives()) return nullptr;
  for (const Candidate* start : state.space.starts()) {
    if (take(start)) return start;
  }
  if (chance(kRandomShare)) {
    if (const Candidate* drawn = state.space.draw(random_); take(drawn)) return drawn;
  }

  refit();
  const std::vector<const Candidate*> parents = elite(task);
  widen(task, parents);
  evolve(state, parents);
  std::vector<Individual> untried;
  for (const Candidate* candidate : state.space.known()) {
    if (is_untried(state, candidate)) untried.push_back({candidate->choice, candidate});
  }
  rank(state, untried);
  if (!untried.empty() && take(untried.front().ancestor)) return untried.front().ancestor;

  for (int draws = 0; draws < kDrawsBeforeGivingUp; ++draws) {
    if (const Candidate* drawn = state.space.draw(random_); take(drawn)) return drawn;
  }
  return nullptr;
}

}  // namespace kiln::tune
