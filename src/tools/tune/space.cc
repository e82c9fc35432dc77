#include "tools/tune/space.h"

#include <algorithm>

namespace kiln::tune {

Space::Space(const Task& task) : task_(&task) {
  const Candidate standard = task.schedule({});
  starts_ = known_ = {&by_code_.emplace(standard.code, standard).first->second};
  by_choice_[{}] = by_choice_[standard.choice] = starts_.front();
  for (const std::string& algorithm : task.algorithms) {
    if (algorithm == standard.choice.algorithm) continue;
    const Candidate* start = find({.algorithm = algorithm});
    if (start != nullptr && start != starts_.front()) starts_.push_back(start);
  }
}

bool Space::has_alternatives() const {
  return starts_.size() > 1 ||
         std::ranges::any_of(default_candidate().ranges, [](const KnobRange& knob) { return knob.choices.size() > 1; });
}

const Candidate* Space::find(const Choice& choice) {
  const auto [entry, is_new] = by_choice_.try_emplace(choice);
  if (!is_new) return entry->second;
  try {
    const Candidate candidate = task_->schedule(choice);
    const auto [stored, is_new_code] = by_code_.try_emplace(candidate.code, candidate);
    if (is_new_code) known_.push_back(&stored->second);
    entry->second = by_choice_[candidate.choice] = &stored->second;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): illegal choices are an ordinary part of a space.
  }
  return entry->second;
}

const Candidate* Space::draw(std::mt19937_64& random) {
  const Candidate* candidate = pick(starts_, random);
  Choice choice{.algorithm = candidate->choice.algorithm};
  for (size_t i = 0; candidate != nullptr && i < candidate->ranges.size(); ++i) {
    const KnobRange& knob = candidate->ranges[i];
    if (knob.choices.size() < 2) continue;
    const int64_t value = choice.knobs[knob.name] = pick(knob.choices, random);
    if (value != candidate->choice.knobs.at(knob.name)) candidate = find(choice);
  }
  return candidate;
}

Features Space::features(const Choice& choice) const {
  Features features = task_->features;
  features["algorithm " + choice.algorithm] = 1;
  features["algorithm is the default"] = choice.algorithm == default_candidate().choice.algorithm ? 1 : 0;
  for (const auto& [name, value] : choice.knobs) features["knob " + name] = static_cast<double>(value);

  const auto start = std::ranges::find(starts_, choice.algorithm, [](auto* other) { return other->choice.algorithm; });
  if (start == starts_.end()) return features;
  // Defaults follow the shape, so a value against its default means much the same from task to task. Knobs that are
  // decided together are often sides of one tile, whose area trees could only approximate.
  double changed = 0, previous = 1;
  for (const KnobRange& knob : (*start)->ranges) {
    const auto given = choice.knobs.find(knob.name);
    if (given == choice.knobs.end()) continue;
    const auto value = static_cast<double>(given->second);
    const auto standard = static_cast<double>((*start)->choice.knobs.at(knob.name));
    features["over its default, " + knob.name] = (value + 0.5) / (standard + 0.5);
    if (&knob != &(*start)->ranges.front()) features["times the last, " + knob.name] = value * previous;
    changed += value != standard ? 1 : 0;
    previous = value;
  }
  features["knobs changed"] = changed;
  return features;
}

}  // namespace kiln::tune
