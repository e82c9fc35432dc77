#include "target/target.h"

#include <gmock/gmock.h>

#include "kiln/error.h"

namespace kiln {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(Target, ANameHasOneSpellingWhichParsesBack) {
  const std::pair<const char*, const char*> spellings[] = {{"arm64", "aarch64"},
                                                           {"aarch64+fp16+dotprod+fp16", "aarch64+dotprod+fp16"},
                                                           {"aarch64+cortex-a76+dotprod", "cortex-a76"},
                                                           {"cortex-a53+i8mm", "cortex-a53+dotprod+i8mm"},
                                                           {"x86-64-v4+vnni", "x86-64-v4+vnni"},
                                                           {"x86-64-v2+cuda", "x86-64-v2+cuda+sm_52"},
                                                           {"cuda+sm_87+arm64", "aarch64+cuda+sm_87"},
                                                           {"cortex-a57+sm_53", "cortex-a57+cuda+sm_53"},
                                                           {"aarch64+opencl+dotprod", "aarch64+dotprod+opencl"},
                                                           {"x86-64-v3+avxvnni", "x86-64-v3+avxvnni"}};
  for (const auto& [given, name] : spellings) {
    EXPECT_EQ(Target::parse(given).name(), name);
    EXPECT_EQ(Target::parse(name).features(), Target::parse(given).features());
  }
}

TEST(Target, ACpuBringsItsFeatures) {
  const Target target = Target::parse("neoverse-n1");
  EXPECT_TRUE(target.is_arm() && target.has(runtime::kDotProd) && !target.has(runtime::kI8mm));
  EXPECT_EQ(target.vector_registers(), 32);
  EXPECT_EQ(target.float_lanes(), 4);
}

TEST(Target, AMistakeGetsTheChoices) {
  const std::pair<const char*, const char*> mistakes[] = {{"cortex-a999", "cortex-a76"},
                                                          {"aarch64+sve", "+dotprod, +i8mm, +fp16"},
                                                          {"cuda+sm_88", "sm_87, sm_89"},
                                                          {"cuda+sm_", "unknown compute capability"},
                                                          {"opencl+sm_90", "names two GPUs"},
                                                          {"cuda+amx-sim", "both a GPU and an accelerator"},
                                                          {"aarch64+", "has no feature \"\""},
                                                          {"x86-64-v3+dotprod", "goes with aarch64"},
                                                          {"x86-64-v3+vnni", "choose from +avxvnni"}};
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { Target::parse(mistake.first); }, ThrowsMessage<Error>(HasSubstr(mistake.second)));
  }
}

}  // namespace
}  // namespace kiln
