// Dense layers and 1x1 convolutions in integers. Rows of the input are read where they lie if the target's instruction
// takes them so, and else are first copied in its form.
//
// With a few rows, as when a language model decodes, each weight is used about once and the product waits for memory.
// It then reads the weights as one stream, and asks for them well ahead. An open number of rows gets both paths.
#include <algorithm>
#include <numeric>
#include <optional>

#include "topi/cpu/threads.h"
#include "topi/cpu/window.h"
#include "topi/int8/product.h"

namespace kiln::topi::int8 {
namespace {

/// So many rows, taken one at a time, still keep up with memory.
constexpr int64_t kFewRows = 3;
/// Covers the latency of memory and of a walk of the page tables. Weights lie in the order of their use, so what is
/// asked for past the end of a matrix is the start of the next.
constexpr int64_t kBytesAhead = 3072;
/// An open number of rows is often a multiple of this.
constexpr int64_t kLikelyRows = 32;

WeightLayout layout_of(const Columns& columns, const Words& words, int64_t k_stride, int64_t n_stride) {
  WeightLayout layout{.columns = columns, .column_stride = n_stride, .offsets = words.weighted_elements()};
  for (int64_t& k : layout.offsets) k = k == kNoWeight ? k : k * k_stride;
  return layout;
}

/// The tiles in a block of rows, whose copy has `budget` bytes if the blocks can still be of one size.
int64_t usual_block(const Dim& tiles, int64_t tile_bytes, int64_t budget, int64_t least) {
  const int64_t block = std::max(budget / tile_bytes, least);
  return tiles.is_static() ? ceil_divide(tiles.value(), ceil_divide(tiles.value(), block)) : least;
}

/// One way to the result: the stages "inputs", "sum" and "out", each with a suffix.
struct Path {
  std::string suffix;
  Tile tile;
  /// The tiles in a block.
  int64_t block;
  Dim blocks;
};

class IntegerDense {
 public:
  explicit IntegerDense(FusedCall& call)
      : call_(call),
        pipeline_(call.pipeline()),
        schedule_(call.schedule()),
        row_shape_(call.head().result().shape().begin(), call.head().result().shape().end() - 1),
        rows_(volume(row_shape_)),
        product_(call, arithmetic_for(call.target(), call.head().args[1].dtype(), rows_, depth())),
        words_{depth(), product_.arithmetic().members},
        columns_{call.head().result().dim(-1).value(), choose_register_tile()},
        panels_{"panel", columns_.panels()} {}

  /// The weights' element (k, n) is at k * k_stride + n * n_stride.
  void build(int64_t k_stride, int64_t n_stride) {
    product_.pack(layout_of(columns_, words_, k_stride, n_stride));
    // The rows of a convolution are pixels, which are seldom few.
    const bool may_be_few = !rows_.is_static() && rows_.lower_bound() <= kFewRows && call_.head().is("integer_matmul");
    const Dim is_few = may_be_few ? less_equal(rows_, kFewRows) : Dim(0);
    build_tiles(is_few);
    if (may_be_few) build_stream(is_few);
  }

 private:
  [[nodiscard]] int64_t depth() const {
    return call_.head().args[1].dim(call_.head().is("integer_conv") ? 1 : 0).value();
  }
  [[nodiscard]] int last_row_axis() const { return static_cast<int>(row_shape_.size()) - 1; }
  [[nodiscard]] int64_t weight_bytes() const { return depth() * columns_.count * byte_size(weight_type()); }
  [[nodiscard]] DType weight_type() const { return call_.head().args[1].dtype(); }
  [[nodiscard]] int64_t weights_ahead() const { return kBytesAhead / byte_size(weight_type()); }
  [[nodiscard]] bool input_rows_merge() const {
    return evenly_spaced(call_.head().args[0].shape(), call_.operand_strides(0), 0, last_row_axis());
  }

  Tile choose_register_tile() {
    const std::vector<Tile>& possible = product_.arithmetic().tiles;
    const Dim& count = call_.head().result().dim(-1);
    // With 16 registers, only the largest tile hides the instruction's latency.
    const bool has_choice = call_.target().vector_registers() > 16 && !product_.widens();
    const Tile usual = choose_tile(possible, has_choice ? Dim(rows_.value_or(kLikelyRows)) : rows_, count);
    return product_.staged(tile_knobs(schedule_, possible, usual, rows_, count));
  }

  /// Weights that fit the second-level cache stream past a few tiles of rows. Larger ones are taken a panel at a time,
  /// over a block of rows that fits there, and then the threads share the panels.
  void build_tiles(const Dim& is_skipped) {
    const Target& target = call_.target();
    const Tile& tile = columns_.tile;
    const Dim tiles = ceil_div(rows_, tile.rows);
    // An open number of rows may be small, and then only the panels give the threads enough to share.
    const bool is_large = weight_bytes() > target.l2_bytes / 2 || tiles.upper_bound() < 8 || !is_skipped.is(0);
    const bool shares_panels = schedule_.knob("panels_outside", is_large ? 1 : 0, {0, 1}) != 0;
    const int64_t tile_bytes = tile.rows * depth() * byte_size(product_.arithmetic().input);
    const int64_t usual = shares_panels ? usual_block(tiles, tile_bytes, target.l2_bytes / 2, 16)
                                        : std::min<int64_t>({usual_block(tiles, tile_bytes, target.l1_bytes / 4, 2), 8,
                                                             ceil_divide(tiles.value_or(64), 8)});
    const int64_t block = schedule_.knob("block", usual, piece_sizes(tiles.value_or(8 * usual), usual));
    const Path path{"", tile, block, select(is_skipped, 0, ceil_div(tiles, block))};
    define(path);

    Stage out = schedule_.stage("out");
    out.unroll({"row", "vector"}).vectorize("lane");
    std::optional<Stage> copy = schedule_copy(path);
    const Axis blocks{"block", path.blocks};
    const Dim cycles = work_knob(
        schedule_, floor_div(rows_ * words_.count() * columns_.count, rows_.is(1) ? 4 : 2 * target.float_lanes()));
    if (shares_panels) {
      if (copy) parallelize(*copy, {blocks, {"tile", block}}, floor_div(rows_ * depth(), product_.input_lanes()));
      if (path.blocks.is_static()) {
        parallelize(out, {blocks, panels_}, cycles);
      } else {
        out.fuse("block", "panel", "task").parallel("task");
      }
    } else {
      const std::string task = parallelize(out, {blocks}, cycles);
      if (copy) copy->compute_tile_at(out, task, 1);
    }
    schedule_accumulator(schedule_, out, "tile", tile, shares_panels ? product_.weight_buffer() : "",
                         block > 1 ? product_.panel_size() : weights_ahead());
  }

  void build_stream(const Dim& is_taken) {
    constexpr int64_t kUnrolled = 4;
    constexpr int64_t kBytesInCycle = 8;
    // ARM's matrix instruction takes rows in pairs.
    const Tile tile{.rows = words_.members == 8 ? 2 : 1, .lanes = columns_.tile.lanes};
    const Path path{"_2", tile, ceil_divide(kFewRows, tile.rows), select(is_taken, 1, 0)};
    define(path);
    schedule_.supply_steps({"inputs_2", "sum_2", "out_2"});

    Stage out = schedule_.stage("out_2");
    out.unroll({"row", "vector"}).vectorize("lane");
    schedule_copy(path);
    parallelize(out, {panels_}, weight_bytes() / kBytesInCycle);
    Stage sum = schedule_.stage("sum_2");
    sum.compute_tile_at(out, "tile", 3).initial().unroll({"row", "vector"}).vectorize("lane");
    Names order = {"k", "row", "vector", "lane"};
    if (words_.members > 1) order.emplace_back("member");
    sum.reorder(order).unroll({"row", "vector"}).vectorize("lane");
    if (words_.members > 1) sum.vectorize_reduction("member");
    const int64_t steps = std::gcd(words_.count(), kUnrolled);
    sum.split("k", "steps", "step", steps, Tail::kNone).unroll({"step"});
    sum.prefetch(product_.weight_buffer(), "steps", steps * tile.width() * words_.members, weights_ahead(), "tile", 1);
  }

  void define(const Path& path) {
    const auto position = [&](const Value& block, const Value& tile, const Value& row, const Value& last, bool merged) {
      const Value flat = row_of(pipeline_, block * static_cast<int>(path.block) + tile, row, path.tile.rows, rows_);
      Indices whole = merged_position(pipeline_, row_shape_, flat, merged);
      whole.push_back(last);
      return whole;
    };
    const Tensor x = call_.operand(0);
    const Axis blocks{"block", path.blocks}, tiles{"tile", path.block};
    const Tensor inputs =
        pipeline_.map("inputs", product_.arithmetic().input, {blocks, tiles, {"row", path.tile.rows}, {"k", depth()}},
                      [&](const Indices& at) {
                        return product_.converted(x(position(at[0], at[1], at[2], at[3], input_rows_merge())));
                      });
    Axes domain = with_tile_axes({blocks, panels_, tiles}, path.tile);
    const auto step_of = [&](const Value& so_far, const Indices& at, const Indices& k) {
      const Value member = product_.member_of(k);
      return so_far +
             product_.term(inputs({at[0], at[2], at[3], words_.element(k[0], member)}), {at[1], k[0], at[5]}, member);
    };
    const Tensor sum =
        pipeline_.reduce("sum", DType::kI32, domain, product_.with_members({{"k", words_.count()}}), 0, step_of);
    domain.back().extent = columns_.stored_lanes();
    const Dim needed = ceil_div(rows_, path.tile.rows);
    const bool result_merges = call_.axes_merge(0, last_row_axis());
    call_.tiled_output(domain, [&](const Indices& at) {
      const Value exists = at[0] * static_cast<int>(path.block) + at[2] < pipeline_.index(needed);
      return Write{.at = position(at[0], at[2], at[3], columns_.column(at[1], 0, at[5]), result_merges),
                   .value = product_.result(sum(at), at[1], at[5]),
                   .condition = path.blocks * path.block == needed ? Value() : exists};
    });
  }

  /// Gives nothing where no copy is needed.
  std::optional<Stage> schedule_copy(const Path& path) {
    Stage copy = schedule_.stage("inputs" + path.suffix);
    if (call_.head().args[0].dtype() == product_.arithmetic().input && call_.operand_strides(0).back().is(1) &&
        input_rows_merge() && depth() % words_.members == 0) {
      copy.compute_inline();
      return std::nullopt;
    }
    const int64_t lanes = std::min(product_.input_lanes(), depth());
    return copy.split("k", "vector", "lane", lanes, safe_tail(depth(), lanes, true)).vectorize("lane");
  }

  FusedCall& call_;
  Pipeline& pipeline_;
  Schedule& schedule_;
  Shape row_shape_;
  Dim rows_;
  IntegerProduct product_;
  Words words_;
  Columns columns_;
  Axis panels_;
};

bool dense(FusedCall& call) {
  const Expr& weights = call.head().args[1];
  if (!weights.is_constant() || weights.rank() != 2) return false;
  IntegerDense(call).build(weights.dim(1).value(), 1);
  return true;
}

bool pointwise(FusedCall& call) {
  const std::optional<Conv2d> conv = Conv2d::from(call.head());
  const auto is_one_pixel = [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && !axis.is_padded();
  };
  if (!conv || conv->groups != 1 || !is_one_pixel(conv->y) || !is_one_pixel(conv->x)) return false;
  IntegerDense(call).build(1, conv->channels);
  return true;
}

KILN_VARIANT("integer_matmul", "integer_dense", 10, dense).of_any_type();
KILN_VARIANT("integer_conv", "integer_pointwise", 10, pointwise).of_any_type();

}  // namespace
}  // namespace kiln::topi::int8
