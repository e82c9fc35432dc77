// Holds the vector functions to the errors that topi/math.h states.
#include "topi/math.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace kiln {
namespace {

using Function32 = Value (*)(const Value&);
constexpr float kInfinity = std::numeric_limits<float>::infinity();

std::vector<float> apply(Function32 function, std::vector<float> inputs) {
  const Halide::Buffer<float> input(inputs.data(), static_cast<int>(inputs.size()));
  const Halide::Var i;
  Halide::Func result;
  result(i) = function(input(i));
  const Halide::Buffer<float> output =
      result.realize({input.width()}, Halide::get_host_target().with_feature(Halide::Target::StrictFloat));
  return {output.begin(), output.end()};
}

double worst_error(Function32 function, double (*exact)(double), float low, float high) {
  constexpr int kSamples = 200'001;
  std::vector<float> inputs;
  inputs.reserve(kSamples);
  for (int i = 0; i < kSamples; ++i) inputs.push_back(low + (high - low) * (static_cast<float>(i) + 0.3F) / kSamples);
  const std::vector<float> outputs = apply(function, inputs);
  double worst = 0;
  for (int i = 0; i < kSamples; ++i) worst = std::max(worst, std::abs(outputs[i] / exact(inputs[i]) - 1));
  return worst;
}

double exact_sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

TEST(VectorMath, StaysWithinTheStatedErrors) {
  EXPECT_LT(worst_error(topi::exp, std::exp, -86, 88.7F), 3e-7);
  EXPECT_LT(worst_error(topi::erf, std::erf, -6, 6), 5e-7);
  EXPECT_LT(worst_error(topi::tanh, std::tanh, -12, 12), 5e-7);
  EXPECT_LT(worst_error(topi::sigmoid, exact_sigmoid, -5, 30), 6e-7);
  EXPECT_LT(worst_error(topi::sigmoid, exact_sigmoid, -86, -5), 5e-6);
}

TEST(VectorMath, IsExactAtZeroAndTheLimits) {
  const std::vector<float> inputs{-kInfinity, -1e4F, 0, 1e4F, kInfinity};
  EXPECT_EQ(apply(topi::exp, inputs), (std::vector<float>{0, 0, 1, kInfinity, kInfinity}));
  EXPECT_EQ(apply(topi::erf, inputs), (std::vector<float>{-1, -1, 0, 1, 1}));
  EXPECT_EQ(apply(topi::tanh, inputs), (std::vector<float>{-1, -1, 0, 1, 1}));
  EXPECT_EQ(apply(topi::sigmoid, inputs), (std::vector<float>{0, 0, 0.5F, 1, 1}));
}

TEST(VectorMath, KeepsNaN) {
  for (const Function32 function : {topi::exp, topi::erf, topi::tanh, topi::sigmoid}) {
    EXPECT_TRUE(std::isnan(apply(function, {NAN})[0]));
  }
}

}  // namespace
}  // namespace kiln
