#include <gmock/gmock.h>

#include <fstream>

#include "kiln/error.h"
#include "support/children.h"
#include "tests/codegen/folder.h"
#include "tools/tune/tuning_log.h"

namespace kiln {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

LogEntry trial(int64_t rows) {
  return {.workload = "w", .target = "t", .cpu = "c", .threads = 2, .algorithm = "a", .knobs = {{"rows", rows}}};
}

LogEntry winner(const std::string& id, double ratio, std::vector<std::string> replaces = {}) {
  LogEntry entry = trial(1);
  entry.kind = LogEntry::Kind::kWinner;
  entry.id = id;
  entry.ratio = ratio;
  entry.replaces = std::move(replaces);
  return entry;
}

class TuningLog : public FolderTest {
 protected:
  std::filesystem::path write(const std::string& name, const std::vector<LogEntry>& entries) {
    append_to_tuning_log(folder_ / name, entries);
    return folder_ / name;
  }
  std::filesystem::path write_text(const std::string& text) {
    std::ofstream(folder_ / "text") << text;
    return folder_ / "text";
  }
  std::vector<int64_t> rows_in(const std::filesystem::path& log) {
    warnings_.clear();
    std::vector<int64_t> rows;
    for (const LogEntry& entry : read_tuning_log(log, warn_)) rows.push_back(entry.knobs.at("rows"));
    return rows;
  }

  std::vector<std::string> warnings_;
  Warn warn_ = [this](const std::string& message) { warnings_.push_back(message); };
};

TEST_F(TuningLog, KeepsAnyText) {
  LogEntry entry = trial(3);
  entry.trace = "two\nlines";
  entry.failure = R"({"version":9,"quoted")";
  const std::vector<LogEntry> read = read_tuning_log(write("log", {entry}), warn_);
  ASSERT_EQ(read.size(), 1);
  EXPECT_EQ(read[0].trace, entry.trace);
  EXPECT_EQ(read[0].failure, entry.failure);
}

TEST_F(TuningLog, SurvivesACutAtAnyByte) {
  const std::string whole = contents(write("log", {trial(1), trial(2)}));
  for (size_t size = whole.find('\n') + 2; size < whole.size() - 1; ++size) {
    const auto torn = write_text(whole.substr(0, size));
    ASSERT_THAT(rows_in(torn), ElementsAre(1));
    ASSERT_THAT(warnings_, ElementsAre(HasSubstr(":2: skipped the last line, which is torn")));
    ASSERT_THAT(rows_in(write("text", {trial(3)})), ElementsAre(1, 3));
    ASSERT_THAT(warnings_, IsEmpty());
  }
  write_text(whole.substr(0, whole.size() - 1));
  EXPECT_THAT(rows_in(write("text", {trial(3)})), ElementsAre(1, 2, 3));
}

TEST_F(TuningLog, LosesOnlyTheTornEntryWhenConcatenated) {
  const std::string first = contents(write("a", {trial(1), trial(2)})), second = contents(write("b", {trial(3)}));
  EXPECT_THAT(rows_in(write_text(first.substr(0, first.size() - 20) + second)), ElementsAre(1, 3));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr(":2: skipped")));
}

TEST_F(TuningLog, RefusesOtherFilesAndNewerVersions) {
  EXPECT_THAT([&] { rows_in(write_text("some notes\n")); }, ThrowsMessage<Error>(HasSubstr("not a tuning log")));
  EXPECT_THAT([&] { rows_in(write_text("{\"version\":7}\n")); }, ThrowsMessage<Error>(HasSubstr("has version 7")));
  EXPECT_THAT([&] { rows_in(folder_); }, ThrowsMessage<Error>(HasSubstr("directory")));
  EXPECT_THAT(rows_in(write_text("")), IsEmpty());
}

TEST_F(TuningLog, TakesSeveralWritersAtOnce) {
  const auto work = [&](size_t writer) {
    for (int i = 0; i < 20; ++i) write("log", {trial(static_cast<int64_t>(writer))});
    return std::string();
  };
  run_in_children(4, {4, 600}, work, [](size_t, const JobResult& result) { EXPECT_EQ(result.failure, ""); });
  EXPECT_EQ(rows_in(folder_ / "log").size(), 80);
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(TuningLog, MergesEachEntryOnce) {
  const std::vector sources{write("a", {trial(1), trial(2)}), write("b", {trial(2), trial(3)})};
  EXPECT_EQ(merge_tuning_logs(folder_ / "all", sources, warn_), 3);
  EXPECT_EQ(merge_tuning_logs(folder_ / "all", sources, warn_), 0);
  EXPECT_THAT(rows_in(folder_ / "all"), ElementsAre(1, 2, 3));
}

TEST(StandingWinners, DoNotDependOnTheOrderOfLines) {
  std::vector entries{winner("a", 0.5), winner("b", 0.9, {"a"}), winner("c", 0.8)};
  do {
    const auto winners = standing_winners(entries).at("w");
    ASSERT_EQ(winners.size(), 2);
    EXPECT_EQ(winners[0]->id + winners[1]->id, "cb");
  } while (std::ranges::next_permutation(entries, {}, &LogEntry::id).found);
}

}  // namespace
}  // namespace kiln
