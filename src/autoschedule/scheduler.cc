#include "autoschedule/scheduler.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "autoschedule/steps.h"

namespace kiln::autoschedule {
namespace {

using Kind = Step::Kind;

/// All that the scheduler's decisions depend on.
std::string problem_of(Pipeline& pipeline, const Machine& machine) {
  const Target& target = machine.target;
  std::string text =
      fmt::format("{} {} {} {} {} {}\n{}", target.name(), target.vector_bytes(), target.vector_registers(),
                  target.l1_bytes, target.l2_bytes, machine.threads, pipeline.text());
  for (const BufferDefinition& input : pipeline.inputs()) text += fmt::format("{} {}\n", input.type, input.is_constant);
  for (const auto& [size, parameter] : pipeline.scalars())
    text += fmt::format("{} {}\n", size, estimate(pipeline, size));
  return text;
}

std::string remark_on(const Nest& nest) {
  const StageDefinition& stage = nest.stage();
  if (nest.is(Nest::Kind::kPlain))
    return fmt::format("{} keeps its plain loops: no rule fits a nest of over {}.", stage.name, kMostLoops);
  if (!nest.is(Nest::Kind::kScatter) || std::ranges::any_of(stage.domain, &Axis::is_ordered)) return "";
  return fmt::format("{} keeps the plain loops of its updates, since they may write anywhere.", stage.name);
}

}  // namespace

Scheduler::Scheduler(Pipeline& pipeline, Machine machine) : original_(pipeline), machine_(std::move(machine)) {
  if (build({}).questions.empty()) return;
  // A model has many equal kernels, and a search asks about each many times.
  static std::mutex mutex;
  static std::unordered_map<std::string, Outcome> known;
  const std::string key = problem_of(pipeline, machine_);
  std::unique_lock lock(mutex);
  if (const auto found = known.find(key); found != known.end()) {
    best_ = found->second;
    return;
  }
  lock.unlock();
  best_ = decide();
  lock.lock();
  constexpr size_t kMostKnown = 4096;
  if (known.size() == kMostKnown) known.clear();
  known.emplace(key, best_);
}

Scheduler::Outcome Scheduler::decide() const {
  // One reduction's best form depends on its neighbours', so the decisions are taken from both ends.
  Outcome forwards = descend(false);
  if (original_.all().size() < 3 || forwards.rankings.size() < 2) return forwards;
  Outcome backwards = descend(true);
  return forwards.cycles < backwards.cycles ? forwards : backwards;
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
  const auto answer = [&](const std::string& name, size_t count) -> size_t {
    if (count < 2) return 0;
    structure.questions.push_back({name, count, name.ends_with("_form")});
    return decisions.contains(name) && decisions.at(name) < count ? decisions.at(name) : 0;
  };
  const auto reduces = [&](const std::string& name) {
    return stages.find(name)->kind == StageDefinition::Kind::kReduce;
  };

  for (const std::string& name : needed_names(stages)) {
    if (const auto step = by_words(stages, *stages.find(name), machine_.target)) take(*step);
  }
  for (const std::string& name : needed_names(stages)) {
    const Inlining inlining = consider_inlining(stages, *stages.find(name));
    if (inlining.is_likely != (answer(name + "_inlining", inlining.is_in_doubt ? 2 : 1) == 1))
      take({Kind::kInline, name});
  }
  for (const std::string& name : needed_names(stages)) {
    const std::optional<Step> copy = reduces(name) ? padded_copy(stages, *stages.find(name)) : std::nullopt;
    if (copy && answer(name + "_padding", 2) == 0) take(*copy);
  }
  NameSet pieces;
  // A trial of one form must not count as the answer for the pieces of another.
  const auto take_form = [&](const std::string& name, const std::string& question) {
    const std::vector<Steps> forms = forms_of(stages, *stages.find(name), machine_, !pieces.contains(name));
    const size_t choice = answer(question + "_form", forms.size());
    std::ranges::for_each(forms[choice], take);
    return std::pair(forms[choice], choice);
  };
  for (const std::string& name : needed_names(stages)) {
    if (!reduces(name)) continue;
    const auto [form, choice] = take_form(name, name);
    for (const Step& step : form) {
      if (step.kind == Kind::kRfactor) pieces.insert(step.names[2]);
    }
    if (form.size() == 1 && form[0].kind == Kind::kRfactor && form[0].names[1] == "parts")
      take_form(form[0].names[2], fmt::format("{}_{}", form[0].names[2], choice));
  }
  std::ranges::for_each(sums_in_registers(stages, pieces), take);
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

Trace Scheduler::trace(const Chooser& choose) const {
  Decisions decisions = best_.decisions;
  for (const auto& [name, ranking] : best_.rankings) {
    if (!ranking.empty()) decisions[name] = ranking[choose_rank(choose, name, ranking.size())];
  }
  Structure structure = build(decisions);
  const std::vector<Nest> nests = find_nests(structure.stages);
  GroupModel model(nests, machine_);
  std::ranges::move(steps_for(model, place_nests(model, choose)), std::back_inserter(structure.steps));
  Trace trace{.steps = std::move(structure.steps)};
  for (const Nest& nest : nests) trace.remarks.push_back(remark_on(nest));
  std::erase(trace.remarks, "");
  return trace;
}

}  // namespace kiln::autoschedule
