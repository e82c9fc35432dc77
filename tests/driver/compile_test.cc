#include "kiln/compile.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <set>

#include "kiln/model.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

const fs::path kDigits = KILN_DIGITS_MODEL;
constexpr const char* kEarlierHeader = "/* A model compiled by tensorkiln. */";

std::string contents(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

class Compile : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = testing::TempDir() + "kiln-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder = name;
    std::ofstream(folder / "model.so") << "earlier library";
    std::ofstream(folder / "model.h") << kEarlierHeader;
  }
  void TearDown() override { fs::remove_all(folder); }

  [[nodiscard]] std::set<std::string> files() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
    return names;
  }

  void expect_untouched() const {
    EXPECT_EQ(contents(folder / "model.so"), "earlier library");
    EXPECT_EQ(contents(folder / "model.h"), kEarlierHeader);
    EXPECT_THAT(files(), ElementsAre("model.h", "model.so"));
  }

  fs::path folder;
};

TEST_F(Compile, ReplacesTheLibraryAndItsHeader) {
  compile_bytes(contents(kDigits), folder / "model.so", {.shapes = {{"image", {{1, 1, 8, 8}}}}, .prefix = "digits"});
  EXPECT_THAT(files(), ElementsAre("model.h", "model.so"));
  EXPECT_THAT(contents(folder / "model.h"), HasSubstr("digits_run"));

  const Model model(folder / "model.so");
  const std::array<float, 64> image{};
  const std::array inputs{kiln_tensor(model.info().inputs.tensors, image.data(), nullptr)};
  Context context(model);
  const auto* probabilities = static_cast<const float*>(context.run(inputs).at(0).data);
  float total = 0;
  for (int digit = 0; digit < 10; ++digit) total += probabilities[digit];
  EXPECT_NEAR(total, 1, 1e-5);
}

TEST_F(Compile, EarlierFilesSurviveABadModel) {
  EXPECT_THROW(compile_bytes(contents(kDigits).substr(0, 999), folder / "model.so"), Error);
  expect_untouched();
}

TEST_F(Compile, EarlierFilesSurviveBeingStoppedInAnyPhase) {
  struct Stop {};
  std::set<std::string> stopped;
  const auto stop_in_a_new_phase = [&](std::string_view phase, int, int) {
    if (stopped.emplace(phase).second) throw Stop();
  };
  for (int attempt = 0; attempt < 3; ++attempt) {
    EXPECT_THROW(compile_file(kDigits, folder / "model.so", {.progress = stop_in_a_new_phase}), Stop);
    expect_untouched();
  }
}

TEST_F(Compile, RunningOutOfMemoryIsAnError) {
  const auto exhaust = [](std::string_view, int, int) { throw std::bad_alloc(); };
  EXPECT_THAT([&] { compile_file(kDigits, folder / "model.so", {.progress = exhaust}); },
              ThrowsMessage<Error>(HasSubstr("memory")));
}

TEST_F(Compile, ChecksTheOutputBeforeReadingTheModel) {
  ASSERT_EQ(mkfifo((folder / "pipe.so").c_str(), 0600), 0);
  fs::create_directory(folder / "taken.h");
  const std::vector<std::pair<fs::path, std::string>> cases = {{folder / "missing" / "model.so", "no folder"},
                                                               {folder, "is a folder"},
                                                               {folder / "taken.so", "taken.h"},
                                                               {folder / "pipe.so", "not a regular file"},
                                                               {folder / "model.h", "promises source code"},
                                                               {folder / std::string(300, 'a'), "too long"},
                                                               {"", "empty"}};
  for (const auto& [output, words] : cases) {
    EXPECT_THAT([&] { compile_bytes("not a model", output); }, ThrowsMessage<Error>(HasSubstr(words)));
  }
}

TEST_F(Compile, NeverOverwritesItsInput) {
  fs::create_symlink(folder / "model.so", folder / "link.onnx");
  for (const char* input : {"model.so", "model.h", "link.onnx"}) {
    EXPECT_THAT([&] { compile_file(folder / input, folder / "." / "model.so"); },
                ThrowsMessage<Error>(HasSubstr("also an input")));
  }
  fs::remove(folder / "link.onnx");
  expect_untouched();
}

}  // namespace
}  // namespace kiln
