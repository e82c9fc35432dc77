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

TEST(Target, APlatformIsSpeltAsLlvmDoes) {
  const std::pair<const char*, const char*> spellings[] = {
      {"x86_64-pc-windows-msvc+x86-64-v3", "x86_64-windows+x86-64-v3"},
      {"x86_64-w64-mingw32+avxvnni", "x86_64-windows+x86-64-v3+avxvnni"},
      {"x86_64-alpine-linux-musl+x86-64-v2", "x86_64-linux-musl+x86-64-v2"},
      {"x86_64-unknown-linux-gnu+x86-64-v2", "x86-64-v2"},
      {"cortex-a76+aarch64-linux-android", "aarch64-android+cortex-a76"},
      {"aarch64-linux-gnu", "aarch64"},
      {"arm64-apple-darwin", "aarch64-macos+aarch64+dotprod+fp16"},
      {"aarch64-macos+i8mm", "aarch64-macos+aarch64+dotprod+i8mm+fp16"},
      {"armv7-linux-gnueabihf", "armv7"},
      {"arm-linux-gnueabihf", "armv7"},
      {"armv7+cortex-a7", "cortex-a7"},
      {"wasm32-unknown-unknown", "wasm32"}};
  for (const auto& [given, name] : spellings) {
    EXPECT_EQ(Target::parse(given).name(), name);
    EXPECT_EQ(Target::parse(name).name(), name);
  }
  for (const char* other :
       {"wasm32-wasi", "armv7-linux-gnueabi", "armv6-linux-gnueabihf", "arm64-apple-ios", "i686-windows"})
    EXPECT_THAT([&] { Target::parse(other); }, ThrowsMessage<Error>(HasSubstr("the platforms are"))) << other;
  EXPECT_THAT([] { Target::parse("x86_64-windows+cortex-a53"); },
              ThrowsMessage<Error>(HasSubstr("not a processor for")));
}

TEST(Target, ASlipGetsTheNearestPlatform) {
  EXPECT_THAT([] { Target::parse("x86-64-windows"); },
              ThrowsMessage<Error>(HasSubstr("did you mean \"x86_64-windows\"")));
}

TEST(Target, APlatformAloneServesItsOldAndNewProcessors) {
  std::vector<std::string> processors;
  for (const Target& target : Target::parse_all({"x86_64-windows"})) processors.push_back(target.processor_name());
  EXPECT_THAT(processors, ::testing::ElementsAre("x86-64-v4+vnni", "x86-64-v3", "x86-64-v2"));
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
