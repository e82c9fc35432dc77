#include <gmock/gmock.h>

#include <csignal>
#include <fstream>

#include "kiln/error.h"
#include "tools/tune/remote_measurer.h"

namespace kiln::tune {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

/// Two runners on this machine, started by a stand-in for ssh that notes their process ids.
class RemoteMeasurerTest : public testing::Test {
 protected:
  void SetUp() override {
    setenv("RUNNER_IDS", ids_.c_str(), 1);
    setenv("KILN_SSH", R"(sh -c 'echo $$ >>"$RUNNER_IDS"; for last; do :; done; eval "$last"' ssh)", 1);
    setenv("KILN_REMOTE_TIMEOUT", "600", 1);
    std::filesystem::remove(ids_);
    measurer = remote_measurer(
        {.places = {"ssh://a", "ssh://b"}, .warn = [&](const std::string& message) { warnings.push_back(message); }});
    std::ifstream(ids_) >> runners[0] >> runners[1];
    ASSERT_THAT(runners, Each(testing::Gt(1)));
  }

  void TearDown() override {
    for (const char* name : {"RUNNER_IDS", "KILN_SSH", "KILN_REMOTE_TIMEOUT"}) unsetenv(name);
    std::filesystem::remove(ids_);
  }

  std::unique_ptr<Measurer> measurer;
  std::array<pid_t, 2> runners{};
  std::vector<std::string> warnings;
  const std::vector<Job> jobs{6, {.rules = R"({"threads": 1})", .time_limit = 600}};

 private:
  std::string ids_ = testing::TempDir() + "kiln-runners-" + std::to_string(getpid());
};

TEST_F(RemoteMeasurerTest, TheJobOfALostWorkerIsDoneOnceByAnother) {
  // Stopped, the first worker is sure to be still in its job when the other has done all the rest.
  kill(runners[0], SIGSTOP);
  std::vector<size_t> order;
  measurer->run(jobs, [&](size_t job, const JobResult& result) {
    EXPECT_THAT(result.reply, HasSubstr("cpu"));
    order.push_back(job);
    if (order.size() == jobs.size() - 1) kill(runners[0], SIGKILL);
  });
  EXPECT_THAT(order, ElementsAre(1, 2, 3, 4, 5, 0));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("lost the connection to ssh://a")));
  EXPECT_EQ(measurer->workers(), 1);
}

TEST_F(RemoteMeasurerTest, AJobThatFailsCostsNoWorker) {
  const std::vector<Job> bad{{.rules = "not JSON", .time_limit = 600}, {.rules = "{}", .time_limit = 0}};
  std::array<std::string, 2> failures;
  measurer->run(bad, [&](size_t job, const JobResult& result) { failures.at(job) = result.failure; });
  EXPECT_THAT(failures, ElementsAre(HasSubstr("parse error"), HasSubstr("time limit")));
  EXPECT_EQ(measurer->workers(), 2);
}

}  // namespace
}  // namespace kiln::tune
