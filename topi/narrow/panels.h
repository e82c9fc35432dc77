#pragma once
// Narrow weights in the order in which a product reads them: [panel, word, column of the panel].
//
// A *word* is what one lane of a vector loads: 32 bits with several codes of one column, or a single f16 or f32. A
// column's weights are padded so that each block is a whole number of *groups*, and each group a whole number of words.
// A *position* counts along that padded column.

#include <optional>

#include "ir/ops/narrow.h"
#include "topi/cpu/tile.h"

namespace kiln::topi::narrow {

struct Layout {
  Layout(const NarrowAttrs& attrs, const Target& target);

  int bits, members;
  bool is_for_bytes;
  /// For those, the width at which a code and a rounded input are multiplied.
  int factor_bits;
  int depth, block, padded_block, blocks, group;

  [[nodiscard]] int positions() const { return blocks * padded_block; }
  [[nodiscard]] int groups() const { return positions() / group; }
  [[nodiscard]] int words_in_group() const { return group / members; }
  [[nodiscard]] int input_words_in_group() const { return group * factor_bits / 32; }
  /// How many words of the rounded input one word of codes meets.
  [[nodiscard]] int planes() const { return factor_bits / bits; }
  [[nodiscard]] bool is_padded() const { return positions() != depth; }
  [[nodiscard]] Value block_of(const Value& position) const { return blocks == 1 ? 0 : position / padded_block; }

  /// The word that holds weight `k` of a column, and how far up in it.
  ///
  /// For products of bytes, one mask must take from a word the codes that meet a word of the input. That holds an
  /// element from each quarter (or half) of a group, since whole vectors of such words can be made without shuffles.
  template <typename Index>
  [[nodiscard]] std::pair<Index, Index> place_of(const Index& k) const {
    const Index position = k / block * padded_block + k % block;
    if (!is_for_bytes) return {position / members, position % members * bits};
    const int part = input_words_in_group();
    const Index within = position % part;
    return {position / group * words_in_group() + within / planes(),
            position % group / part * factor_bits + within % planes() * bits};
  }
};

/// The tile whose width the panels have unless a trace says otherwise. It does not depend on the product's rows, so
/// that every version of a model, and a tied `narrow_gather`, share one copy.
Tile usual_tile(const Target& target, int64_t columns);

class Panels {
 public:
  /// Packs the constant weights of the call's head.
  Panels(FusedCall& call, const Columns& columns);

  struct Column {
    Value panel, offset;
  };

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const std::string& buffer() const { return buffer_; }
  [[nodiscard]] int word_bytes() const { return byte_size(words_.dtype()); }

  /// The float32 weight at a position. It is cheapest where `position % members` is a constant.
  [[nodiscard]] Value weight(const Column& column, const Value& position) const;
  /// The same for a weight's own index, in any layout.
  [[nodiscard]] Value weight_by_index(const Column& column, const Value& k) const;
  /// The sum of a word's weights times the inputs at their positions.
  [[nodiscard]] Value word_product(const Column& column, const Value& word,
                                   const std::function<Value(const Value& position)>& input) const;

  /// For products of bytes: the codes that meet a word of the input, in `factor_bits` each.
  [[nodiscard]] Value bytes(const Column& column, const Value& input_word) const;
  [[nodiscard]] Value scale(const Column& column, const Value& block) const;
  /// The zero point of what `bytes` gives.
  [[nodiscard]] Value byte_zero(const Column& column, const Value& block) const;

 private:
  void pack_words(const NarrowWeights& weights);
  void pack_scales_and_zeros(const NarrowWeights& weights);
  [[nodiscard]] Value widened(const Value& stored, Coding coding) const;
  [[nodiscard]] Value zero(const Column& column, const Value& block) const;
  /// `(code - zero) * 2^-halvings`, for the code that lies `shift` bits up in `word`.
  [[nodiscard]] Value centered(const Value& word, const Value& shift, const Value& zero, int halvings) const;

  FusedCall& call_;
  Columns columns_;
  Coding coding_;
  Layout layout_;
  std::string buffer_;
  Tensor words_, scales_;
  Coding scale_coding_ = Coding::kF32;
  /// Unless all zero points are `common_zero_`.
  std::optional<Tensor> zeros_;
  float common_zero_ = 0;
  bool has_whole_zeros_ = true;
};

}  // namespace kiln::topi::narrow
