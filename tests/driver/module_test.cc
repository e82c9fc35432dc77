// A model that is made with the IR's Builder, and so is in no file format, goes through the driver and every tool.
#include <gmock/gmock.h>

#include <array>

#include "driver/pipeline.h"
#include "ir/builder.h"
#include "ir/text.h"
#include "kiln/model.h"
#include "tests/codegen/folder.h"
#include "tools/report/kernel_list.h"
#include "tools/report/offload.h"
#include "tools/report/page.h"
#include "tools/tune/tune.h"
#include "tools/tune/tuned_schedules.h"

namespace kiln {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr int64_t kSize = 32;

/// relu(x * w), where w reverses each row and doubles it.
Module layer(const Dim& rows = kSize) {
  std::vector<float> weights(kSize * kSize);
  for (int64_t i = 0; i < kSize; ++i) weights[i * kSize + kSize - 1 - i] = 2;
  Builder b;
  const Expr x = b.parameter({DType::kF32, {rows, kSize}}, "x");
  b.set_span({std::make_shared<const SourceNode>("layer", "Dense")});
  const Expr product = b.call("matmul", {x, Expr::constant(DType::kF32, Ints{kSize, kSize}, weights)});
  return {b.finish({b.call("relu", {product})}), {{"x"}}, {{"y"}}};
}

class BuiltModule : public FolderTest {
 protected:
  void expect_right_answers(const LibrarySpec& spec, int64_t rows = kSize) {
    build_library(spec, folder_ / "layer.so");
    const Model model(folder_ / "layer.so");
    std::vector<float> x(rows * kSize);
    for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i % 7) - 3;
    std::array shape{rows, kSize};
    const std::array inputs{kiln_tensor(model.info().inputs.tensors, x.data(), shape.data())};
    Context context(model);
    const auto* y = static_cast<const float*>(context.run(inputs).at(0).data);
    for (size_t i = 0; i < x.size(); ++i) ASSERT_EQ(y[i], std::max(0.F, 2 * x[i ^ (kSize - 1)])) << i;
  }

  Plan plan_{.targets = best_first({})};
};

TEST_F(BuiltModule, CompilesAndRunsForEachSetOfShapes) {
  const LibrarySpec spec = prepare_library({{layer()}, {layer(Dim::symbol("rows"))}}, plan_);
  EXPECT_EQ(spec.versions.size(), 2);
  expect_right_answers(spec);
  expect_right_answers(spec, 5);
}

TEST_F(BuiltModule, IsTunedAndCompiledWithItsLog) {
  const std::filesystem::path log = folder_ / "log.jsonl";
  LibrarySpec spec = prepare_library({{layer()}}, plan_);
  const tune::TuneReport tuned = tune::tune_model(spec, {.log = log, .trials = 2, .threads = 1});
  ASSERT_EQ(tuned.tasks.size(), 1);
  EXPECT_EQ(tuned.trials, 2);
  EXPECT_EQ(tuned.failed_trials, 0);

  spec.warn = [](const std::string& message) { EXPECT_THAT(message, Not(HasSubstr("defaults are used"))); };
  use_tuning_log(spec, log, true);
  EXPECT_EQ(KernelList(spec).entries().at(0).workload, tuned.tasks[0].workload);
  expect_right_answers(spec);
}

TEST_F(BuiltModule, IsInspected) {
  const auto after = [&](std::string_view pass) {
    return print(optimize(layer().main, plan_.targets.front(), plan_, pass).function);
  };
  EXPECT_THAT(after("simplify"), Not(HasSubstr("kernel")));
  EXPECT_THAT(after("fuse"), HasSubstr("kernel"));

  const KernelList list(prepare_library({{layer()}}, plan_));
  ASSERT_EQ(list.entries().size(), 1);
  EXPECT_THAT(list.entries()[0].uses, ElementsAre(ElementsAre("layer")));
  EXPECT_THAT(report::page_html({.plan = report::plan_json(list.spec(), {})}), HasSubstr(list.entries()[0].name));

  const Plan accelerated{.targets = best_first({"amx-sim"})};
  const auto offload = nlohmann::json::parse(offload_report(prepare_library({{layer()}}, accelerated), accelerated));
  EXPECT_EQ(offload["matrix_flops"]["offloaded"], 2 * kSize * kSize * kSize);
}

TEST_F(BuiltModule, SkipsADisabledPass) {
  plan_.disabled_passes = {"fuse"};
  EXPECT_EQ(KernelList(prepare_library({{layer()}}, plan_)).entries().size(), 2);
}

}  // namespace
}  // namespace kiln
