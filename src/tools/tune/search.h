#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <random>
#include <set>
#include <span>
#include <vector>

#include "tools/tune/cost_model.h"
#include "tools/tune/space.h"

namespace kiln::tune {

/// Decides what to try next, by evolution under one cost model for all tasks. It runs nothing itself.
class Search {
 public:
  /// The ratio to record for a candidate that failed.
  static constexpr double kFailed = 1e9;

  /// The tasks must outlive the search.
  Search(std::span<const Task> tasks, uint64_t seed, bool uses_model = true);

  Space& space(size_t task) { return states_[task].space; }

  /// A candidate that has been neither proposed nor recorded, or null if none can be found.
  const Candidate* propose(size_t task);
  /// `ratio` is its time over the default's. It replaces an earlier one.
  void record(size_t task, const Choice& choice, double ratio);
  /// The recorded choices with their ratios, fastest first. The default is among them.
  [[nodiscard]] std::vector<std::pair<double, Choice>> ranking(size_t task) const;

 private:
  struct State {
    Space space;
    std::map<Choice, double> ratios;
    std::set<const Candidate*> proposed;
  };

  /// A choice that has not been scheduled, which would cost far more than predicting its time. So it borrows the
  /// ranges of the candidate that it descends from.
  struct Individual {
    Choice choice;
    const Candidate* ancestor = nullptr;
    double score = 0;
  };

  void refit();
  std::vector<const Candidate*> elite(size_t task);
  void widen(size_t task, const std::vector<const Candidate*>& parents);
  void evolve(State& state, const std::vector<const Candidate*>& parents);
  void rank(const State& state, std::vector<Individual>& individuals);
  bool mutate(Choice& choice, const Candidate& ancestor, bool reset_later_knobs);
  static bool is_untried(const State& state, const Candidate* candidate);
  bool chance(double probability) { return std::bernoulli_distribution(probability)(random_); }

  std::deque<State> states_;
  std::mt19937_64 random_;
  bool uses_model_;
  CostModel model_;
  size_t recorded_ = 0, fitted_ = 0;
};

}  // namespace kiln::tune
