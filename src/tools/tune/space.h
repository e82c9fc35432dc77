#pragma once

#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "tools/tune/cost_model.h"
#include "tools/tune/task.h"

namespace kiln::tune {

/// The candidates of one task, as far as they have been scheduled. Pointers to them last as long as the space.
class Space {
 public:
  /// Throws if the task has no default.
  explicit Space(const Task& task);

  [[nodiscard]] const Task& task() const { return *task_; }
  [[nodiscard]] const Candidate& default_candidate() const { return *starts_.front(); }
  /// The default of each algorithm, the task's own first.
  [[nodiscard]] const std::vector<const Candidate*>& starts() const { return starts_; }
  /// In the order in which they were first found.
  [[nodiscard]] const std::vector<const Candidate*>& known() const { return known_; }
  [[nodiscard]] bool has_alternatives() const;

  /// Null for an illegal choice. Choices that come to the same code give the same candidate.
  const Candidate* find(const Choice& choice);
  [[nodiscard]] bool has_looked_at(const Choice& choice) const { return by_choice_.contains(choice); }
  /// Draws the algorithm and then each knob uniformly; null if that is illegal.
  const Candidate* draw(std::mt19937_64& random);

  [[nodiscard]] Features features(const Choice& choice) const;

 private:
  const Task* task_;
  std::map<std::string, Candidate> by_code_;
  std::map<Choice, const Candidate*> by_choice_;
  std::vector<const Candidate*> starts_, known_;
};

template <typename Items>
const auto& pick(const Items& items, std::mt19937_64& random) {
  return items[random() % items.size()];
}

}  // namespace kiln::tune
