#include "tools/data/samples.h"

#include <gmock/gmock.h>

#include <cstring>
#include <fstream>
#include <numeric>

#include "kiln/error.h"
#include "tests/codegen/folder.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

/// Counts up from `first`.
template <typename T = float>
void save(const fs::path& path, const std::vector<int64_t>& shape, T first = 0) {
  std::vector<T> values(std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>()));
  std::iota(values.begin(), values.end(), first);
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << npy_header({std::is_integral_v<T> ? 'u' : 'f', sizeof(T)}, shape)
                                        << std::string_view(reinterpret_cast<const char*>(values.data()),
                                                            values.size() * sizeof(T));
}

class Samples : public FolderTest {
 protected:
  std::vector<std::vector<float>> read_all(const std::vector<int64_t>& shape) {
    SampleReader reader(list_data_files(folder_), {{"x", {}, shape}}, {});
    std::vector<std::vector<float>> batches;
    while (const std::optional<Batch> batch = reader.next()) {
      const std::vector<std::byte>& data = batch->arrays[0].data;
      std::memcpy(batches.emplace_back(data.size() / sizeof(float)).data(), data.data(), data.size());
    }
    skipped = reader.skipped();
    return batches;
  }

  std::vector<SkippedFile> skipped;
};

TEST_F(Samples, AnArrayHoldsOneSampleOrMany) {
  save(folder_ / "a.npy", {2});
  save(folder_ / "b.NPY", {2, 2}, 2.0F);
  save<double>(folder_ / "c/d.npy", {2, 1, 2}, 6);
  save(folder_ / ".hidden.npy", {2});
  fs::create_directory_symlink("..", folder_ / "c/loop");
  EXPECT_THAT(read_all({1, 2}), ElementsAre(ElementsAre(0, 1), ElementsAre(2, 3), ElementsAre(4, 5), ElementsAre(6, 7),
                                            ElementsAre(8, 9)));
}

TEST_F(Samples, AFixedBatchIsFilledAcrossFilesAndThenWithRepeats) {
  save(folder_ / "a.npy", {2, 1});
  save(folder_ / "b.npy", {3, 1}, 2.0F);
  EXPECT_THAT(read_all({3, 1}), ElementsAre(ElementsAre(0, 1, 2), ElementsAre(3, 4, 3)));
}

TEST_F(Samples, SlicesContinuePastWhatWasReadWithTheHeader) {
  save(folder_ / "a.npy", {3, 10000});
  EXPECT_EQ(read_all({-1, 10000}).at(2).back(), 29999);
}

TEST_F(Samples, ADrawHasOneFromEachPartOfAllTheFiles) {
  save(folder_ / "a.npy", {7, 1});
  save(folder_ / "b.npy", {2, 2});
  save(folder_ / "c.npy", {1, 1}, 7.0F);
  save(folder_ / "d.npy", {92, 1}, 8.0F);
  const std::vector<fs::path> files = list_data_files(folder_);
  const std::vector<InputSpec> inputs{{"x", {}, {1, 1}}};
  for (uint32_t seed = 0; seed < 20; ++seed) {
    SampleReader reader(files, inputs, {});
    reader.draw(5, count_samples(files, inputs), seed);
    std::vector<int> parts;
    for (float value = 0; const std::optional<Batch> batch = reader.next();) {
      std::memcpy(&value, batch->arrays[0].data.data(), sizeof value);
      parts.push_back(static_cast<int>(value) / 20);
    }
    EXPECT_THAT(parts, ElementsAre(0, 1, 2, 3, 4));
  }
}

TEST_F(Samples, FilesThatDoNotFitAreSkippedWithTheReason) {
  save(folder_ / "a.npy", {3});
  save<uint8_t>(folder_ / "b.npy", {2});
  std::ofstream(folder_ / "c.npz") << "PK not really";
  EXPECT_THAT([&] { read_all({1, 2}); }, testing::ThrowsMessage<Error>(HasSubstr("none of the 3 files")));
  save(folder_ / "d.npy", {2});
  EXPECT_EQ(read_all({1, 2}).size(), 1);
  const auto reason = [](const char* words) { return testing::Field(&SkippedFile::reason, HasSubstr(words)); };
  EXPECT_THAT(skipped, ElementsAre(reason("shape [3]"), reason("holds uint8"), reason("damaged")));
}

}  // namespace
}  // namespace kiln
