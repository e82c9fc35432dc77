// The kernels of narrow weights against the reference compute, at sizes that fill no block, word, vector or tile.
#include "ir/ops/narrow.h"
#include "tests/topi/variant_test.h"

namespace kiln::variant_test {
namespace {

enum class Zeros : uint8_t { kOne, kPacked, kFloats };

struct Format {
  Coding coding;
  int64_t block = 32;
  Zeros zeros = Zeros::kOne;
  bool rounds_input = false;
};

Expr random_floats(Coding coding, int64_t rows, int64_t depth) {
  const Expr values = random_tensor({rows, depth}, 0.2F, 3);
  const TensorType type{DType::kU8, {rows, depth * bit_width(coding) / 8}};
  if (coding == Coding::kF32) return Expr::constant(type, values.bytes());
  Builder b;
  b.call("cast", {values}, CastAttrs{.to = coding == Coding::kF16 ? DType::kF16 : DType::kBF16});
  return Expr::constant(type, evaluate_constants(b.finish({}).bindings.at(0)).value().at(0).bytes());
}

NarrowWeights random_weights(int64_t rows, int64_t depth, const Format& format) {
  const NarrowAttrs attrs{
      .coding = format.coding, .depth = depth, .block = format.block, .rounds_input = format.rounds_input};
  if (is_float(format.coding)) return {{random_floats(format.coding, rows, depth)}, attrs};
  const int bits = bit_width(format.coding);
  const auto packed = [&](int64_t count, unsigned seed) {
    return random_integers(DType::kU8, {rows, (count * bits + 7) / 8}, 0, 255, seed);
  };
  const Expr zeros = format.zeros == Zeros::kPacked   ? packed(attrs.blocks(), 4)
                     : format.zeros == Zeros::kFloats ? random_tensor({rows, attrs.blocks()}, 3, 4)
                                                      : Expr::scalar(DType::kF32, 1 << (bits - 1));
  return {{packed(depth, 3), random_tensor({rows, attrs.blocks()}, std::ldexp(0.3F, -bits), 5), zeros}, attrs};
}

Case product(const Ints& input, int64_t columns, const Format& format) {
  return {"narrow_dense", {input}, [=](Builder& b, const std::vector<Expr>& args) {
            return op::narrow_matmul(b, args[0], random_weights(columns, input.back(), format));
          }};
}

class NarrowVariants : public VariantTest {};

TEST_P(NarrowVariants, FloatInputs) {
  check({product({-1, 70}, 53, {Coding::kU4}), product({-2, -7, 64}, 19, {Coding::kU2, 16, Zeros::kPacked}),
         product({-3, 45}, 3, {Coding::kU8, 7, Zeros::kFloats}), product({-13, 37}, 70, {Coding::kBF16}),
         product({-2, 24}, 35, {Coding::kF16})});
}

TEST_P(NarrowVariants, RoundedInputs) {
  check({product({-1, 150}, 53, {Coding::kU4, 64, Zeros::kPacked, true}),
         product({-11, 48}, 21, {Coding::kU2, 16, Zeros::kOne, true}),
         product({-19, 64}, 5, {Coding::kU8, 32, Zeros::kFloats, true})});
}

INSTANTIATE_TEST_SUITE_P(EachRegisterFile, NarrowVariants,
                         testing::Values(Setting{&kX86V2, false}, Setting{&kX86V3, true}, Setting{&kX86V4, false}),
                         name_of);

}  // namespace
}  // namespace kiln::variant_test
