// What the compiler writes to disk: the output, the weights in it, and the kernel cache.
#include <gmock/gmock.h>

#include "codegen/link/weights.h"
#include "codegen/object_cache.h"
#include "support/parallel.h"
#include "tests/codegen/folder.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

using OutputFileTest = FolderTest;
using ObjectCacheTest = FolderTest;
using WeightsTest = FolderTest;

TEST_F(OutputFileTest, ReplacesOnlyWhenCommitted) {
  const fs::path path = folder_ / "model.so";
  std::ofstream(path) << "old";
  const std::string text = "newer";
  OutputFile(path, fs::perms::all).write(0, std::as_bytes(std::span(text)));
  EXPECT_EQ(contents(path), "old");

  OutputFile file(path, fs::perms::all);
  file.write(0, std::as_bytes(std::span(text)));
  file.commit();
  EXPECT_EQ(contents(path), "newer");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(OutputFileTest, NamesWhatIsWrongWithThePath) {
  EXPECT_THAT([&] { OutputFile(folder_ / "missing" / "model.so", fs::perms::all).commit(); },
              ThrowsMessage<Error>(HasSubstr("missing/model.so\": No such file")));
  EXPECT_THAT([&] { OutputFile(folder_, fs::perms::all).commit(); }, ThrowsMessage<Error>(HasSubstr("is a folder")));
}

TEST_F(ObjectCacheTest, GivesBackWhatWasStored) {
  const ObjectCache cache(folder_ / "made" / "on demand");
  EXPECT_FALSE(cache.find("a"));
  cache.store("a", {"code", 128, 256});
  const KernelObject found = cache.find("a").value_or(KernelObject{});
  EXPECT_EQ(found.bytes, "code");
  EXPECT_EQ(found.shared_scratch, 128);
  EXPECT_EQ(found.task_scratch, 256);
}

TEST_F(ObjectCacheTest, AnyDamageIsAMiss) {
  const ObjectCache cache(folder_);
  cache.store("a", {"code", 128, 256});
  const fs::path path = *fs::directory_iterator(folder_);
  const std::string good = contents(path);
  fs::copy_file(path, folder_ / ("b" + path.filename().string().substr(1)));
  EXPECT_FALSE(cache.find("b"));
  for (size_t i = 0; i < good.size(); ++i) {
    std::string flipped = good;
    flipped[i] ^= 1;
    for (const std::string& damaged : {flipped, good.substr(0, i)}) {
      std::ofstream(path, std::ios::binary) << damaged;
      EXPECT_FALSE(cache.find("a")) << i;
    }
  }
  cache.store("a", {"code"});
  EXPECT_TRUE(cache.find("a"));
}

TEST_F(ObjectCacheTest, ServesOnlyTheBuildThatStored) {
  EXPECT_FALSE(compiler_build_id().empty());
  ObjectCache(folder_, "one").store("a", {"code"});
  EXPECT_TRUE(ObjectCache(folder_, "one").find("a"));
  EXPECT_FALSE(ObjectCache(folder_, "another").find("a"));
}

TEST_F(ObjectCacheTest, TrimsWhatWasUsedLongestAgoAndNothingElse) {
  const ObjectCache cache(folder_);
  for (const char* symbol : {"a", "b", "c"}) cache.store(symbol, {std::string(1000, 'x')});
  std::ofstream(folder_ / "notes.kernel") << "not an entry";
  for (const fs::path& path : fs::directory_iterator(folder_))
    fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(1));
  EXPECT_TRUE(cache.find("b"));

  cache.trim(4000);
  EXPECT_EQ(file_count(), 4);
  cache.trim(2000);
  EXPECT_TRUE(cache.find("b"));
  EXPECT_EQ(file_count(), 2);
  cache.trim(0);
  EXPECT_EQ(contents(folder_ / "notes.kernel"), "not an entry");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(ObjectCacheTest, AnUnwritableFolderKeepsNothing) {
  std::ofstream(folder_ / "file") << "in the way";
  const ObjectCache cache(folder_ / "file" / "cache");
  cache.store("a", {"code"});
  EXPECT_FALSE(cache.find("a"));
}

TEST_F(WeightsTest, StoresEqualContentsOnceInOrderOfUse) {
  const auto letters = [](char first, char second) { return Expr::constant<char>(DType::kU8, {2}, {first, second}); };
  const auto reversed = [](const Expr& source) {
    const auto write = [source](std::byte* out) { std::ranges::reverse_copy(source.bytes().view, out); };
    return PackedWeights{source, "reversed", 2, write};
  };
  Weights weights;
  EXPECT_EQ(weights.add(letters('a', 'b')), 0);
  EXPECT_EQ(weights.add(reversed(letters('a', 'b'))), 64);
  EXPECT_EQ(weights.add(letters('a', 'c')), 128);
  EXPECT_EQ(weights.add(letters('a', 'b')), 0);
  EXPECT_EQ(weights.add(reversed(letters('a', 'b'))), 64);

  OutputFile file(folder_ / "weights", fs::perms::all);
  weights.write(file, 100, [](size_t) {});
  file.commit();
  const std::string written = contents(folder_ / "weights");
  EXPECT_EQ(std::ssize(written), 100 + weights.size());
  EXPECT_EQ(written.substr(100, 2) + written.substr(164, 2) + written.substr(228, 2), "abbaac");
}

TEST(RunInParallel, RunsEachTaskOnceAndPassesOnAnError) {
  std::vector<int> runs(1000);
  size_t reported = 0;
  run_in_parallel(runs.size(), [&](size_t i) { ++runs[i]; }, [&](size_t done) { reported = done; });
  EXPECT_THAT(runs, testing::Each(1));
  EXPECT_EQ(reported, runs.size());

  const auto fail_once = [](size_t i) {
    if (i == 7) throw Error("seven");
  };
  EXPECT_THAT([&] { run_in_parallel(100, fail_once, [](size_t) {}); }, ThrowsMessage<Error>(HasSubstr("seven")));
}

}  // namespace
}  // namespace kiln
