// The tuner against a simulated machine, on which a candidate's time is a formula of its knobs.
#include <gmock/gmock.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "support/diagnostic.h"
#include "tests/codegen/folder.h"
#include "tools/tune/confirmer.h"
#include "tools/tune/tune.h"
#include "tools/tune/tuning_log.h"

namespace kiln::tune {
namespace {

using testing::Contains;
using testing::HasSubstr;

/// Knobs "a", "b" and so on, each from 0 to `size` - 1 and by default 0.
Task grid_task(int knobs, int size) {
  Task task{.workload = "grid", .name = "grid"};
  task.schedule = [=](const Choice& choice) {
    Candidate candidate;
    for (int i = 0; i < knobs; ++i) {
      KnobRange& knob = candidate.ranges.emplace_back(std::string(1, static_cast<char>('a' + i)));
      for (int value = 0; value < size; ++value) knob.choices.push_back(value);
      candidate.choice.knobs[knob.name] = choice.knobs.contains(knob.name) ? choice.knobs.at(knob.name) : 0;
    }
    candidate.trace = candidate.code = fmt::format("{}", candidate.choice.knobs);
    return candidate;
  };
  return task;
}

double bowl(const Choice& choice) {
  double time = 1;
  for (const auto& [name, value] : choice.knobs) time += 0.05 * std::abs(static_cast<double>(value) - 2);
  return time;
}

/// A library is a file that holds its time in milliseconds, or a negative number for wrong outputs.
class SimulatedMachine : public Measurer {
 public:
  [[nodiscard]] int workers() const override { return 1; }
  [[nodiscard]] std::string native_target() const override { return "native"; }
  void run(std::span<const Job> jobs, const Done& done) override {
    for (size_t index = 0; index < jobs.size(); ++index) {
      nlohmann::json reply{{"cpu", cpu}, {"threads", 1}, {"kernels", {{"kernel"}}}};
      const bool whole_model = nlohmann::json::parse(jobs[index].rules).at("whole_model");
      for (const auto& library : jobs[index].libraries) {
        double time = 0, others = 0;
        std::ifstream(library) >> time >> others;
        reply["error"] = time < 0 ? 100 : 0;
        reply["seconds"].push_back(Samples(15, 1e-3 * (time + others)));
        reply["kernel_seconds"].push_back(std::vector(whole_model ? 1 : 0, Samples(15, 1e-3 * time)));
      }
      done(index, {.reply = reply.dump()});
    }
  }

  std::string cpu = "simulated";
};

class Tuning : public FolderTest {
 protected:
  void SetUp() override {
    FolderTest::SetUp();
    options_ = {.log = folder_ / "log", .budget_seconds = 1e6, .time_limit = 600, .measurer = &machine_};
    options_.warn = [this](const std::string& message) { warnings_.push_back(message); };
    task_.build = [](const Choice& choice, const auto& library) { std::ofstream(library) << bowl(choice); };
  }

  TuneReport tune() { return tune_task(task_, "target", options_); }
  std::vector<LogEntry> logged() { return read_tuning_log(options_.log, options_.warn); }

  /// The winner's knob "a", in a model where setting it to 2 costs the kernel and its neighbours these times.
  int64_t winner_in_a_model(double own, double neighbours) {
    Subject model{.target = "target", .tasks = {task_}, .kernel_counts = {1}};
    model.build = [=](const Lineup& lineup, const auto& library) {
      const bool is_changed = lineup[0]->choice.knobs.at("a") == 2;
      std::ofstream(library) << (is_changed ? own : 1) << ' ' << (is_changed ? neighbours : 1);
    };
    model.tasks_of = [](const auto&) { return std::vector<std::optional<size_t>>{0}; };
    options_.log.clear();
    Workbench bench(options_);
    bench.open_for(model);
    Search search(model.tasks, 0);
    search.record(0, {.knobs = {{"a", 2}, {"b", 0}}}, 0.5);
    Confirmer confirmer(bench, model, search);
    confirmer.confirm(true);
    return confirmer.winners()[0]->choice.knobs.at("a");
  }

  Task task_ = grid_task(2, 3);
  SimulatedMachine machine_;
  TuneOptions options_;
  std::vector<std::string> warnings_;
};

TEST_F(Tuning, FindsTheBestAndStopsWhenNothingIsLeft) {
  const TuneReport report = tune();
  EXPECT_EQ(report.trials, 8);
  EXPECT_EQ(bowl(report.tasks[0].best.choice), 1);
  EXPECT_NEAR(report.default_seconds / report.tuned_seconds, 1.2, 1e-3);
  EXPECT_EQ(standing_winners(logged()).at("grid").size(), 1);
}

TEST_F(Tuning, LeavesOutCandidatesThatAreWrongOrDoNotBuild) {
  task_.build = [](const Choice& choice, const auto& library) {
    if (choice.knobs.at("a") == 2) throw error("no good");
    std::ofstream(library) << (choice.knobs.at("b") == 2 ? -1 : bowl(choice));
  };
  const TuneReport report = tune();
  EXPECT_EQ(report.failed_trials, 5);
  EXPECT_EQ(report.tasks[0].best.choice, (Choice{.knobs = {{"a", 1}, {"b", 1}}}));
  EXPECT_THAT(warnings_, Contains(HasSubstr("5 candidate(s) failed")));
}

TEST_F(Tuning, ResumesWithoutRepeatingATrial) {
  options_.progress = [](const Status& status) {
    if (status.trials == 3) throw std::runtime_error("stop");
  };
  EXPECT_THROW(tune(), std::runtime_error);
  EXPECT_EQ(logged().size(), 3);

  options_.progress = nullptr;
  const TuneReport report = tune();
  EXPECT_EQ(report.resumed_trials, 3);
  EXPECT_EQ(report.trials, 5);
  EXPECT_EQ(bowl(report.tasks[0].best.choice), 1);
}

TEST_F(Tuning, DoesNotResumeFromAnotherCpu) {
  tune();
  machine_.cpu = "another";
  EXPECT_EQ(tune().trials, 8);
  EXPECT_THAT(warnings_, Contains(HasSubstr("for another CPU")));
}

TEST_F(Tuning, WithdrawsAWinnerThatHasBecomeSlower) {
  tune();
  task_.build = [](const Choice& choice, const auto& library) { std::ofstream(library) << 2 - bowl(choice); };
  tune();
  const std::vector<LogEntry> entries = logged();
  const auto winners = standing_winners(entries).at("grid");
  ASSERT_EQ(winners.size(), 1);
  EXPECT_EQ(winners[0]->trace, "");
}

TEST_F(Tuning, TakesOnlyWhatMakesTheWholeModelFaster) {
  EXPECT_EQ(winner_in_a_model(0.8, 1), 2);
  EXPECT_EQ(winner_in_a_model(1.1, 1), 0);
  EXPECT_EQ(winner_in_a_model(0.8, 1.5), 0);
}

TEST(Search, FindsTheBottomOfALargeBowlInFewTrials) {
  ASSERT_EQ(CostModel::why_unavailable(), "");
  const std::vector tasks{grid_task(4, 8)};
  Search search(tasks, 0);
  std::set<const Candidate*> proposed;
  for (int trial = 0; trial < 60 && search.ranking(0).front().first > 0.76; ++trial) {
    const Candidate* candidate = search.propose(0);
    ASSERT_TRUE(candidate != nullptr && proposed.insert(candidate).second);
    search.record(0, candidate->choice, bowl(candidate->choice) / 1.4);
  }
  // 9 of the 4,096 choices are this good.
  EXPECT_LT(bowl(search.ranking(0).front().second), 1.06);
}

TEST(CostModel, RanksRowsThatItHasNotSeen) {
  std::vector<Example> examples;
  for (int x = 0; x < 20; x += 2) examples.push_back({{{"x", x}}, 0.1 * std::abs(x - 10)});
  CostModel model;
  model.fit(examples);
  const std::vector<double> times =
      model.predict(std::vector<Features>{{{"x", 1}}, {{"x", 9}, {"new", 1}}, {{"x", 17}}});
  EXPECT_LT(times[1] + 0.3, std::min(times[0], times[2]));
}

}  // namespace
}  // namespace kiln::tune
