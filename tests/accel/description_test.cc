// Descriptions, the proof behind tensorize, and intrinsics' bodies, on an accelerator of 4x4 tiles.
#include <gmock/gmock.h>

#include "codegen/accel/tensorize.h"
#include "codegen/kernel_bitcode.h"
#include "kiln/accelerator.h"
#include "kiln/compile.h"
#include "kiln/model.h"
#include "target/accel/device.h"
#include "tests/codegen/folder.h"

namespace kiln {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

template <typename Action>
std::string fault_of(const Action& action) {
  try {
    action();
  } catch (const Error& fault) {
    return fault.what();
  }
  return "";
}

Accelerator toy(const std::string& name) {
  const auto tile = [](const char* operand, const char* memory) {
    return Accelerator::Operand{operand, "f32", 4, 4, memory};
  };
  const std::vector<Accelerator::Loop> square{{"m", 4}, {"n", 4}}, cube{{"m", 4}, {"n", 4}, {"k", 4}};
  return {.name = name,
          .memories = {{"sram", 1024}},
          .intrinsics =
              {{"mac", {tile("c", "sram"), tile("a", "sram"), tile("b", "sram")}, cube, "c[m, n] += a[m, k] * b[k, n]"},
               {"load", {tile("x", "sram"), tile("y", "")}, square, "x[m, n] = y[m, n]"},
               {"store", {tile("x", "sram"), tile("y", "")}, square, "y[m, n] = x[m, n]"},
               {"clear", {tile("x", "sram")}, square, "x[m, n] = 0"},
               {"direct", {tile("c", ""), tile("a", ""), tile("b", "")}, cube, "c[m, n] += a[m, k] * b[k, n]"}},
          .operators = {{"matmul", "mac"}},
          .llvm = R"(
            @stuck = private constant [14 x i8] c"the bus hangs\00"
            define ptr @mac(ptr %state, i32 %c, i32 %a, i32 %b) { ret ptr @stuck }
            define ptr @load(ptr %state, i32 %x, ptr %y, i64 %stride) { ret ptr null }
            define ptr @store(ptr %state, i32 %x, ptr %y, i64 %stride) { ret ptr null }
            define ptr @clear(ptr %state, i32 %x) { ret ptr null })",
          .simulated = true};
}

std::string fault_after(const std::function<void(Accelerator&)>& change) {
  Accelerator description = toy("broken");
  change(description);
  return fault_of([&] { accel::Device{description}; });
}

TEST(DescriptionTest, AFaultyComputeIsExplained) {
  for (const auto& [compute, expected] : {
           std::pair("c[m, n] += a[m, k] * ", "needs a name at the end"),
           {"c[m, n] += a[m, k] * b[k, n] )", "needs the end at \")\""},
           {"c[m, n] += a[m, k] * d[k, n]", "\"d\", which is none of its operands"},
           {"c[m, n] += a[m, j] * b[k, n]", "\"j\", which is none of its loops"},
           {"c[m, n] += a[m, 2*k] * b[k, n]", "columns 0 to 6 of \"a\", which has 4"},
           {"c[m, n] += i32(a[m, k]) * b[k, n]", "combines i32(a), of type i32, with b, of type f32"},
           {"c[m, n] += a[m, k]", "does not use the operand \"b\""},
           {"c[m, n] += max(a[m, k], b[k, n])", "not of the form c += a * b"},
       }) {
    EXPECT_THAT(fault_after([&](Accelerator& a) { a.intrinsics[0].compute = compute; }),
                AllOf(HasSubstr(expected), HasSubstr("\"mac\""), HasSubstr("\"broken\"")));
  }
}

TEST(DescriptionTest, MissingPartsAreNamed) {
  EXPECT_EQ(fault_after([](Accelerator&) {}), "");
  EXPECT_THAT(fault_after([](Accelerator& a) { a.intrinsics.erase(a.intrinsics.begin() + 1); }),
              HasSubstr("no intrinsic copies f32[4, 4] in \"sram\" from main memory"));
  EXPECT_THAT(fault_after([](Accelerator& a) { a.intrinsics[3].compute = "x[m, n] = 1"; }),
              HasSubstr("no intrinsic clears"));
  EXPECT_THAT(fault_after([](Accelerator& a) { a.memories[0].name = "dram"; }), HasSubstr("none of the memories"));
  EXPECT_THAT(fault_after([](Accelerator& a) { a.memories[0].alignment = 0; }), HasSubstr("must be from 1"));
  EXPECT_THAT(fault_after([](Accelerator& a) { a.operators[0].name = "softmax"; }), HasSubstr("cannot be offloaded"));
  EXPECT_THAT(fault_after([](Accelerator& a) { a.operators[0].constraints = {{"stride"}}; }),
              HasSubstr("no quantity \"stride\""));
}

TEST(DescriptionTest, ANameStandsForOneDescription) {
  add_accelerator(toy("twice"));
  add_accelerator(toy("twice"));
  Accelerator other = toy("twice");
  other.llvm += "\n";
  EXPECT_THAT(fault_of([&] { add_accelerator(other); }), HasSubstr("a different accelerator named \"twice\""));
  EXPECT_THAT(fault_of([] { add_accelerator(toy("native")); }), HasSubstr("a CPU's name"));

  const Target target = Target::parse("aarch64+dotprod+twice");
  EXPECT_EQ(target.accelerator, "twice");
  EXPECT_EQ(target.name(), "aarch64+dotprod+twice");
  EXPECT_THAT(fault_of([] { Target::parse("aarch64+amx"); }), HasSubstr("amx comes with the CPU x86-64-v4"));
}

using Element = std::function<Value(const Tensor& a, const Tensor& b, const Value& m, const Value& n, const Value& k)>;

/// The code for sum[m, n] += element, over a depth of `depth`, tensorized with the loops in that order.
std::string tensorized(const Element& element, int64_t depth = 4, const Names& order = {"m", "n", "k"}) {
  add_accelerator(toy("toy"));
  Pipeline pipeline;
  const TensorType type{DType::kF32, {16, 16}};
  const Tensor a = pipeline.input(type, {16, 1}), b = pipeline.input(type, {16, 1});
  const Axes axes{{"m", 4}, {"n", 4}};
  const auto step = [&](const Value& so_far, const Indices& at, const Indices& k) {
    return so_far + element(a, b, at[0], at[1], k[0]);
  };
  pipeline.output("out", pipeline.reduce("sum", DType::kF32, axes, {{"k", depth}}, 0, step), {4, 1}, axes);
  Schedule schedule(pipeline);
  schedule.stage("sum").reorder(order).tensorize(order[0], "direct");
  schedule.finish();
  const Target target = Target::parse("toy");
  std::ostringstream code;
  code << accel::tensorize(lower_loops(pipeline, schedule, target), pipeline, schedule, target);
  return code.str();
}

std::string tensorize_fault(const Element& element, int64_t depth = 4) {
  return fault_of([&] { tensorized(element, depth); });
}

#define ELEMENT(value) \
  [](const Tensor& a, const Tensor& b, const Value& m, const Value& n, const Value& k) { return value; }

TEST(TensorizeTest, AcceptsAnyOrderOfLoopsAndFactorsAndAnyOrigin) {
  const auto is_just_the_call =
      AllOf(HasSubstr("kiln_intrinsic_direct("), Not(HasSubstr("sum.s1")), Not(HasSubstr("fault")));
  EXPECT_THAT(tensorized(ELEMENT(a({m, k}) * b({k, n}))), is_just_the_call);
  EXPECT_THAT(tensorized(ELEMENT(a({k + 12, n + 12}) * b({2 * m, k})), 4, {"k", "n", "m"}), is_just_the_call);
}

TEST(TensorizeTest, ASimulatedOperandMayNotLeaveItsBuffer) {
  EXPECT_THAT(tensorized(ELEMENT(a({m, k}) * b({k + 12, n + 13}))), HasSubstr(R"(direct reaches outside \"input_1)"));
}

TEST(TensorizeTest, SaysWhereANestDiffers) {
  EXPECT_THAT(tensorize_fault(ELEMENT(a({m, k}) * b({k, n})), 8),
              AllOf(HasSubstr("the loop \"k\" runs 8 times, where the intrinsic's \"k\" runs 4"),
                    HasSubstr("for m < 4, n < 4, k < 4: c[m, n] += a[m, k] * b[k, n]")));
  EXPECT_THAT(tensorize_fault(ELEMENT(a({m, k}) * b({k, n})), 1), HasSubstr("the nest has 2 loops (m < 4, n < 4)"));
  EXPECT_THAT(tensorize_fault(ELEMENT(a({m, k}) - b({k, n}))),
              HasSubstr("it has input_0 - input_1 (f32) where the intrinsic has a * b (f32)"));
  EXPECT_THAT(tensorize_fault(ELEMENT(a({m, k}) * b({n, k}))),
              HasSubstr("\"input_1\", as the operand \"b\", moves by 16 elements for each step of \"n\", where the "
                        "intrinsic moves by 1"));
  EXPECT_THAT(tensorize_fault(ELEMENT(a({m, k * k}) * b({k, n}))), HasSubstr("is not evenly spaced"));
}

class BodiesTest : public FolderTest {
 protected:
  /// The fault in compiling a small classifier for the accelerator, or else in running it.
  std::string fault_with(const Accelerator& description) {
    return fault_of([&] {
      add_accelerator(description);
      compile_file(KILN_DIGITS_MODEL, folder_ / "model.so",
                   {.targets = {description.name}, .shapes = {{"image", {{1, 1, 8, 8}}}}, .warn = [](const auto&) {}});
      std::vector<float> pixels(64);
      int64_t shape[] = {1, 1, 8, 8};
      const DLTensor image{pixels.data(), {kDLCPU, 0}, 4, {kDLFloat, 32, 1}, shape};
      Context(Model(folder_ / "model.so")).run({&image, 1});
    });
  }
};

TEST_F(BodiesTest, AMessageFromABodyFailsTheRun) {
  EXPECT_EQ(fault_with(toy("hanging")), "the accelerator faulted: the bus hangs");
}

TEST_F(BodiesTest, MalformedBodiesAreRefused) {
  Accelerator description = toy("mistyped");
  description.llvm.replace(description.llvm.find("i32 %c"), 3, "i64");
  EXPECT_THAT(fault_with(description), HasSubstr("@mac must be defined with the type ptr (ptr, i32, i32, i32)"));
  description.name = "garbled";
  description.llvm = "\ndefine what";
  EXPECT_THAT(fault_with(description), AllOf(HasSubstr("line 2"), HasSubstr("\"garbled\"")));
}

TEST_F(BodiesTest, AMemoryTooSmallForOneTileOfEachIsAnOverflow) {
  Accelerator description = toy("cramped");
  description.memories[0].bytes = 128;
  EXPECT_THAT(fault_with(description),
              AllOf(HasSubstr("192 bytes are needed, and 128 are available"), HasSubstr("Gemm")));
}

}  // namespace
}  // namespace kiln
