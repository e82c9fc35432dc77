#include "topi/int8/product.h"

#include <algorithm>
#include <bit>

#include "topi/cpu/window.h"

namespace kiln::topi::int8 {
namespace {

bool multiplies_bytes(const Target& target) {
  // A test may schedule for another CPU's registers (Target::registers_of). Assume that CPU's dot products too.
  if (&target.registers() != target.isa) return target.vector_registers() == 32;
  return target.has(runtime::kDotProd) || target.has(target.isa == &kX86V4 ? runtime::kAvx512Vnni : runtime::kAvxVnni);
}

}  // namespace

Arithmetic arithmetic_for(const Target& target, DType weights) {
  const bool is_arm = target.registers().is_arm();
  // Without VNNI, x86 has vpmaddubsw for bytes, but it saturates where two weights add up to more than 128.
  Arithmetic arithmetic{is_arm ? 1 : 2, DType::kI16, DType::kI16, DType::kI32, possible_tiles(target)};
  if (weights == DType::kI8 && multiplies_bytes(target)) {
    arithmetic.members = 4;
    arithmetic.input = is_arm ? DType::kI8 : DType::kU8;
    arithmetic.weight = DType::kI8;
  }
  std::erase_if(arithmetic.tiles, [&](const Tile& tile) {
    // vpmaddwd needs a register for its products, beside the one for the input.
    const bool spills =
        arithmetic.members == 2 && tile.rows > 1 && (tile.rows + 1) * tile.vectors + 2 > target.vector_registers();
    return spills || !std::has_single_bit(static_cast<uint64_t>(tile.vectors));
  });
  return arithmetic;
}

Arithmetic arithmetic_for(const Target& target, DType weights, const Dim& rows, int64_t depth) {
  constexpr int64_t kMatrixDepth = 8;
  Arithmetic arithmetic = arithmetic_for(target, weights);
  if (target.has(runtime::kI8mm) && weights == DType::kI8 && depth >= kMatrixDepth && rows.value_or(2) >= 2) {
    // Code generation gives each pair of rows to smmla: see codegen/dot/stand_ins.h.
    arithmetic.members = kMatrixDepth;
    std::erase_if(arithmetic.tiles, [](const Tile& tile) { return tile.rows % 2 == 1; });
  }
  return arithmetic;
}

Value IntegerProduct::converted(const Value& element) const {
  if (widens()) return Halide::cast<int16_t>(element) - Halide::cast<int16_t>(zero_point());
  const Halide::Type type = halide_type(arithmetic().input);
  if (element.type() == type) return element;
  // Flipping the top bit turns uint8 into int8 or back. Values move by 128, and so does the zero point.
  return Halide::cast(type, Halide::cast<uint8_t>(element) ^ Value(uint8_t{0x80}));
}

Value IntegerProduct::padding() const { return widens() ? Value(int16_t{0}) : converted(zero_point()); }

Value IntegerProduct::padded(const Value& converted, const Value& inside) const {
  return widens() ? masked(converted, inside) : masked(converted ^ padding(), inside) ^ padding();
}

void IntegerProduct::pack(const WeightLayout& layout) {
  const Ints shape = packed_shape(layout);
  const int64_t panels = shape[0], width = shape[2];
  set_weights(pack_panels(call(), layout, shape, arithmetic().members));

  if (Halide::Internal::is_const_zero(Halide::Internal::simplify(padding()))) return;
  const auto add_up = [=, source = call().head().args[1], copies = static_cast<int32_t>(copies_)](std::byte* packed) {
    std::vector<float> weights(layout.offsets.size() * width);
    for (int64_t panel = 0; panel < panels; ++panel) {
      layout.fill(source, panel, weights.data());
      const std::span totals(reinterpret_cast<int32_t*>(packed) + panel * width, width);
      std::ranges::fill(totals, 0);
      for (const float* step = weights.data(); step != weights.data() + weights.size(); step += width) {
        for (int64_t position = 0; position < width; ++position)
          totals[position] += static_cast<int32_t>(step[position]);
      }
      for (int32_t& total : totals) total /= copies;
    }
  };
  totals_ = call().packed_bytes(1, "totals of " + layout.order(), {DType::kI32, {panels, width}}, add_up);
}

Value IntegerProduct::result(const Value& sum, const Value& panel, const Value& position) const {
  return totals_ ? sum - Halide::cast<int32_t>(padding()) * (*totals_)({panel, position}) : sum;
}

}  // namespace kiln::topi::int8
