#include "schedule/trace.h"

#include <gmock/gmock.h>

#include "schedule/display.h"
#include "schedule/schedule.h"

namespace kiln {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// out[y, x] = sum over k of 2 a[y, k] * b[k, x], with a symbolic number of rows if `dynamic`.
void define_product(Pipeline& pipeline, bool dynamic = false) {
  const Dim rows = dynamic ? Dim::symbol("rows") : 300;
  const Tensor a = pipeline.input({DType::kF32, {rows, 64}}, {64, 1});
  const Tensor b = pipeline.input({DType::kF32, {64, 100}}, {100, 1});
  const Tensor twice =
      pipeline.map("twice", DType::kF32, {{"y", rows}, {"k", 64}}, [&](const Indices& at) { return 2 * a(at); });
  const Axes axes{{"y", rows}, {"x", 100}};
  const Tensor sum = pipeline.reduce("sum", DType::kF32, axes, {{"k", 64}}, 0,
                                     [&](const Value& so_far, const Indices& at, const Indices& step) {
                                       return so_far + twice({at[0], step[0]}) * b({step[0], at[1]});
                                     });
  pipeline.output("out", sum, {100, 1}, axes);
}

auto replaying(const std::string& text, bool dynamic = false) {
  return [=] {
    Pipeline pipeline;
    define_product(pipeline, dynamic);
    Schedule schedule(pipeline, parse_trace(text, "edit.txt"));
    schedule.knob("rows", 4, {2, 8});
    schedule.finish();
  };
}

auto fails_at(const std::string& place, const std::string& reason) {
  return ThrowsMessage<Error>(AllOf(HasSubstr("edit.txt:" + place + "\n"), HasSubstr(reason)));
}

TEST(Trace, PrintsEveryStepAsItWasRead) {
  const std::string text = R"(algorithm dense
knob rows = 6
out: split x by 8 -> xo xi tail=shift
out: fuse y xo -> task
sum.initial: reorder a b c
knob: vectorize xi
sum: vectorize_reduction k
out: unroll a b
out: parallel task
out: peel_borders x
sum: compute_at out.task
sum: compute_tile_at out.task points 2
twice: inline
sum: store_in stack
sum: pad_storage x to 9
sum: prefetch input_1 in k step 16 ahead 512 over y turns 4
sum: tensorize y with gemm
)";
  EXPECT_EQ(to_string(parse_trace(text, "")), text);
  EXPECT_EQ(to_string(parse_trace("no steps", "")), "no steps\n");
  EXPECT_EQ(to_string(parse_trace("\xEF\xBB\xBF# why\r\n\tout :split x by 8->a b  # how\r\n", "")),
            "out: split x by 8 -> a b tail=auto\n");
}

TEST(Trace, NamesTheLineAndColumnOfASlipOfThePen) {
  EXPECT_THAT(replaying("\nout: vectorise x"), fails_at("2:6", "the steps are split, fuse"));
  EXPECT_THAT(replaying("out: split x by eight -> a b"), fails_at("1:17", "expected a whole number"));
  EXPECT_THAT(replaying("out: split x by 99999999999999999999 -> a b"), fails_at("1:17", "fits 64 bits"));
  EXPECT_THAT(replaying("out: split x by 8 -> a"), fails_at("1:23", "write `split NAME by NUMBER"));
  EXPECT_THAT(replaying("out parallel y"), fails_at("1:5", "after a stage's name"));
  EXPECT_THAT(replaying("out: parallel y x"), fails_at("1:17", "the end of the line"));
  EXPECT_THAT(replaying("knob rows = 9"), fails_at("1:13", "from 2 to 8"));
  EXPECT_THAT(replaying("knob row = 2"), fails_at("1:6", "its knobs are rows"));
  EXPECT_THAT(replaying("knob rows = 2\nknob rows = 3"), fails_at("2:6", "twice"));
}

TEST(Trace, RefusesUnknownNames) {
  EXPECT_THAT(replaying("  total: parallel y"), fails_at("1:3", "the stages are twice, sum, out"));
  EXPECT_THAT(replaying("out: split x by 4 -> a b\nout: reorder y x"), fails_at("2:16", "its loops here are y, a, b"));
  EXPECT_THAT(replaying("out: split x by 4 -> y b"), fails_at("1:22", "already has a loop y"));
  EXPECT_THAT(replaying("sum: compute_at out.k"), fails_at("1:21", "has no loop \"k\""));
  EXPECT_THAT(replaying("out.initial: parallel y"), fails_at("1:14", "no loops for an initial value"));
}

TEST(Trace, RefusesWhatWouldChangeTheResult) {
  EXPECT_THAT(replaying("sum: parallel k"), fails_at("1:15", "threads would race"));
  EXPECT_THAT(replaying("sum: split k by 4 -> a b\nsum: vectorize b"), fails_at("2:16", "lanes would race"));
  EXPECT_THAT(replaying("sum: fuse x k -> both"), fails_at("1:13", "fuse loops of one kind"));
  EXPECT_THAT(replaying("sum: split x by 8 -> a b tail=shift"), fails_at("1:31", "update some elements twice"));
  EXPECT_THAT(replaying("out: split x by 8 -> a b tail=none"), fails_at("1:31", "8 does not divide 100"));
  EXPECT_THAT(replaying("out: split y by 8 -> a b tail=shift", true), fails_at("1:31", "may have only 0"));
  EXPECT_THAT(replaying("out: split x by 0 -> a b"), fails_at("1:17", "cannot split by 0"));
  EXPECT_THAT(replaying("sum: compute_tile_at out.y points 2"),
              fails_at("1:26", "more than one point along the axis x"));
  EXPECT_THAT(replaying("sum: pad_storage x to 99"), fails_at("1:23", "from 100"));
}

TEST(Trace, RefusesAnIllegalOrder) {
  EXPECT_THAT(replaying("out: reorder x y x"), fails_at("1:18", "named twice"));
  EXPECT_THAT(replaying("twice: compute_at out.y"), fails_at("1:23", "sum reads twice outside the loop out.y"));
  EXPECT_THAT(replaying("twice: compute_at out.x\nsum: compute_at out.y"), fails_at("1:23", "outside the loop out.x"));
  EXPECT_THAT(replaying("sum: compute_at twice.y"), fails_at("1:17", "twice does not read sum"));
  EXPECT_THAT(replaying("out: vectorize x\nsum: compute_at out.x"), fails_at("2:21", "inside the vectorized loop"));
  EXPECT_THAT(replaying("out: vectorize y\nout: parallel x"), fails_at("2:15", "inside the vectorized loop"));
  EXPECT_THAT(replaying("out: unroll x\nout: split x by 2 -> a b"), fails_at("2:12", "already settled"));
  EXPECT_THAT(replaying("sum: inline"), fails_at("1:6", "must be stored"));
  EXPECT_THAT(replaying("twice: inline\ntwice: parallel y"), fails_at("2:8", "is inlined"));
  EXPECT_THAT(replaying("out: inline"), fails_at("1:6", "the kernel's output"));
}

TEST(Trace, RefusesTooMuchStackOrCode) {
  EXPECT_THAT(replaying("sum: store_in stack"), fails_at("1:15", "120,000 bytes, and its limit is 65,536"));
  EXPECT_THAT(replaying("sum: store_in stack", true), fails_at("1:15", "no bound"));
  EXPECT_NO_THROW(replaying("sum: compute_at out.y\nsum: store_in stack", true)());
  EXPECT_THAT(replaying("out: unroll y x"), fails_at("1:6", "30,000 times"));
  EXPECT_THAT(replaying("out: vectorize y", true), fails_at("1:16", "not a constant"));
}

TEST(Trace, ShowsItsLoops) {
  Pipeline pipeline;
  define_product(pipeline);
  const Trace trace = parse_trace(R"(twice: inline
    out: split x by 8 -> xo xi
    out: parallel y
    out: vectorize xi
    sum: compute_at out.xo
    sum: reorder k x)",
                                  "");
  EXPECT_EQ(loop_nest_text(pipeline, *trace.steps), R"(parallel y < 300
  for xo < 13
    for x < 8
      sum.initial[...] = ...
    for k < 64
      for x < 8
        sum[...] = ...
    vectorized xi < 8
      out[...] = ...
)");
}

TEST(ScheduleFile, HoldsSeveralKernelsAndAVersion) {
  const auto entries = parse_schedule_file(
      "schedules version 1\nkernel 12ab for aarch64+dotprod\nknob a = 1\nschedules version 1\nkernel 34\n", "");
  ASSERT_EQ(entries.size(), 2);
  EXPECT_EQ(entries[0].target, "aarch64+dotprod");
  EXPECT_EQ(to_string(entries[0].trace), "knob a = 1\n");
  EXPECT_EQ(entries[1].workload, "34");
  EXPECT_THAT([] { parse_schedule_file("schedules version 2", "edit.txt"); },
              fails_at("1:19", "version 2, and this tensorkiln reads up to version 1"));
  EXPECT_THAT([] { parse_schedule_file("kernel 12", "edit.txt"); }, fails_at("1:1", "schedules version 1"));
}

}  // namespace
}  // namespace kiln
