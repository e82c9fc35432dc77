// Which kernels a GPU gets, and the copies that placement adds for them.

#include "ir/op.h"
#include "ir/ops/offload.h"
#include "passes/gpu/choose.h"
#include "tests/passes/pass_test.h"

namespace kiln {
namespace {

using testing::HasSubstr;
using testing::Optional;

const Target kOpenCl{.gpu = Target::Gpu::kOpenCl};

Function partitioned(const std::string& text, bool fuse = true) {
  Function function = parse_function(text);
  if (fuse) function = find_pass("fuse").body(function, kOpenCl);
  return find_pass("partition").body(function, kOpenCl);
}

/// "(parameters) steps (results)", without the views. A star marks what is on the GPU.
std::string outline(const Function& function, const std::unordered_set<Expr>& on_gpu) {
  const auto ports = [&](const std::vector<Expr>& values) {
    std::string marks;
    for (const Expr& value : values) marks += on_gpu.contains(value) ? '*' : '.';
    return "(" + marks + ")";
  };
  std::string text = ports(function.params);
  for (const Binding& call : function.bindings) {
    if (call.is("kernel")) {
      const bool is_marked = offload_of(call) != nullptr;
      text += fmt::format(" {}{}", main_call(call).op->name, is_marked ? "*" : "");
      for (const Expr& value : call.args) EXPECT_EQ(on_gpu.contains(value), is_marked) << text;
      for (const Expr& value : call.results) EXPECT_EQ(on_gpu.contains(value), is_marked) << text;
    } else if (call.op->fusion_class == Fusion::kHost && !call.is("guard")) {
      text += " " + call.op->name;
      for (const FunctionPtr& body : call.bodies) text += " {" + outline(*body, on_gpu) + "}";
    }
  }
  return text + " " + ports(function.results);
}

std::string outline(const Function& function, bool use_views = true) {
  const PlacedFunction placed = place(function, use_views, kOpenCl);
  for (const auto& [value, placement] : placed.placements) {
    if (!placement.base.is_constant()) EXPECT_EQ(placed.on_gpu.contains(value), placed.on_gpu.contains(placement.base));
  }
  return outline(placed.function, placed.on_gpu);
}

std::string outline(const std::string& text) { return outline(partitioned(text)); }

TEST(GpuPartition, AModelOfKernelsAloneNeedsNoCopy) {
  const std::string text = "fn(%x: f32[8, 8]) { %a = matmul(%x, %x)  %y = relu(%a)  return %y }";
  EXPECT_EQ(outline(text), "(*) matmul* (*)");
  EXPECT_EQ(outline(partitioned(text, false)), "(*) matmul* relu* (*)");
  EXPECT_EQ(outline(parse_function(text)), "(.) matmul relu (.)");
}

TEST(GpuPartition, OneCopyServesEveryReader) {
  EXPECT_EQ(outline(R"(fn(%x: f64[8, 8]) {
    %a = matmul(%x, %x)
    %b = determinant(%a)
    %c = determinant(%a)
    return %a, %b, %c })"),
            "(*) matmul* to_host determinant determinant (...)");
}

TEST(GpuPartition, AnInputThatBothSidesReadIsOnTheHost) {
  EXPECT_EQ(outline("fn(%x: f64[8, 8]) { %a = matmul(%x, %x)  %b = determinant(%x)  return %a, %b }"),
            "(.) to_gpu matmul* determinant (*.)");
}

std::string selection(int rows, const std::string& ending) {
  return fmt::format(R"(fn(%x: f32[{}, 4], %mask: bool[9]) {{
    %a = relu(%x)
    %found = nonzero(%mask)
    %picked = gather(%a, %found) {{axis=0}}
    {} }})",
                     rows, ending);
}

TEST(GpuPartition, AGatherByTheHostsIndicesRunsWhereLessIsCopied) {
  EXPECT_EQ(outline(selection(100, "return %picked")), "(*.) relu* nonzero to_host gather (.)");
  EXPECT_EQ(outline(selection(1 << 20, "return %picked")), "(*.) relu* nonzero to_gpu gather* (*)");
}

TEST(GpuPartition, ALargeTensorThatTheHostHasAlreadyIsGatheredThere) {
  EXPECT_EQ(outline(R"(fn(%x: f32[1000, 1000]) {
    %a = cast(%x) {to=bool}
    %found = nonzero(%a)
    %flat = reshape(%a) {shape=[1000000]}
    %y = gather(%flat, %found) {axis=0}
    return %y })"),
            "(*) cast* to_host nonzero gather (.)");
}

TEST(GpuPartition, AHeavyLayerDrawsTheWorkBeforeItBack) {
  EXPECT_EQ(outline(selection(100, R"(
    %w = const f32[1, 4, 1] [1, 2, 3, 4]
    %y = matmul(%picked, %w)
    return %y)")),
            "(*.) relu* nonzero to_gpu gather* matmul* (*)");
}

TEST(GpuPartition, ArithmeticOnIndicesThatTheHostChecksStaysThere) {
  EXPECT_EQ(outline(R"(fn(%table: f32[500, 4], %ids: i32[100]) {
    %wide = cast(%ids) {to=i64}
    check_indices(%wide) {sizes=[500], first_axis=0}
    %y = gather(%table, %wide) {axis=0}
    return %y })"),
            "(*.) cast check_indices to_gpu gather* (*)");
}

TEST(GpuPartition, SumsInOrderStayOnTheHost) {
  const Function function = partitioned(R"(fn(%x: f32[8, 8]) {
    %a = matmul(%x, %x)
    %b = cumulate(%a) {axis=0, reducer=sum}
    %y = matmul(%b, %b)
    return %y })");
  EXPECT_EQ(outline(function), "(*) matmul* to_host cumulate to_gpu matmul* (*)");
  EXPECT_THAT(gpu_obstacle(function.bindings[1], kOpenCl), Optional(HasSubstr("in order")));
}

TEST(GpuPartition, TooManyOperandsForOpenClAreFewEnoughForCuda) {
  std::string params = "%v0: f32[9]", body;
  for (int i = 1; i <= 30; ++i) {
    params += fmt::format(", %c{0}: bool[9], %x{0}: f32[9]", i);
    body += fmt::format("%v{0} = where(%c{0}, %x{0}, %v{1})\n", i, i - 1);
  }
  const Binding kernel = partitioned(fmt::format("fn({}) {{ {} return %v30 }}", params, body)).bindings.at(0);
  EXPECT_EQ(offload_of(kernel), nullptr);
  EXPECT_THAT(gpu_obstacle(kernel, kOpenCl), Optional(HasSubstr("1024 bytes")));
  EXPECT_EQ(gpu_obstacle(kernel, {.gpu = Target::Gpu::kCuda}), std::nullopt);
}

TEST(GpuPlacement, ACopyDoesNotStopADynamicConcatenationFromBeingMadeInPlace) {
  const Function function = partitioned(R"(fn(%x: f32[n, 8], %z: bool[n, 8]) {
    %found = nonzero(%z)
    %a = relu(%x)
    %b = cast(%z) {to=f32}
    %y = concat(%a, %b) {axis=0}
    return %y, %found })");
  EXPECT_EQ(outline(function), "(*.) nonzero relu* to_gpu cast* (*.)");
  EXPECT_EQ(outline(function, false), "(*.) nonzero relu* to_gpu cast* copy* copy* (*.)");
}

TEST(GpuPlacement, ConstantsAreNeverUploaded) {
  EXPECT_EQ(outline(R"(fn(%x: f64[2, 2]) {
    %w = const f64[2, 2] [1, 2, 3, 4]
    %t = transpose(%w) {perm=[1, 0]}
    %a = matmul(%x, %t)
    %y = concat(%a, %w) {axis=0}
    %d = determinant(%t)
    return %y, %d, %w })"),
            "(*) matmul* copy* copy determinant (*..)");
}

TEST(GpuPlacement, AKernelWritesTheTransposeThatTheHostReads) {
  EXPECT_EQ(outline(R"(fn(%x: f64[9, 9]) {
    %a = relu(%x)
    %t = transpose(%a) {perm=[1, 0]}
    %y = determinant(%t)
    return %y })"),
            "(*) relu* to_host determinant (.)");
}

TEST(GpuPlacement, ALoopBorrowsWhatDoesNotChangeFromTheGpu) {
  EXPECT_EQ(outline(R"(fn(%trips: i64[], %go: bool[], %x: f32[8, 8]) {
    %w = relu(%x)
    %y = loop(%trips, %go, %x, %w) {carried=1} fn(%i: i64[], %going: bool[], %h: f32[8, 8], %u: f32[8, 8]) {
      %next = matmul(%h, %u)
      return %going, %next }
    return %y })"),
            "(...) to_gpu relu* loop {(...*) to_gpu matmul* to_host (..)} (.)");
}

TEST(GpuPlacement, ABranchGetsAnAlignedOperandInEachSpaceThatReadsIt) {
  EXPECT_EQ(outline(R"(fn(%c: bool[], %x: f64[10, 9]) {
    %a = relu(%x)
    %s = slice(%a) {sizes=[9, 9], starts=[1, 0], steps=[1, 1]}
    %y = if(%c, %s) fn(%u: f64[9, 9]) { %d = determinant(%u)  return %d }
                    fn(%v: f64[9, 9]) { %m = matmul(%v, %v)  %e = determinant(%m)  return %e }
    return %y })"),
            "(.*) relu* to_host copy* if {(.*) determinant (.)} {(.*) matmul* to_host determinant (.)} (.)");
}

TEST(GpuPlacement, ALongChainOfViewsNeedsNoDeepStack) {
  constexpr int kViews = 4000;
  std::string body = "%v0 = relu(%x)\n";
  for (int i = 1; i <= kViews; ++i) body += fmt::format("%v{} = reshape(%v{}) {{shape=[9, 9]}}\n", i, i - 1);
  EXPECT_EQ(outline(fmt::format("fn(%x: f64[9, 9]) {{ {} %y = determinant(%v{})  return %y }}", body, kViews)),
            "(*) relu* to_host determinant (.)");
}

}  // namespace
}  // namespace kiln
