#include "schedule/schedule.h"

#include <gmock/gmock.h>

namespace kiln {
namespace {

/// out = x * x + x * factor, whose shared read makes Halide name a temporary.
std::string text_of(const Dim& size, float factor, const Dim& stride = 1) {
  Pipeline pipeline;
  const TensorType type{DType::kF32, {size}};
  const Tensor x = pipeline.input(type, {1});
  pipeline.output("out", {type, [&](const Indices& at) { return x(at) * x(at) + x(at) * factor; }}, {stride},
                  {{"i", size}});
  return pipeline.text();
}

TEST(Pipeline, HasOneTextForOneComputation) {
  EXPECT_EQ(text_of(8, 1), text_of(8, 1));
  EXPECT_EQ(text_of(Dim::symbol("height"), 1), text_of(Dim::symbol("width") * 2, 1));
}

TEST(Pipeline, HasAnotherTextForAnyDifference) {
  EXPECT_NE(text_of(8, 1), text_of(9, 1));
  EXPECT_NE(text_of(8, 1), text_of(8, 1, 2));
  EXPECT_NE(text_of(8, 1e-9F), text_of(8, std::nextafter(1e-9F, 1.0F)));
}

TEST(Schedule, RecordsItsSteps) {
  Pipeline pipeline;
  const TensorType type{DType::kF32, {4, 20}};
  pipeline.output("out", pipeline.input(type, {20, 1}), {20, 1}, {{"y", 4}, {"x", 20}});
  Schedule schedule(pipeline);
  const int64_t lanes = schedule.knob("lanes", 8, {4, 16});
  schedule.stage("out").split("x", "xo", "xi", lanes, Tail::kShift).reorder({"xo", "y", "xi"}).vectorize("xi");
  EXPECT_EQ(to_string(Trace{.knobs = schedule.knobs(), .steps = schedule.steps()}),
            "knob lanes = 8\n"
            "out: split x by 8 -> xo xi tail=shift\n"
            "out: reorder xo y xi\n"
            "out: vectorize xi\n");
  schedule.stage("out").parallel("x");
  EXPECT_THROW(schedule.finish(), InternalError);
}

TEST(Schedule, ShiftsATailOnlyWhereThatIsAlwaysSafe) {
  const Dim size = Dim::symbol("size");
  EXPECT_EQ(safe_tail(size * 16, 8, false), Tail::kNone);
  EXPECT_EQ(safe_tail(size + 8, 8, true), Tail::kShift);
  EXPECT_EQ(safe_tail(size + 8, 8, false), Tail::kGuard);
  EXPECT_EQ(safe_tail(size + 7, 8, true), Tail::kGuard);
}

}  // namespace
}  // namespace kiln
