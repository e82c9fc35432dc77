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
  // One reduction's best form depends on its neighbours', so the decisions are taken from both ends.
  const Outcome forwards = descend(false);
  best_ = forwards.rankings.size() > 1 ? descend(true) : forwards;
  if (forwards.cycles < best_.cycles) best_ = forwards;
}

Scheduler::Outcome Scheduler::descend(bool is_backwards) const {
  // The work for each trial grows with the stages, so a long pipeline gets fewer. A clock would not be repeatable.
  constexpr size_t kStagesToRate = 400;
  size_t trials_left = kStagesToRate / original_.all().size();
  Outcome outcome{.cycles = cycles_with({})};
  while (trials_left > 0) {
    std::vector<Question> open = build(outcome.decisions).questions;
    std::erase_if(open, [&](const Question& question) { return outcome.decisions.contains(question.name); });
    if (open.empty()) break;
    if (is_backwards) std::ranges::reverse(open);
    const auto weighty = std::ranges::find(open, true, &Question::is_of_form);
    const Question& question = weighty != open.end() ? *weighty : open.front();

    std::vector<std::pair<double, size_t>> rated{{outcome.cycles, 0}};
    for (size_t alternative = 1; alternative < question.count && trials_left > 0; ++alternative, --trials_left) {
      outcome.decisions[question.name] = alternative;
      // What the model cannot tell apart stays simple.
      rated.emplace_back(cycles_with(outcome.decisions) * 1.005, alternative);
    }
    std::ranges::sort(rated);
    std::tie(outcome.cycles, outcome.decisions[question.name]) = rated.front();
    std::vector<size_t>& ranking = outcome.rankings.emplace_back(question.name, std::vector<size_t>()).second;
    for (const auto& [cycles, alternative] : rated) {
      if (cycles < 2 * outcome.cycles) ranking.push_back(alternative);
    }
  }
  return outcome;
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
    structure.questions.push_back({name, count, name.ends_with("_form")});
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
  // A trial of one form must not count as the answer for the pieces of another.
  const auto take_form = [&](const std::string& name, const std::string& question) {
    const std::vector<Steps> forms = forms_of(stages, *stages.find(name), machine_, !pieces.contains(name));
    const size_t choice = decide(question + "_form", forms.size());
    std::ranges::for_each(forms[choice], take);
    return std::pair(forms[choice], choice);
  };
  for (const std::string& name : names_of(stages)) {
    if (!reduces(name)) continue;
    const auto [form, choice] = take_form(name, name);
    for (const Step& step : form) {
      if (step.kind == Kind::kRfactor) pieces.insert(step.names[2]);
    }
    if (form.size() == 1 && form[0].kind == Kind::kRfactor && form[0].names[1] == "parts")
      take_form(form[0].names[2], fmt::format("{}_{}", form[0].names[2], choice));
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
  Decisions decisions = best_.decisions;
  for (const auto& [name, ranking] : best_.rankings) {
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
