#include "cli/file_names.h"

#include <gmock/gmock.h>

namespace kiln::cli {
namespace {

using ::testing::ElementsAre;

TEST(FileNames, SafeNamesKeepTheirSpelling) {
  EXPECT_THAT(npy_file_names({"logits", "onnx.v-1_a", "495"}), ElementsAre("logits.npy", "onnx.v-1_a.npy", "495.npy"));
}

TEST(FileNames, NoneIsAPathHiddenOrAnOption) {
  EXPECT_THAT(npy_file_names({"/head/out:0", "../up", "-rf", ""}),
              ElementsAre("_head_out_0.npy", "_._up.npy", "_rf.npy", "_.npy"));
}

TEST(FileNames, ClashesAreNumberedAndSafeNamesWin) {
  EXPECT_THAT(npy_file_names({"a/b", "a:b", "a_b", "a_b-2", "a_b"}),
              ElementsAre("a_b-3.npy", "a_b-4.npy", "a_b.npy", "a_b-2.npy", "a_b-5.npy"));
}

TEST(FileNames, LongNamesFitTheFileSystem) {
  const auto files = npy_file_names({std::string(999, 'a') + "1", std::string(999, 'a') + "2"});
  EXPECT_NE(files[0], files[1]);
  EXPECT_LE(files[1].size(), 255);
}

}  // namespace
}  // namespace kiln::cli
