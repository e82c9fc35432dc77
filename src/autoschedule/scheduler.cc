#include "autoschedule/scheduler.h"

#include <algorithm>

#include "autoschedule/steps.h"

namespace kiln::autoschedule {
namespace {

using Kind = Step::Kind;

Names names_of(const Stages& stages) {
  Names names;
  for (const StageDefinition* stage : needed_stages(stages)) names.push_back(stage->name);
  return names;
}

}  // namespace

Scheduler::Scheduler(Pipeline& pipeline, Machine machine) : original_(pipeline), machine_(std::move(machine)) {
  // The work for each trial grows with the stages, so a long pipeline gets fewer. A clock would not be repeatable.
  constexpr size_t kStagesToRate = 400;
  size_t trials_left = kStagesToRate / original_.all().size();
  double least = cycles_with(best_);
  NameSet asked;
  const auto next_question = [&]() -> std::optional<std::pair<std::string, size_t>> {
    // The forms of reductions come last in a structure, and matter most.
    const auto questions = build(best_).questions;
    const auto open = std::find_if(questions.rbegin(), questions.rend(),
                                   [&](const auto& each) { return !asked.contains(each.first); });
    return open == questions.rend() || trials_left == 0 ? std::nullopt : std::optional(*open);
  };
  while (const auto question = next_question()) {
    const auto& [name, count] = *question;
    asked.insert(name);
    std::vector<std::pair<double, size_t>> rated{{least, 0}};
    for (size_t alternative = 1; alternative < count && trials_left > 0; ++alternative, --trials_left) {
      Decisions other = best_;
      other[name] = alternative;
      // What the model cannot tell apart stays simple.
      rated.emplace_back(cycles_with(other) * 1.005, alternative);
    }
    std::ranges::sort(rated);
    std::tie(least, best_[name]) = rated.front();
    std::vector<size_t>& ranking = rankings_.emplace_back(name, std::vector<size_t>()).second;
    for (const auto& [cycles, alternative] : rated) {
      if (cycles < 2 * least) ranking.push_back(alternative);
    }
  }
}

Scheduler::Structure Scheduler::build(const Decisions& decisions) const {
  Structure structure{original_};
  Stages& stages = structure.stages;
  const auto take = [&](const Step& step) {
    stages.take(step);
    structure.steps.push_back(step);
  };
  const auto decide = [&](const std::string& name, size_t count) -> size_t {
    if (count < 2) return 0;
    structure.questions.emplace_back(name, count);
    return decisions.contains(name) && decisions.at(name) < count ? decisions.at(name) : 0;
  };
  const auto reduces = [&](const std::string& name) {
    return stages.find(name)->kind == StageDefinition::Kind::kReduce;
  };

  for (const std::string& name : names_of(stages)) {
    if (const auto step = by_words(stages, *stages.find(name), machine_.target)) take(*step);
  }
  for (const std::string& name : names_of(stages)) {
    const Inlining inlining = consider_inlining(stages, *stages.find(name));
    if (inlining.is_likely != (decide(name + "_inlining", inlining.is_in_doubt ? 2 : 1) == 1))
      take({Kind::kInline, name});
  }
  NameSet pieces;
  for (const std::string& name : names_of(stages)) {
    if (!reduces(name)) continue;
    const std::vector<Steps> forms = forms_of(stages, *stages.find(name), machine_);
    for (const Step& step : forms[decide(name + "_form", forms.size())]) {
      take(step);
      if (step.kind == Kind::kRfactor) pieces.insert(step.names[2]);
    }
  }
  // Pieces would join the reduction that combines them, and be summed one after the other again.
  for (const std::string& name : names_of(stages)) {
    if (reduces(name) && (pieces.contains(name) || !joins_its_reader(stages, *stages.find(name))))
      take({Kind::kCacheWrite, name, false, {stages.unused_name(name + "_tile")}});
  }
  return structure;
}

double Scheduler::cycles_with(const Decisions& decisions) const {
  const Structure structure = build(decisions);
  const std::vector<Nest> nests = find_nests(structure.stages);
  GroupModel model(nests, machine_);
  double cycles = 0;
  for (const Group& group : place_nests(model)) cycles += group.cycles;
  return cycles;
}

Steps Scheduler::steps(const Chooser& choose) const {
  Decisions decisions = best_;
  for (const auto& [name, ranking] : rankings_) {
    if (choose && ranking.size() > 1) decisions[name] = ranking[choose(name, ranking.size())];
  }
  Structure structure = build(decisions);
  const std::vector<Nest> nests = find_nests(structure.stages);
  GroupModel model(nests, machine_);
  for (const Group& group : place_nests(model, choose))
    std::ranges::move(steps_for(model, group), std::back_inserter(structure.steps));
  return std::move(structure.steps);
}

}  // namespace kiln::autoschedule
