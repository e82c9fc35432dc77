#include "topi/narrow/panels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "topi/narrow/compute.h"

namespace kiln::topi::narrow {
namespace {

Value as_u32(const Value& x) { return Halide::cast<uint32_t>(x); }

/// Lays out a matrix with a row for each column of the product as [panel, entry of the row, column of the panel].
template <typename Stored, typename Read>
void deal(const Columns& columns, int64_t entries, std::byte* bytes, const Read& read) {
  auto* packed = reinterpret_cast<Stored*>(bytes);
  const int64_t width = columns.tile.width();
  Ints rows(width);
  for (int64_t panel = 0; panel < columns.panels(); ++panel) {
    for (int64_t i = 0; i < width; ++i) rows[i] = columns.packed_column(panel, i);
    for (int64_t entry = 0; entry < entries; ++entry) {
      for (const int64_t row : rows) *packed++ = static_cast<Stored>(read(row, entry));
    }
  }
}

template <typename Stored>
void deal_floats(const Expr& codes, const Columns& columns, int64_t depth, std::byte* packed) {
  const std::byte* source = codes.bytes().view.data();
  const int64_t row_bytes = codes.dim(1).value();
  deal<Stored>(columns, depth, packed, [&](int64_t row, int64_t k) {
    Stored value;
    std::memcpy(&value, source + row * row_bytes + k * sizeof value, sizeof value);
    return value;
  });
}

void deal_codes(const Expr& codes, const Columns& columns, const Layout& layout, std::byte* packed) {
  struct Member {
    int k, shift;
  };
  std::vector<std::vector<Member>> words(layout.positions() / layout.members);
  for (int k = 0; k < layout.depth; ++k) {
    const auto [word, shift] = layout.place_of(k);
    words[word].push_back({k, shift});
  }
  const uint8_t* source = codes.elements<uint8_t>().data();
  const int64_t row_bytes = codes.dim(1).value();
  deal<uint32_t>(columns, std::ssize(words), packed, [&](int64_t row, int64_t word) {
    uint32_t bits = 0;
    for (const Member& member : words[word])
      bits |= code_at(source + row * row_bytes, member.k, layout.bits) << member.shift;
    return bits;
  });
}

/// Operand `index` as `write` deals it, with `entries` for each column.
Tensor dealt(FusedCall& call, int index, const Columns& columns, const std::string& matrix, DType dtype,
             int64_t entries, std::function<void(std::byte*)> write) {
  PanelLayout layout{.matrix = fmt::format("{} columns of {}", columns.count, matrix),
                     .weight_of_step = Ints(entries),
                     .dtype = dtype,
                     .stored = {columns.panels(), entries, columns.tile.vectors, columns.tile.lanes},
                     .group_columns = columns.count};
  std::iota(layout.weight_of_step.begin(), layout.weight_of_step.end(), 0);
  return call.packed_panels(index, layout, {dtype, {columns.panels(), entries, columns.tile.width()}},
                            std::move(write));
}

}  // namespace

Layout::Layout(const NarrowAttrs& attrs, const Target& target)
    : bits(bit_width(attrs.coding)),
      members(attrs.coding == Coding::kF16 ? 1 : 32 / bits),
      is_for_bytes(attrs.rounds_input),
      factor_bits(target.isa == &kWasm32 ? 16 : 8),  // WebAssembly's only dot product is of int16.
      depth(static_cast<int>(attrs.depth)),
      block(is_float(attrs.coding) ? depth : static_cast<int>(std::min(attrs.block, attrs.depth))) {
  constexpr int kLeastByteGroup = 16, kLargestGroup = 32, kLargestFloatGroup = 8;
  const int unit = is_for_bytes ? kLeastByteGroup : members;
  padded_block = static_cast<int>(ceil_divide(block, unit)) * unit;
  blocks = static_cast<int>(ceil_divide(depth, block));
  group = std::gcd(padded_block, is_float(attrs.coding) ? kLargestFloatGroup : kLargestGroup);
}

Tile usual_tile(const Target& target, int64_t columns) {
  // A wider tile has too few rows to repay unpacking, and a narrower one too few sums to keep one row's pipes full.
  std::vector<Tile> tiles = possible_tiles(target);
  const int64_t least = columns > target.float_lanes() ? 2 : 1;
  std::erase_if(tiles, [&](const Tile& tile) { return tile.vectors < least || tile.vectors > 4; });
  return choose_tile(tiles, Dim::symbol("rows"), columns);
}

Panels::Panels(FusedCall& call, const Columns& columns)
    : call_(call),
      columns_(columns),
      coding_(call.head().attrs.as<NarrowAttrs>().coding),
      layout_(call.head().attrs.as<NarrowAttrs>(), call.target()) {
  const NarrowWeights weights = NarrowWeights::of(call.head());
  if (!is_float(coding_)) pack_scales_and_zeros(weights);
  pack_words(weights);
}

void Panels::pack_words(const NarrowWeights& weights) {
  const DType dtype = coding_ == Coding::kF32 ? DType::kF32 : coding_ == Coding::kF16 ? DType::kU16 : DType::kU32;
  const std::string format = fmt::format("{} of {} in blocks of {} for {}", layout_.depth, to_string(coding_),
                                         layout_.block, layout_.is_for_bytes);
  words_ =
      dealt(call_, 1, columns_, format, dtype, layout_.positions() / layout_.members,
            [codes = weights.codes(), columns = columns_, layout = layout_](std::byte* packed) {
              if (layout.members > 1) return deal_codes(codes, columns, layout, packed);
              (layout.bits == 32 ? deal_floats<float> : deal_floats<uint16_t>)(codes, columns, layout.depth, packed);
            });
  buffer_ = call_.pipeline().inputs().back().name;
}

void Panels::pack_scales_and_zeros(const NarrowWeights& weights) {
  const int64_t blocks = layout_.blocks;
  const std::string format = fmt::format("{} blocks of {} bits", blocks, layout_.bits);
  scale_coding_ = narrowest_coding(weights.scales().elements<float>());
  scales_ = dealt(
      call_, 2, columns_, "scales for " + format, scale_coding_ == Coding::kF32 ? DType::kF32 : DType::kU16, blocks,
      [scales = weights.scales(), columns = columns_, blocks, coding = scale_coding_](std::byte* packed) {
        const auto scale = [&, all = scales.elements<float>()](int64_t n, int64_t b) { return all[n * blocks + b]; };
        if (coding == Coding::kF32) return deal<float>(columns, blocks, packed, scale);
        deal<uint16_t>(columns, blocks, packed,
                       [&](int64_t n, int64_t b) { return encode_exactly(scale(n, b), coding); });
      });

  const std::vector<float> zeros = weights.zero_of_each_block();
  has_whole_zeros_ = std::ranges::all_of(zeros, [&](float zero) {
    return zero >= 0 && zero < std::ldexp(1.0F, layout_.bits) && zero == std::floor(zero);
  });
  common_zero_ = zeros.front();
  if (std::ranges::count(zeros, common_zero_) == std::ssize(zeros) || weights.zeros().rank() == 0) return;
  zeros_ = dealt(call_, 3, columns_, "zeros for " + format, has_whole_zeros_ ? DType::kU8 : DType::kF32, blocks,
                 [weights, columns = columns_, blocks, are_whole = has_whole_zeros_](std::byte* packed) {
                   const std::vector<float> all = weights.zero_of_each_block();
                   const auto zero = [&](int64_t n, int64_t b) { return all[n * blocks + b]; };
                   if (are_whole) return deal<uint8_t>(columns, blocks, packed, zero);
                   deal<float>(columns, blocks, packed, zero);
                 });
}

Value Panels::widened(const Value& stored, Coding coding) const {
  if (coding == Coding::kF32) return stored;
  if (coding == Coding::kBF16) return Halide::reinterpret<float>(as_u32(stored) << 16);
  if (call_.target().has(runtime::kX86V3)) return Halide::cast<float>(Halide::reinterpret(Halide::Float(16), stored));
  // With the fields moved to a float32's places, only the exponent's bias is off. That holds for any finite number.
  const Value moved = as_u32(Halide::reinterpret<int32_t>(as_u32(stored) << 16) >> 3) & Value(uint32_t{0x8FFFE000});
  return Halide::reinterpret<float>(moved) * 0x1p112F;
}

Value Panels::scale(const Column& column, const Value& block) const {
  return widened(scales_({column.panel, block, column.offset}), scale_coding_);
}

Value Panels::zero(const Column& column, const Value& block) const {
  if (!zeros_) return common_zero_;
  const Value stored = (*zeros_)({column.panel, block, column.offset});
  return has_whole_zeros_ ? Halide::cast<float>(Halide::cast<int32_t>(stored)) : stored;
}

// A code is masked where it lies, and given the exponent that makes its lowest bit count 2^-halvings. Subtracting that
// power of two together with the zero point is exact. So a weight takes two instructions, and a word one shift.
Value Panels::centered(const Value& word, const Value& shift, const Value& zero, int halvings) const {
  const float unit = std::ldexp(1.0F, -halvings);
  if (!is_integer(coding_)) return looked_up(word >> as_u32(shift), coding_, unit);
  constexpr int kMantissa = 23, kBias = 127, kHalf = 16;
  const Value half = word >> as_u32(shift / kHalf * kHalf);
  const Value mask = as_u32((1 << layout_.bits) - 1) << as_u32(shift % kHalf);
  const Value exponent = as_u32(kBias + kMantissa - halvings - shift % kHalf) << kMantissa;
  const Value raised = Halide::reinterpret<float>((half & mask) | exponent);
  const Value power = Halide::reinterpret<float>(exponent);
  return has_whole_zeros_ ? raised - (power + zero * unit) : (raised - power) - zero * unit;
}

Value Panels::weight(const Column& column, const Value& position) const {
  const Value word = words_({column.panel, position / layout_.members, column.offset});
  if (coding_ == Coding::kBF16) {
    const Value moved = word << as_u32((1 - position % 2) * 16);
    return Halide::reinterpret<float>(moved & Value(uint32_t{0xFFFF0000}));
  }
  if (is_float(coding_)) return widened(word, coding_);
  const Value block = layout_.block_of(position);
  return centered(word, position % layout_.members * layout_.bits, zero(column, block), 0) * scale(column, block);
}

Value Panels::weight_by_index(const Column& column, const Value& k) const {
  if (is_float(coding_)) return weight(column, k);
  const auto [word, shift] = layout_.place_of(k);
  const Value block = k / layout_.block;
  return centered(words_({column.panel, word, column.offset}), shift, zero(column, block), 0) * scale(column, block);
}

Value Panels::word_product(const Column& column, const Value& word,
                           const std::function<Value(const Value&)>& input) const {
  const Value first = word * layout_.members;
  if (is_float(coding_)) {
    const auto term = [&](const Value& position) { return input(position) * weight(column, position); };
    return layout_.members == 1 ? term(first) : term(first) + term(first + 1);
  }
  // The scale is applied to the sum. Until then the codes are made so small that it cannot overflow.
  const int halvings = layout_.bits + std::countr_zero(static_cast<unsigned>(layout_.members));
  const Value block = layout_.block_of(first);
  const Value codes = words_({column.panel, word, column.offset});
  const Value own_zero = zero(column, block);
  Value sum;
  for (int member = 0; member < layout_.members; ++member) {
    const Value term = input(first + member) * centered(codes, member * layout_.bits, own_zero, halvings);
    sum = sum.defined() ? sum + term : term;
  }
  return sum * (scale(column, block) * std::ldexp(1.0F, halvings));
}

Value Panels::bytes(const Column& column, const Value& input_word) const {
  const int planes = layout_.planes();
  const Value word = words_({column.panel, input_word / planes, column.offset});
  // ARM multiplies signed bytes only.
  if (planes == 1) return call_.target().is_arm() ? word ^ Value(uint32_t{0x80808080}) : word;
  const uint32_t ones = ~0U / ((1U << layout_.factor_bits) - 1);
  return word >> as_u32(input_word % planes * layout_.bits) & Value(ones * ((1U << layout_.bits) - 1));
}

Value Panels::byte_zero(const Column& column, const Value& block) const {
  return layout_.bits == 8 && call_.target().is_arm() ? zero(column, block) - 128.0F : zero(column, block);
}

}  // namespace kiln::topi::narrow
