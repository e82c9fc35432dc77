// Products with narrow weights. There is a path for a few rows and one for many, and where the number of rows is open,
// the kernel has both:
//
//                  a few rows, which wait for memory         many rows
//   float32 input  each weight is widened in a register      a panel is widened once for a block of rows
//   rounded input  the codes meet bytes as they are loaded   the same, for a tile of rows
//   as int16       the same                                  a panel is widened once for a block of rows
#include <algorithm>

#include "schedule/word_dots.h"
#include "topi/cpu/threads.h"
#include "topi/narrow/compute.h"
#include "topi/narrow/rounded_input.h"

namespace kiln::topi::narrow {
namespace {

using Column = Panels::Column;

class Dense {
 public:
  Dense(FusedCall& call, const Tile& tile)
      : call_(call),
        pipeline_(call.pipeline()),
        schedule_(call.schedule()),
        x_(call.operand(0)),
        row_shape_(x_.shape().begin(), x_.shape().end() - 1),
        rows_(volume(row_shape_)),
        columns_{call.head().result().dim(-1).value(), tile},
        panels_(call, columns_),
        layout_(panels_.layout()) {}

  void build() {
    if (layout_.is_padded()) pad_input();
    if (layout_.is_for_bytes) rounded_.emplace(call_, layout_, rows_, std::bind_front(&Dense::input, this));
    const Dim are_few = less_equal(rows_, kFewRows);
    if (!are_few.is(1)) add_many_rows(select(are_few, 0, ceil_div(rows_, columns_.tile.rows)));
    if (!are_few.is(0)) add_few_rows(select(are_few, columns_.panels(), 0));
  }

 private:
  [[nodiscard]] int last_row_axis() const { return static_cast<int>(row_shape_.size()) - 1; }
  [[nodiscard]] Stage newest_stage() { return schedule_.stage(pipeline_.stages().back().name); }
  [[nodiscard]] Column column_of(const Value& panel, const Value& vector, const Value& lane) const {
    return {panel, vector * static_cast<int>(columns_.tile.lanes) + lane};
  }
  [[nodiscard]] Indices position(const Value& row, const Value& last, bool merges) const {
    Indices at = merged_position(pipeline_, row_shape_, row, merges);
    at.push_back(last);
    return at;
  }

  [[nodiscard]] Value input(const Value& row, const Value& at) const {
    if (padded_) return (*padded_)({row, at / layout_.padded_block, at % layout_.padded_block});
    return x_(position(row, at, evenly_spaced(x_.shape(), call_.operand_strides(0), 0, last_row_axis())));
  }

  void pad_input() {
    const Axes axes{{"row", rows_}, {"block", layout_.blocks}, {"k", layout_.padded_block}};
    padded_ = pipeline_.map("padded", DType::kF32, axes, [&](const Indices& at) {
      const Value k = at[1] * layout_.block + at[2];
      const Value element = input(at[0], Halide::min(k, layout_.depth - 1));
      return Halide::select(at[2] < layout_.block && k < layout_.depth, element, 0.0F);
    });
  }

  /// A register tile's sums. Its axes are "panel", "tile", and the tile's own.
  struct Sums {
    Tensor values;
    Stage stage;
  };

  static void keep_in_registers(Stage& stage, Names loops) {
    loops.insert(loops.end(), {"row", "vector", "lane"});
    stage.initial().unroll({"row", "vector"}).vectorize("lane");
    stage.reorder(loops).unroll({"row", "vector"}).vectorize("lane");
  }

  [[nodiscard]] WordDot dot_kind() const {
    if (layout_.factor_bits == 16) return WordDot::kS16S16;
    if (layout_.bits <= 4) return WordDot::kU4S8;
    return call_.target().is_arm() ? WordDot::kS8S8 : WordDot::kU8S8;
  }

  /// At 16 bits, unpacking in the tile would take a third of its instructions, and more registers than there are.
  [[nodiscard]] bool widens_codes(const Tile& tile) const { return layout_.factor_bits == 16 && tile.rows > 1; }

  Sums sum_bytes(const Axes& outer, const Tile& tile) {
    const auto row = [&](const Value& index, const Value& within) {
      return row_of(pipeline_, index, within, tile.rows, rows_);
    };
    const WordDot kind = dot_kind();
    const int words = layout_.input_words_in_group();
    const auto codes = [&](const Value& panel, const Value& word, const Value& vector, const Value& lane) {
      return panels_.bytes(column_of(panel, vector, lane), word);
    };
    std::optional<Tensor> widened;
    if (widens_codes(tile)) {
      const Axes axes{outer[0], {"k", layout_.groups() * words}, {"vector", tile.vectors}, {"lane", tile.lanes}};
      widened = pipeline_.map("widened", DType::kU32, axes,
                              [&](const Indices& at) { return codes(at[0], at[1], at[2], at[3]); });
    }
    const Axis groups{"group", layout_.groups()};
    const Tensor dots = pipeline_.reduce(
        "dots", DType::kI32, with_tile_axes({outer[0], outer[1], groups}, tile), {{"word", words}}, 0,
        [&](const Value& so_far, const Indices& at, const Indices& word) {
          const Value index = at[2] * words + word[0];
          return add_word_dot(so_far,
                              widened ? (*widened)({at[0], index, at[4], at[5]}) : codes(at[0], index, at[4], at[5]),
                              rounded_->words({row(at[1], at[3]), at[2], word[0]}), kind);
        });
    Stage dots_stage = newest_stage();
    const Tensor sum = pipeline_.reduce(
        "sum", DType::kF32, with_tile_axes(outer, tile), {groups}, 0,
        [&](const Value& so_far, const Indices& at, const Indices& group) {
          const Column column = column_of(at[0], at[3], at[4]);
          const Value block = layout_.block_of(group[0] * layout_.group);
          const auto summary = [&](int part) { return rounded_->summaries({row(at[1], at[2]), group[0], part}); };
          const Value whole = word_dots_total(dots({at[0], at[1], group[0], at[2], at[3], at[4]}), kind);
          const Value centered = Halide::cast<float>(whole) - panels_.byte_zero(column, block) * summary(1);
          return so_far + centered * (panels_.scale(column, block) * summary(0));
        });
    Stage sum_stage = newest_stage();
    keep_in_registers(sum_stage, {"group"});
    keep_in_registers(dots_stage.compute_tile_at(sum_stage, "group", 3), {"word"});
    if (widened) return {sum, sum_stage};
    // Where registers are few, LLVM would order a longer body so that it spills.
    const int least = std::max(layout_.planes(), tile.indexes_lanes ? 4 : 2);
    const bool has_room = tile.rows == 1 || &call_.target().registers() == &kX86V4;
    const int unrolled = !tile.unrolls ? layout_.planes() : has_room ? words : least;
    dots_stage.split("word", "steps", "step", unrolled, Tail::kNone).unroll({"step"});
    return {sum, sum_stage};
  }

  Sums sum_words(const Axes& outer, const Tile& tile) {
    const int words = layout_.words_in_group();
    const Tensor sum = pipeline_.reduce(
        "sum", DType::kF32, with_tile_axes(outer, tile), {{"group", layout_.groups()}, {"word", words}}, 0,
        [&](const Value& so_far, const Indices& at, const Indices& step) {
          return so_far + panels_.word_product(column_of(at[0], at[3], at[4]), step[0] * words + step[1],
                                               [&](const Value& k) { return input(at[1], k); });
        });
    Stage stage = newest_stage();
    keep_in_registers(stage, {"group", "word"});
    if (layout_.members <= 2) stage.unroll({"word"});
    return {sum, stage};
  }

  Sums sum_widened(const Axes& outer, const Tile& tile) {
    const Axis positions{"k", layout_.positions()};
    const Tensor widened =
        pipeline_.map("widened", DType::kF32, {outer[0], positions, {"vector", tile.vectors}, {"lane", tile.lanes}},
                      [&](const Indices& at) { return panels_.weight(column_of(at[0], at[2], at[3]), at[1]); });
    const Tensor sum = pipeline_.reduce("sum", DType::kF32, with_tile_axes(outer, tile), {positions}, 0,
                                        [&](const Value& so_far, const Indices& at, const Indices& k) {
                                          const Value row = row_of(pipeline_, at[1], at[2], tile.rows, rows_);
                                          return so_far + input(row, k[0]) * widened({at[0], k[0], at[3], at[4]});
                                        });
    return {sum, newest_stage()};
  }

  /// Defines an output stage whose loops are "block", "panel", "tile", and the tile's own.
  Stage write(const Tensor& sums, const Tile& tile, const Dim& tiles, const Dim& block, const Dim& panels) {
    const Dim blocks = tiles == block ? 1 : ceil_div(tiles, block);
    Axes domain = with_tile_axes({{"block", blocks}, {"panel", panels}, {"tile", block}}, tile);
    domain.back().extent = columns_.stored_lanes();
    const bool merges = call_.axes_merge(0, last_row_axis());
    call_.tiled_output(domain, [&](const Indices& at) {
      const Value index = blocks.is(1) ? at[2] : at[0] * pipeline_.index(block) + at[2];
      const Value row = row_of(pipeline_, index, at[3], tile.rows, rows_);
      return Write{.at = position(row, columns_.column(at[1], at[4], at[5]), merges),
                   .value = sums({at[1], index, at[3], at[4], at[5]}),
                   .condition = blocks * block == tiles ? Value() : index < pipeline_.index(tiles)};
    });
    return newest_stage().unroll({"row", "vector"}).vectorize("lane");
  }

  /// Widens a panel for each task, a stored word at a time, which gives `members` points of "k".
  void schedule_widened(const Stage& out, int members) {
    Stage widened = schedule_.stage("widened");
    widened.compute_tile_at(out, "task", 1).split("k", "word", "member", members, Tail::kNone);
    widened.reorder({"word", "vector", "member", "lane"}).unroll({"vector", "member"}).vectorize("lane");
  }

  void add_many_rows(const Dim& tiles) {
    const Tile& tile = columns_.tile;
    // A block of rows stays in the second-level cache while the panels pass.
    const int64_t row_bytes = int64_t{layout_.positions()} * (rounded_ ? layout_.factor_bits / 8 : 4);
    constexpr int64_t kLeastRows = 128;
    int64_t block = ceil_divide(std::max(call_.target().l2_bytes / 2 / row_bytes, kLeastRows), tile.rows);
    if (tiles.is_static())
      block = ceil_divide(tiles.value(), std::max<int64_t>((tiles.value() + block / 2) / block, 1));
    block = schedule_.knob("block", block, piece_sizes(tiles.value_or(8 * block), block));

    const Axes outer{{"panel", columns_.panels()}, {"tile", ceil_div(tiles, block) * block}};
    Sums sums = rounded_ ? sum_bytes(outer, tile) : sum_widened(outer, tile);
    Stage out = write(sums.values, tile, tiles, block, columns_.panels());
    out.fuse("block", "panel", "task").parallel("task");
    if (rounded_) {
      sums.stage.compute_tile_at(out, "tile", 2);
      if (widens_codes(tile)) schedule_widened(out, layout_.planes());
      return;
    }
    schedule_accumulator(schedule_, out, "tile", tile);
    schedule_widened(out, layout_.members);
    // The next panel arrives while the first two tiles of rows use this one.
    const auto unrolled = std::ranges::find(schedule_.knobs(), "unroll", &Knob::name);
    if (unrolled == schedule_.knobs().end()) return;
    const int64_t in_step = ceil_divide(unrolled->value * tile.width(), layout_.members);
    const int64_t in_panel = layout_.positions() / layout_.members * tile.width();
    if (schedule_.step_knob("prefetch", 1, {0, 1}) != 0)
      sums.stage.prefetch(panels_.buffer(), "steps", in_step, in_panel, "tile", 2);
  }

  void add_few_rows(const Dim& panels) {
    Tile tile = columns_.tile;
    tile.rows = 1;
    const Axes outer{{"panel", columns_.panels()}, {"tile", rows_}};
    Sums sums = rounded_ ? sum_bytes(outer, tile) : sum_words(outer, tile);
    Stage out = write(sums.values, tile, rows_, rows_, panels);
    sums.stage.compute_tile_at(out, "tile", 2);
    if (const int64_t ahead = schedule_.step_knob("prefetch_bytes", 1536, {0, 768, 3072, 6144}); ahead > 0) {
      sums.stage.prefetch(panels_.buffer(), "group", layout_.words_in_group() * tile.width(),
                          ahead / panels_.word_bytes(), "tile", 1);
    }
    if (columns_.count * layout_.depth >= kWeightsWorthThreads) out.parallel("panel");
  }

  static constexpr int64_t kWeightsWorthThreads = 50'000;

  FusedCall& call_;
  Pipeline& pipeline_;
  Schedule& schedule_;
  Tensor x_;
  Shape row_shape_;
  Dim rows_;
  Columns columns_;
  Panels panels_;
  const Layout& layout_;
  std::optional<Tensor> padded_;
  std::optional<RoundedInput> rounded_;
};

/// The tiles that the arithmetic has registers for. Bytes need an integer sum beside each float one.
std::vector<Tile> tiles_for(const Target& target, bool is_for_bytes) {
  std::vector<Tile> tiles = possible_tiles(target);
  if (!is_for_bytes || target.isa == &kWasm32) return tiles;
  constexpr int64_t kSpare = 3, kLeastRows = 4;
  std::erase_if(tiles, [&](const Tile& tile) {
    const bool ints_fit = (tile.rows + 1) * tile.vectors + kSpare <= target.vector_registers();
    const bool all_fit = (2 * tile.rows + 1) * tile.vectors + kSpare <= target.vector_registers();
    return !all_fit && !(ints_fit && tile.rows <= kLeastRows);
  });
  return tiles;
}

bool dense(FusedCall& call) {
  const NarrowWeights weights = NarrowWeights::of(call.head());
  if (!weights.is_constant()) return false;
  const Shape& result = call.head().result().shape();
  const Dim rows = volume({result.begin(), result.end() - 1});
  const std::vector<Tile> tiles = tiles_for(call.target(), weights.attrs.rounds_input);
  std::vector<Tile> of_usual_width = tiles;
  const int64_t vectors = usual_tile(call.target(), result.back().value()).vectors;
  std::erase_if(of_usual_width, [&](const Tile& tile) { return tile.vectors != vectors; });
  Dense(call, tile_knobs(call.schedule(), tiles, choose_tile(of_usual_width, rows, result.back()), rows, result.back()))
      .build();
  return true;
}

KILN_VARIANT("narrow_matmul", "narrow_dense", 10, dense);

}  // namespace
}  // namespace kiln::topi::narrow
