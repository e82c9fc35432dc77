// The shared lowerings, as a frontend other than ONNX's would call them.
#include <gmock/gmock.h>

#include "fold/evaluate.h"
#include "ir/compose/conv.h"
#include "ir/compose/einsum.h"
#include "ir/compose/normalization.h"
#include "ir/compose/recurrent.h"

namespace kiln::compose {
namespace {

using testing::ElementsAre;

Expr floats(const Ints& shape, const std::vector<float>& values) { return Expr::constant(DType::kF32, shape, values); }

TEST(Compose, EinsumTakesATrace) {
  Builder b(evaluate_constants);
  EXPECT_THAT(einsum(b, "ii", {floats({2, 2}, {1, 2, 3, 4})}).to_doubles(), ElementsAre(5));
}

TEST(Compose, ATransposedConvolutionSpreadsEachPixel) {
  Builder b(evaluate_constants);
  const Window window = Window{{2}, {2}, {1}, {0}, {0}}.for_image();
  const Expr y = convolve_image_transposed(b, floats({1, 1, 2, 1}, {1, 10}), floats({1, 1, 1, 2}, {2, 3}),
                                           floats({1}, {0.5}), window, 1);
  EXPECT_THAT(y.to_doubles(), ElementsAre(2.5, 3.5, 20.5, 30.5));
}

TEST(Compose, RowsAreNormalisedApart) {
  Builder b(evaluate_constants);
  EXPECT_THAT(normalize_rows(b, floats({4}, {1, 3, 20, 4}), {2, 2}, 0)->to_doubles(), ElementsAre(-1, 1, 1, -1));
}

TEST(Compose, ARecurrentLayerKeepsItsStepsOpen) {
  Builder b;
  const Dim steps = b.fresh_symbol("steps", 1);
  const auto input = [&](Shape shape) { return b.parameter({DType::kF32, std::move(shape)}); };
  const std::vector<Expr> results =
      recurrent(b, {.kind = Recurrent::Kind::kGru,
                    .direction = Recurrent::Direction::kBoth,
                    .activations = std::vector<Activation>(4, [](const Elementwise& x) { return x.apply("tanh"); }),
                    .hidden = 4,
                    .x = input({steps, 5, 3}),
                    .w = input({2, 12, 3}),
                    .r = input({2, 12, 4}),
                    .states = {input({2, 5, 4})}});
  ASSERT_EQ(results.size(), 2);
  EXPECT_EQ(results[0].shape(), (Shape{steps, 2, 5, 4}));
  EXPECT_EQ(results[1].shape(), (Shape{2, 5, 4}));
}

}  // namespace
}  // namespace kiln::compose
