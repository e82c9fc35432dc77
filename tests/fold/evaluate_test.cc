#include "fold/evaluate.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "fold/interpreter.h"
#include "fold/jit.h"
#include "ir/elements.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/text.h"
#include "topi/compute.h"

namespace kiln {
namespace {

using testing::ElementsAre;

/// Interprets and compiles one call of the given operands, and expects the same elements.
void expect_engines_agree(const std::string& operands, const std::string& call_text) {
  SCOPED_TRACE(call_text + " on " + operands);
  const Function function = parse_function("fn() {" + operands + " %y = " + call_text + " return %y }");
  const Binding& call = function.bindings.at(0);
  Pipeline pipeline;
  std::vector<Tensor> inputs;
  for (const Expr& arg : call.args) inputs.push_back(pipeline.input(arg.type(), dense_strides(arg.shape())));
  const Tensor result = topi::compute(pipeline, call, inputs).at(0);
  pipeline.output("out", result, dense_strides(result.shape()), numbered_axes("i", result.shape()));

  const Expr interpreted = Expr::constant(result.type(), Interpreter(pipeline, call.args).run().at(0));
  const Expr compiled = Expr::constant(result.type(), compile_and_run(pipeline, call.args).at(0));
  if (result.dtype() == DType::kF32) {
    const std::span<const float> a = interpreted.elements<float>();
    const std::span<const float> b = compiled.elements<float>();
    EXPECT_THAT(std::vector(a.begin(), a.end()),
                testing::Pointwise(testing::NanSensitiveFloatEq(), std::vector(b.begin(), b.end())));
  } else {
    EXPECT_EQ(print({{}, {}, {interpreted}}, true), print({{}, {}, {compiled}}, true));
  }
}

TEST(Evaluate, TheInterpreterAgreesWithHalideOnFloats) {
  const std::string operands = R"(
    %a = const f32[2, 5] [0, -0, 0.5, -2.5, 1e-3, 70000, inf, -inf, nan, 3e9]
    %b = const f32[1, 5] [3, -1, 0, 2, nan])";
  for (const char* call : {"div(%a, %b)", "pow(%a, %b)", "max(%a, %b)", "exp(%a)", "erf(%a)", "log(%a)", "round(%a)",
                           "is_inf(%a)", "less_equal(%a, %b)", "cast(%a) {to=f16}", "cast(%a) {to=f8e4m3fn}",
                           "cast(%a) {to=i32}", "cast(%a) {to=u64}", "softmax(%a) {axis=0}"}) {
    expect_engines_agree(operands, call);
  }
}

TEST(Evaluate, TheInterpreterAgreesWithHalideOnIntegers) {
  for (const char* operands : {"%a = const i8[6] [-128, 127, -7, 7, 5, -7]  %b = const i8[6] [-1, 127, 2, -2, 0, -2]",
                               "%a = const i64[3] [-9223372036854775808, -7, 9]  %b = const i64[3] [-1, 2, 0]"}) {
    for (const char* call : {"mul(%a, %b)", "div(%a, %b)", "mod(%a, %b)", "cast(%a) {to=u16}"}) {
      expect_engines_agree(operands, call);
    }
  }
}

TEST(Evaluate, RunsAReductionOverSeveralBatches) {
  constexpr int64_t kColumns = 700;
  std::vector<float> values(2 * kColumns);
  std::iota(values.begin(), values.end(), 0);
  Builder b(evaluate_constants);
  const Expr product = op::matmul(b, Expr::constant(DType::kF32, {1, 2}, std::vector<float>{1, 2}),
                                  Expr::constant(DType::kF32, {2, kColumns}, values));
  for (int i = 0; i < kColumns; ++i) ASSERT_EQ(product.elements<float>()[i], 3 * i + 2 * kColumns);
}

TEST(Evaluate, AReshapeSharesItsBytes) {
  Builder b(evaluate_constants);
  const Expr x = Expr::constant(DType::kF32, {100'000}, std::vector<float>(100'000));
  EXPECT_EQ(op::reshape(b, x, {100, 1000}).bytes().view.data(), x.bytes().view.data());
}

TEST(Evaluate, TransposesOfAnyOrderAreRight) {
  const Ints sizes = {3, 37, 1, 66};
  std::vector<float> positions(volume(to_shape(sizes)).value());
  std::iota(positions.begin(), positions.end(), 0);
  const Expr x = Expr::constant(DType::kF32, sizes, positions);
  for (Ints perm = identity_permutation(4); std::ranges::next_permutation(perm).found;) {
    Builder b;
    const Expr y = evaluate_constants(*b.producer(op::transpose(b, x, perm))).value().at(0);
    const Ints strides = permute(to_ints(dense_strides(x.shape())), perm);
    for (int64_t i = 0; i < element_count(y); ++i) {
      int64_t source = 0;
      for (int64_t axis = 3, rest = i; axis >= 0; rest /= sizes[perm[axis--]]) {
        source += rest % sizes[perm[axis]] * strides[axis];
      }
      ASSERT_EQ(y.elements<float>()[i], source) << testing::PrintToString(perm);
    }
  }
}

TEST(Evaluate, SlicesBackwardsAndExpands) {
  Builder b(evaluate_constants);
  const Expr x = Expr::constant(DType::kF64, {1, 5}, std::vector<double>{0, 1, 2, 3, 4});
  EXPECT_THAT(op::expand(b, op::slice_axis(b, x, 1, 4, 2, -3), {2, 2}).to_doubles(), ElementsAre(4, 1, 4, 1));
  EXPECT_THAT(op::slice_axis(b, x, 1, 0, 0).to_doubles(), ElementsAre());
}

TEST(Evaluate, DeclinesASymbolicAttribute) {
  const Function function = parse_function(R"(fn(%x: f32[n]) {
    %w = const f32[3] [1, 2, 3]
    %y = slice(%w) {starts=[min(n, 2)], steps=[1], sizes=[1]}
    return %y
  })");
  EXPECT_FALSE(evaluate_constants(function.bindings[0]));
}

}  // namespace
}  // namespace kiln
