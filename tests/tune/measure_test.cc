#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>

#include "codegen/library.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "support/children.h"
#include "tools/tune/engine_measurer.h"
#include "tools/tune/timing.h"

namespace kiln::tune {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

TEST(Children, FailOnlyThePieceThatTheyAreOn) {
  const auto work = [](size_t index) -> std::string {
    if (index == 1) raise(SIGKILL);
    if (index == 2) throw std::runtime_error("thrown");
    if (index == 3) _exit(3);
    return index == 4 ? std::string(1 << 20, 'x') : "done";
  };
  std::vector<std::string> results(6);
  run_in_children(6, {2, 600}, work, [&](size_t index, const JobResult& result) {
    results[index] = result.failure.empty() ? result.reply : "failed: " + result.failure;
  });
  EXPECT_THAT(results, ElementsAre("done", HasSubstr("crashed"), "failed: thrown", HasSubstr("status 3"),
                                   SizeIs(1 << 20), "done"));
}

TEST(Children, AreEndedAtTheTimeLimit) {
  const auto hang = [](size_t) -> std::string {
    for (;;) pause();
  };
  std::string failure;
  run_in_children(1, {1, 0.01}, hang, [&](size_t, const JobResult& result) { failure = result.failure; });
  EXPECT_THAT(failure, HasSubstr("time limit"));
}

TEST(Ratio, SeesASmallGainThroughDriftAndOutliers) {
  Samples reference, times;
  for (int round = 0; round < 30; ++round) {
    reference.push_back(1 + 0.03 * round);
    times.push_back(reference.back() * (round % 10 == 0 ? 5 : 0.97));
  }
  EXPECT_TRUE(Ratio(times, reference).is_faster());
  EXPECT_TRUE(Ratio(reference, times).is_slower());
}

TEST(Ratio, DoesNotTakeLuckForAGain) {
  EXPECT_FALSE(Ratio({0.5, 0.5, 0.5}, {1, 1, 1}).is_faster());
  EXPECT_FALSE(Ratio({0.9, 1.1, 0.9, 1.1, 0.9, 1.1, 0.9, 0.9, 0.9}, Samples(9, 1)).is_faster());
}

class Contest : public testing::Test {
 protected:
  ScratchFile scaler(const std::string& factor, const std::string& target = "native") {
    return library_of(
        fmt::format("fn(%x: f32[64]) {{\n %k = const f32[] [{}]\n %y = mul(%x, %k)\n return %y\n}}", factor), target);
  }

  ScratchFile library_of(const std::string& text, const std::string& target) {
    const Function function = parse_function(text);
    const ScratchFile library = scratch_.new_library();
    build_library({.inputs = {{"x"}},
                   .outputs = {{"y"}},
                   .versions = {{place(function, true), Target::parse(target)}},
                   .prefix = "kiln",
                   .cache = scratch_.folder()},
                  *library);
    return library;
  }

  static Timings hold(const std::vector<ScratchFile>& libraries, bool whole_model = false) {
    const Rules rules{.threads = 2, .least_rounds = 3, .cold_weights = true, .whole_model = whole_model};
    Timings timings;
    local_measurer()->run(std::vector{make_job(libraries, rules, 600)},
                          [&](size_t, const JobResult& result) { timings = read_timings(result); });
    return timings;
  }

  Scratch scratch_;
};

TEST_F(Contest, AcceptsRoundingAndRefusesWrongOutputs) {
  const ScratchFile standard = scaler("3");
  const Timings close = hold({standard, scaler("3.00001")});
  EXPECT_EQ(close.failure, "");
  EXPECT_THAT(close.seconds, ElementsAre(SizeIs(3), SizeIs(3)));
  EXPECT_THAT(hold({standard, scaler("3.01")}).failure, HasSubstr("outputs differ"));

  const Timings whole = hold({standard}, /*whole_model=*/true);
  EXPECT_THAT(whole.kernels, ElementsAre(ElementsAre("mul")));
  EXPECT_THAT(whole.kernel_seconds, ElementsAre(ElementsAre(SizeIs(3))));
}

TEST_F(Contest, UnderAnEngineEndsAtTheTimeLimitAndTheNextGoesOn) {
  const ScratchFile endless = library_of(R"(fn(%x: f32[64]) {
    %trips = const i64[] [1000000000000]
    %go = const bool[] [1]
    %y = loop(%trips, %go, %x) {carried=1} fn(%i: i64[], %going: bool[], %h: f32[64]) {
      %next = mul(%h, %h)
      return %going, %next }
    return %y })",
                                         "aarch64");
  const ScratchFile quick = scaler("3", "aarch64");
  const Rules rules{.threads = 1};
  const std::vector jobs{make_job({endless}, rules, 0.2), make_job({quick}, rules, 600)};
  std::vector<std::string> failures;
  engine_measurer(*remote::find_engine("qemu"))->run(jobs, [&](size_t, const JobResult& result) {
    failures.push_back(read_timings(result).failure);
  });
  EXPECT_THAT(failures, ElementsAre(HasSubstr("time limit of 0.2 s"), ""));
}

}  // namespace
}  // namespace kiln::tune
