#include "kiln/dsl.h"

#include <gmock/gmock.h>

#include <numeric>

#include "api/dsl/schedule.h"
#include "ir/text.h"
#include "kiln/model.h"
#include "kiln/plugin.h"
#include "tests/codegen/folder.h"

namespace kiln::dsl {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Operators = FolderTest;
using Plugins = FolderTest;

DLTensor float_tensor(std::vector<float>& elements, std::vector<int64_t>& shape) {
  return {.data = elements.data(),
          .device = {kDLCPU, 0},
          .ndim = static_cast<int32_t>(shape.size()),
          .dtype = {kDLFloat, 32, 1},
          .shape = shape.data()};
}

/// The call of a schedule's one kernel, on parameters.
Function function_of(const Tensor& output) {
  const Schedule schedule({output});
  Builder builder;
  std::vector<Expr> inputs;
  for (const Tensor& input : schedule.state().flat.inputs) inputs.push_back(builder.parameter(input.node().type));
  return builder.finish(builder.call_multi("custom_scheduled", inputs, attributes_of(schedule)));
}

TEST_F(Operators, BuildsALibraryThatTheLoaderRuns) {
  const Value rows = size("rows");
  const Tensor a = placeholder("A", {rows, 3}), b = placeholder("B", {3, 10});
  const Value i = axis("i", rows), j = axis("j", 10), k = axis("k", 3);
  const Tensor c = compute("C", {i, j}, sum(a(i, k) * b(k, j), {k}));
  Schedule s({c});
  const auto [outer, inner] = s[c].split("j", 4);
  s[c].reorder({"i", outer, "k", inner}).vectorize(inner).parallel("i");
  build(s, {a, b}, folder_ / "matmul.so");
  EXPECT_TRUE(std::filesystem::exists(folder_ / "matmul.h"));

  std::vector<float> left(2 * 3), right(3 * 10), expected(2 * 10);
  std::iota(left.begin(), left.end(), 1.0F);
  std::iota(right.begin(), right.end(), -7.0F);
  for (int at = 0; at < 2 * 10; ++at) {
    for (int step = 0; step < 3; ++step) expected[at] += left[at / 10 * 3 + step] * right[step * 10 + at % 10];
  }
  std::vector<int64_t> left_shape = {2, 3}, right_shape = {3, 10};
  Context context{Model(folder_ / "matmul.so")};
  const std::vector inputs = {float_tensor(left, left_shape), float_tensor(right, right_shape)};
  const auto* product = static_cast<const float*>(context.run(inputs).at(0).data);
  EXPECT_EQ(std::vector(product, product + expected.size()), expected);
}

TEST(Dsl, IntegersDivideDownwards) {
  EXPECT_EQ((Value(-7) / 2).known(), -4);
  EXPECT_EQ((Value(-7) % 2).known(), 1);
  EXPECT_EQ((Value(7) / 2.0).dtype(), "float32");
  EXPECT_EQ((size("n") / 2).known(), std::nullopt);
}

TEST(Dsl, AComputeSurvivesTheTextOfTheIr) {
  const Value n = size("n");
  const Tensor x = placeholder("x", {n}, "float64");
  const Value i = axis("i", n), k = axis("k", 3);
  const Value padded = where(i + k < n, x(i + k), -std::numeric_limits<double>::infinity());
  const std::string text = print(function_of(compute("y", {i}, max_over(padded, {k}) * 0.1)), true);
  EXPECT_THAT(text, HasSubstr("f64 real 0.1"));
  EXPECT_EQ(print(parse_function(text), true), text);
}

TEST(Dsl, MalformedProgramsAreErrors) {
  for (const char* text : {"[x] y[i: 2] = (f32 read 0(0)); -> [0]", "[x] y[i: 2] = (i32 axis 1); -> [0]",
                           "[x] y[i: 2] = (i32 axis 0, f32 read 1(0)); -> [0]", "[x] y[] = (f32 real 1); -> [1]",
                           "[x] y[] = (); -> [0]", "[x] y[] = sum[k: 2] (f32 real 1); -> [0]",
                           "[x] y[] = (f32 real 1, f32 call conv(0, 0)); -> [0]", "[x] y[] = (f32 real 1)"}) {
    EXPECT_THROW(custom::check_types(custom::parse_program(text), {{DType::kF32, {2}}}), Error) << text;
  }
}

TEST(Dsl, OpenSizesBecomeGuardsOnlyWhereNothingIsProved) {
  const Value n = size("n"), m = size("m");
  const Tensor x = placeholder("x", {n}), y = placeholder("y", {m});
  const Value i = axis("i", n);
  EXPECT_EQ(function_of(compute("reversed", {i}, x(n - 1 - i))).bindings.size(), 1);
  EXPECT_THAT(print(function_of(compute("both", {i}, x(i) + y(i))), false), HasSubstr("guard"));
}

TEST(Dsl, ConditionsOnSharedTermsDoNotTakeExponentialTime) {
  const Tensor x = placeholder("x", {100});
  const Value i = axis("i", 100);
  Value chain = x(i);
  for (int step = 0; step < 60; ++step) chain = where(i % (step + 2) < 1, chain * 2, chain + 1);
  EXPECT_EQ(function_of(compute("y", {i}, chain)).bindings.size(), 1);
}

TEST_F(Plugins, AProgramGivesItsOwnConverters) {
  const auto converters = std::make_shared<Converters>();
  converters->add("Relu", [](Node& node) -> Tensor { throw Error("no " + node.op_type() + " today"); });
  EXPECT_THAT([&] { compile_file(KILN_DIGITS_MODEL, folder_ / "digits.so", {.converters = converters}); },
              ThrowsMessage<Error>(testing::AllOf(HasSubstr("no Relu today"), HasSubstr("--> node"))));
  EXPECT_THROW(converters->add("ai.onnx::Relu", [](Node& node) { return node.standard(); }), Error);
}

TEST_F(Plugins, OneOfAnotherReleaseIsRefusedBeforeItRuns) {
  EXPECT_THAT([&] { compile_file(KILN_DIGITS_MODEL, folder_ / "digits.so", {.plugins = {KILN_OLD_PLUGIN}}); },
              ThrowsMessage<Error>(HasSubstr("was built for tensorkiln 0.0.1, and this is " KILN_PLUGIN_VERSION)));
}

}  // namespace
}  // namespace kiln::dsl
