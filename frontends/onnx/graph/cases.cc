#include "frontends/onnx/graph/cases.h"

#include <algorithm>
#include <deque>
#include <optional>

#include "frontends/onnx/graph/importer.h"
#include "ir/ops/host.h"

namespace kiln::onnx_frontend {
namespace {

/// Bounds the time spent on cases that do not import.
constexpr size_t kMostFailures = 48;

bool starts_with(const Case& whole, const Case& start) {
  return whole.size() >= start.size() && std::equal(start.begin(), start.end(), whole.begin());
}

/// The answers before `question`, and the other answer to it.
Case sibling(const Case& answers, size_t question) {
  Case other(answers.begin(), answers.begin() + static_cast<std::ptrdiff_t>(question));
  other.push_back(!answers[question]);
  return other;
}

struct Exploration {
  std::vector<Case> served;
  std::vector<Module> modules;
  std::vector<std::pair<Case, Error>> failures;

  [[nodiscard]] std::optional<std::string> refusal(const Case& start) const {
    if (std::ranges::any_of(served, [&](const Case& other) { return starts_with(other, start); })) return std::nullopt;
    for (const auto& [answers, fault] : failures) {
      if (starts_with(answers, start)) return fault.what();
    }
    return std::nullopt;
  }
};

Exploration explore(const ImportCase& import, size_t limit) {
  Exploration found;
  std::deque<Case> waiting(1);
  for (; !waiting.empty() && found.served.size() < limit && found.failures.size() < kMostFailures;
       waiting.pop_front()) {
    Decisions decisions(waiting.front());
    try {
      found.modules.push_back(import(decisions));
      found.served.push_back(decisions.answers());
    } catch (const Error& fault) {
      found.failures.emplace_back(decisions.answers(), fault);
    }
    for (size_t question = waiting.front().size(); question < decisions.answers().size(); ++question)
      waiting.push_back(sibling(decisions.answers(), question));
  }
  return found;
}

}  // namespace

bool decide(const Node& node, const Dim& condition, bool usual, const std::string& subject, int part) {
  if (condition.is(0)) return false;
  if (condition.lower_bound() > 0 || condition.upper_bound() < 0) return true;
  const Node::State& state = node.state();
  Decisions& made = state.importer.decisions;
  const std::tuple<const void*, std::string, int> place{&state.proto, state.scope.frame.prefix, part};

  Decisions::Answer answer{};
  if (const auto same = made.by_condition_.find(condition); same != made.by_condition_.end()) {
    answer = same->second;
  } else if (const auto earlier = made.by_node_.find(place); earlier != made.by_node_.end()) {
    answer = earlier->second;
  } else {
    if (made.asked_ == made.answers_.size()) made.answers_.push_back(false);
    answer = {made.asked_, usual != made.answers_[made.asked_]};
    ++made.asked_;
    made.by_node_.emplace(place, answer);
    state.importer.remarks.push_back(
        {node.builder().span(), "the library has a version for each case of whether " + subject});
  }
  made.by_condition_.emplace(condition, answer);
  made.by_condition_.emplace(negation(condition), Decisions::Answer{answer.question, !answer.holds});

  GuardAttrs guard;
  guard.condition = answer.holds ? condition : negation(condition);
  const auto refusal = made.refusals.find(answer.question);
  guard.is_assumption = refusal == made.refusals.end();
  if (guard.is_assumption) {
    guard.message = fmt::format("a rank depends on whether {}, and no version of the model fits these inputs", subject);
    guard.help =
        "a library holds a limited number of cases, in each of which a rank is the same on every trip of a loop: "
        "fix more sizes with --shape, or have the model give the same ranks in more cases";
  } else {
    guard.message =
        fmt::format("it is {} that {}, and the model is not valid then: {}", !answer.holds, subject, refusal->second);
  }
  node.builder().append({&Op::get("guard"), {}, std::move(guard), {}, {}, node.builder().span()});
  return answer.holds;
}

bool usually(const Node& node, const Dim& condition, const std::string& subject) {
  if (condition.is_static()) return !condition.is(0);
  Decisions& made = node.state().importer.decisions;
  if (made.is_general) return false;
  made.has_assumed = true;
  GuardAttrs guard;
  guard.condition = condition;
  guard.is_assumption = true;
  guard.message = fmt::format("the library assumes that {}, and has no version for these inputs", subject);
  guard.help = "compile for these sizes with --shape";
  node.builder().append({&Op::get("guard"), {}, std::move(guard), {}, {}, node.builder().span()});
  return true;
}

std::vector<Module> import_each_case(const ImportCase& import, size_t limit) {
  Exploration found = explore(import, limit);
  if (found.served.empty()) throw std::move(found.failures.front().second);
  for (size_t i = 0; !found.failures.empty() && i < found.served.size(); ++i) {
    Decisions decisions(found.served[i]);
    for (size_t question = 0; question < found.served[i].size(); ++question) {
      if (auto reason = found.refusal(sibling(found.served[i], question))) decisions.refusals[question] = *reason;
    }
    if (!decisions.refusals.empty()) found.modules[i] = import(decisions);
  }
  return std::move(found.modules);
}

}  // namespace kiln::onnx_frontend
