#include <gmock/gmock.h>

#include <cstdlib>

#include "entry/compilation.h"
#include "passes/passes.h"

namespace kiln {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Plan make_plan(const CompileOptions& options) { return Compilation(options).plan; }
std::vector<ShapeSet> shape_sets(const CompileOptions& options) { return Compilation(options).shape_sets; }

TEST(Plan, PutsTheBestTargetFirstAndDropsRepeats) {
  std::vector<std::string> names;
  for (const Target& target : make_plan({.targets = {"x86-64-v2", "x86-64-v4", "x86-64-v3", "x86-64-v4"}}).targets) {
    names.push_back(target.name());
  }
  EXPECT_THAT(names, ElementsAre("x86-64-v4", "x86-64-v3", "x86-64-v2"));
}

TEST(Plan, TriesTheGpuBeforeAnyCpu) {
  std::vector<std::string> names;
  const CompileOptions options{.targets = {"x86-64-v2", "x86-64-v2+opencl", "x86-64-v4", "x86-64-v2+opencl"}};
  for (const Target& target : make_plan(options).targets) names.push_back(target.name());
  EXPECT_THAT(names, ElementsAre("x86-64-v2+opencl", "x86-64-v4", "x86-64-v2"));
}

TEST(Plan, AGpuAloneGetsWhatEveryCpuBesideItHas) {
  const auto first = [](std::vector<std::string> names) {
    return make_plan({.targets = std::move(names)}).targets[0].name();
  };
  EXPECT_EQ(first({"cuda", "x86-64-v4+vnni", "x86-64-v2"}), "x86-64-v2+cuda+sm_52");
  EXPECT_EQ(first({"aarch64+dotprod", "cuda+sm_87"}), "aarch64+dotprod+cuda+sm_87");
  EXPECT_EQ(first({"x86-64-v3+opencl", "x86-64-v2"}), "x86-64-v3+opencl");
  EXPECT_EQ(first({"opencl"}), Target::parse("native+opencl").name());
}

TEST(Plan, RefusesASecondDeviceBesideAGpu) {
  for (const char* other : {"opencl", "cuda+sm_90", "amx-sim"}) {
    const CompileOptions options{.targets = {"cuda+sm_75", other}};
    EXPECT_THAT([&] { make_plan(options); }, ThrowsMessage<Error>(HasSubstr("name one GPU target"))) << other;
  }
}

TEST(Plan, OneShapeFixesAnInput) {
  EXPECT_THAT(shape_sets({}), ElementsAre(ShapeSet{}));
  EXPECT_THAT(shape_sets({.shapes = {{"x", {{1, 3}}}}}), ElementsAre(ShapeSet{{"x", {1, 3}}}));
}

TEST(Plan, SeveralShapesArePairedAndComeBeforeTheGeneralVersion) {
  const auto sets =
      shape_sets({.shapes = {{"ids", {{1, 8}, {4, 16}}}, {"mask", {{1, 8}, {4, 16}}}, {"bias", {{2, 2}}}}});
  EXPECT_THAT(sets,
              ElementsAre(ShapeSet{{"ids", {1, 8}}, {"mask", {1, 8}}, {"bias", {2, 2}}},
                          ShapeSet{{"ids", {4, 16}}, {"mask", {4, 16}}, {"bias", {2, 2}}}, ShapeSet{{"bias", {2, 2}}}));
}

TEST(Plan, RefusesShapesThatCannotBePaired) {
  const CompileOptions options{.shapes = {{"a", {{1, 1}, {1, 2}}}, {"b", {{1, 1}, {1, 2}, {1, 3}}}}};
  EXPECT_THAT([&] { make_plan(options); }, ThrowsMessage<Error>(HasSubstr("\"b\" has 3 shapes, but \"a\" has 2")));
}

TEST(Plan, RefusesImpossibleSizes) {
  for (const int64_t size : {int64_t{-2}, int64_t{1} << 31}) {
    const CompileOptions options{.shapes = {{"x", {{1, size}}}}};
    EXPECT_THAT([&] { make_plan(options); }, ThrowsMessage<Error>(HasSubstr(std::to_string(size))));
  }
}

TEST(Plan, EveryListedPassCanBeDisabled) {
  EXPECT_TRUE(make_plan({}).disabled_passes.empty());
  EXPECT_EQ(list_passes().size(), all_passes().size() + 1);
  for (const auto& [name, description] : list_passes()) {
    EXPECT_THAT(make_plan({.disabled_passes = {name}}).disabled_passes, ElementsAre(name));
  }
}

TEST(Plan, AnUnknownPassIsRefusedWithTheKnownOnes) {
  EXPECT_THAT([] { make_plan({.disabled_passes = {"fastest"}}); },
              ThrowsMessage<Error>(AllOf(HasSubstr("\"fastest\""), HasSubstr("views"))));
}

TEST(Plan, ThePrefixMustBeAnIdentifier) {
  EXPECT_NO_THROW(make_plan({.prefix = "yolo_v5"}));
  for (const char* prefix : {"", "5x", "a-b", "a b", "é"}) EXPECT_THROW(make_plan({.prefix = prefix}), Error) << prefix;
}

TEST(PlanDeathTest, FindsTheCacheFolder) {
  const auto print_folders = [] {
    const auto print = [](const CompileOptions& options) {
      fmt::print(stderr, "<{}>", make_plan(options).cache.string());
    };
    clearenv();
    print({});
    setenv("HOME", "/home/a", 1);
    print({});
    setenv("XDG_CACHE_HOME", "/xdg", 1);
    print({});
    setenv("KILN_CACHE", "/chosen", 1);
    print({});
    print({.cache = ""});
    std::_Exit(0);
  };
  // In a process of its own, to leave this one's environment alone.
  EXPECT_EXIT(print_folders(), testing::ExitedWithCode(0), "<></home/a/.cache/tensorkiln></xdg/tensorkiln></chosen><>");
}

}  // namespace
}  // namespace kiln
