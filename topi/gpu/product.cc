// A block takes a tile of the result. In each step it copies a tile of each operand to shared memory, and each thread
// adds their products to its sums in registers:
//
//   left   [row][k]      A thread reads a quad of k for each of its rows, which lie `row_threads` apart.
//   right  [k][column]   A thread reads quads of columns, which lie `column_threads` quads apart.
//
// So a channels-last input is copied with no transpose, and the threads of a warp always touch neighbouring quads.
// Where there are too few tiles to fill the GPU, the sums are cut up: into `slices` that meet in shared memory, and
// into `splits` that a second launch adds. Both add in a fixed order, so a run is repeatable.
#include "topi/gpu/product.h"

#include <algorithm>
#include <cstring>

#include "topi/border.h"
#include "topi/cpu/tile.h"

namespace kiln::topi::gpu {
namespace {

template <typename Items>
Items joined(Items first, const Items& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Indices tail_of(const Indices& at, int from) { return {at.begin() + from, at.end()}; }

void bind_all(Stage stage, const Names& loops, Among among) {
  for (const std::string& loop : loops) stage.bind(loop, among);
}

/// Shares a copy among the threads, a quad at a time. Neighbouring threads take neighbours along `fast`, at least `run`
/// of them. A thread's own quads are then as far as possible at one place along `slow`.
void spread_copy(Stage stage, const Axis& slow, const Axis& fast, int64_t run, int64_t threads) {
  const int64_t along_slow = std::clamp<int64_t>(threads / std::min(fast.extent.value(), run), 1, slow.extent.value());
  const int64_t along_fast = std::min(fast.extent.value(), threads / along_slow);
  for (const auto& [axis, count] : {std::pair(slow, along_slow), std::pair(fast, along_fast)})
    stage.split(axis.name, axis.name + "_turn", axis.name + "_thread", count, safe_tail(axis.extent, count, false));
  const Names bound{slow.name + "_thread", fast.name + "_thread"};
  const Names unrolled{slow.name + "_turn", fast.name + "_turn", "lane"};
  bind_all(stage.reorder(joined(bound, unrolled)).unroll(unrolled), bound, Among::kThreads);
}

class TiledProduct {
 public:
  TiledProduct(FusedCall& call, const Product& product)
      : call_(call),
        pipeline_(call.pipeline()),
        schedule_(call.schedule()),
        product_(product),
        tiling_(tiling_knobs(schedule_, call.target(), product.profile)),
        dtype_(call.head().result().dtype()),
        groups_{"group", product.groups},
        row_tiles_{"row_tile", ceil_div(product.rows, tiling_.height())},
        column_tiles_{"column_tile", ceil_div(product.columns, tiling_.width())},
        all_steps_(ceil_div(product.depth, tiling_.step_depth())),
        splits_{"split", count_splits()},
        steps_{"step", ceil_div(all_steps_, splits_.extent)} {}

  void build() {
    const Tensor left = define_left();
    const Tensor right = define_right();
    const Tensor sum = define_sum(left, right);
    const Tensor::Body tile = add_slices(sum);
    if (is_split()) {
      const Tensor partial = pipeline_.map("partial", dtype_, joined(block_axes(), tile_axes()), tile);
      define_output(pipeline_.reduce("total", dtype_, output_axes(), {splits_}, 0,
                                     [&](const Value& so_far, const Indices& at, const Indices& split) {
                                       return so_far + partial(joined(split, at));
                                     }));
      schedule_total();
    } else {
      define_output([&](const Indices& at) { return tile(joined({0}, at)); });
    }
    schedule_tile(schedule_.stage(is_split() ? "partial" : "out"));
  }

 private:
  [[nodiscard]] bool is_split() const { return !splits_.extent.is(1); }
  [[nodiscard]] Axes block_axes() const { return {splits_, groups_, row_tiles_, column_tiles_}; }
  /// In this order, what the threads store at one time is contiguous.
  [[nodiscard]] Axes tile_axes() const {
    return {{"row", tiling_.rows},
            {"vector", tiling_.vectors},
            {"row_thread", tiling_.row_threads},
            {"column_thread", tiling_.column_threads},
            {"lane", kQuad}};
  }
  [[nodiscard]] Axes output_axes() const { return joined({groups_, row_tiles_, column_tiles_}, tile_axes()); }
  [[nodiscard]] Axes slice_axes() const {
    return joined(joined(block_axes(), {{"slice", tiling_.slices}}), tile_axes());
  }

  /// More tiles than were expected get fewer splits, which also bounds the memory for their results.
  [[nodiscard]] Dim count_splits() const {
    const ProductProfile& likely = product_.profile;
    const int64_t blocks = tiling_.splits * likely.groups * ceil_divide(likely.rows, tiling_.height()) *
                           ceil_divide(likely.columns, tiling_.width());
    const Dim tiles = groups_.extent * row_tiles_.extent * column_tiles_.extent;
    if (tiling_.splits == 1) return 1;
    const Dim splits = clamp(min(floor_div(blocks, tiles), all_steps_), 1, tiling_.splits);
    return splits.is_static() && all_steps_.is_static() ? ceil_div(all_steps_, ceil_div(all_steps_, splits)) : splits;
  }

  Value step_of(const Value& split, const Value& step) { return split * pipeline_.index(steps_.extent) + step; }

  /// Where an element of a step's tile falls in the whole sum.
  InWord term_of(const Value& step, const Value& quad, const Value& lane) {
    return in_word(pipeline_, step * static_cast<int>(tiling_.step_depth() / kQuad) + quad, lane, product_.word_width,
                   product_.depth, splits_.extent * steps_.extent * tiling_.step_depth());
  }

  /// Rows past the end repeat the last, and columns the last word.
  Value row_of(const Value& tile, const Value& row) {
    const Dim covered = row_tiles_.extent * tiling_.height();
    return clamped(pipeline_, tile * static_cast<int>(tiling_.height()) + row, product_.rows, covered).index;
  }

  Value column_of(const Value& tile, const Value& quad, const Value& lane) {
    const Value number = tile * static_cast<int>(tiling_.width() / kQuad) + quad;
    const Dim covered = column_tiles_.extent * tiling_.width();
    return in_word(pipeline_, number, lane, word_width(product_.columns), product_.columns, covered).index();
  }

  // Past the end of the sum both operands are zero, since zero times a neighbour's infinity would be NaN.
  Tensor define_left() {
    const Axes axes{
        splits_,        groups_, row_tiles_, steps_, {"row", tiling_.height()}, {"quad", tiling_.step_depth() / kQuad},
        {"lane", kQuad}};
    return pipeline_.map("left", dtype_, axes, [&](const Indices& at) {
      const InWord k = term_of(step_of(at[0], at[3]), at[5], at[6]);
      return Halide::select(k.word.exists, product_.left(at[1], row_of(at[2], at[4]), k), zero_of(dtype_));
    });
  }

  Tensor define_right() {
    const Axes axes{
        splits_,        groups_, column_tiles_, steps_, {"k", tiling_.step_depth()}, {"quad", tiling_.width() / kQuad},
        {"lane", kQuad}};
    if (!product_.weights) {
      return pipeline_.map("right", dtype_, axes, [&](const Indices& at) {
        const Value term = step_of(at[0], at[3]) * static_cast<int>(tiling_.step_depth()) + at[4];
        const InWord k{clamped(pipeline_, term, product_.depth, splits_.extent * steps_.extent * tiling_.step_depth()),
                       0};
        return Halide::select(k.word.exists, product_.right(at[1], k, column_of(at[2], at[5], at[6])), zero_of(dtype_));
      });
    }
    // Splits may overhang the sum. All such steps read one tile of zeros.
    const Dim covered = splits_.extent * steps_.extent;
    const int64_t stored = all_steps_.value() + (covered == all_steps_ ? 0 : 1);
    const Tensor packed = pack_weights(stored);
    return pipeline_.map("right", dtype_, axes, [&](const Indices& at) {
      const Value step = clamped(pipeline_, step_of(at[0], at[3]), stored, covered).index;
      return Halide::cast(halide_type(dtype_), packed({at[1], at[2], step, at[4], at[5] * kQuad + at[6]}));
    });
  }

  /// The weights as [group, column tile, step, k, column], with zeros past the end of the sum.
  Tensor pack_weights(int64_t steps) {
    const Expr source = call_.head().args[1];
    const Product::Weights layout = *product_.weights;
    const Ints shape{product_.groups.value(), column_tiles_.extent.value(), steps, tiling_.step_depth(),
                     tiling_.width()};
    const auto write = [=, depth = product_.depth.value(), columns = product_.columns.value()](std::byte* packed) {
      const int64_t size = byte_size(source.dtype());
      const int64_t width = shape[4];
      const int64_t panel_size = steps * shape[3] * width * size;
      const std::byte* elements = source.bytes().view.data();
      std::memset(packed, 0, shape[0] * shape[1] * panel_size);
      const int64_t word = word_width(columns);
      Ints starts(width);
      for (int64_t panel = 0; panel < shape[0] * shape[1]; ++panel) {
        for (int64_t i = 0; i < width; ++i) {
          const int64_t column = std::min(panel % shape[1] * width + i, columns - word + i % word);
          starts[i] = panel / shape[1] * layout.group_stride + column * layout.column_stride;
        }
        std::byte* next = packed + panel * panel_size;
        for (int64_t k = 0; k < depth; ++k) {
          const int64_t offset = k % layout.channels * layout.channel_stride + k / layout.channels;
          for (const int64_t start : starts) next = std::copy_n(elements + (start + offset) * size, size, next);
        }
      }
    };
    const std::string format = fmt::format("gpu tiles, strides {} {} {} of {}", layout.group_stride,
                                           layout.column_stride, layout.channel_stride, layout.channels);
    return call_.packed_bytes(1, format, {source.dtype(), to_shape(shape)}, write);
  }

  Tensor define_sum(const Tensor& left, const Tensor& right) {
    const int64_t quads = tiling_.depth / kQuad;
    const auto add = [&](const Value& so_far, const Indices& at, const Indices& step) {
      const Value quad = step[1] * static_cast<int>(tiling_.slices) + at[4];
      const Value row = at[5] * static_cast<int>(tiling_.row_threads) + at[7];
      const Value column = at[6] * static_cast<int>(tiling_.column_threads) + at[8];
      return so_far + left({at[0], at[1], at[2], step[0], row, quad, step[2]}) *
                          right({at[0], at[1], at[3], step[0], quad * kQuad + step[2], column, at[9]});
    };
    return pipeline_.reduce("sum", dtype_, slice_axes(), {steps_, {"quad", quads}, {"k", kQuad}}, 0, add);
  }

  /// What a block has summed, over its block's and tile's axes.
  Tensor::Body add_slices(const Tensor& sum) {
    const Tensor slices = tiling_.slices == 1 ? sum : pipeline_.map("slices", dtype_, slice_axes(), sum);
    return [slices, count = tiling_.slices](const Indices& at) {
      return tree(count, std::plus<>(),
                  [&](int slice) { return slices(joined({at[0], at[1], at[2], at[3], slice}, tail_of(at, 4))); });
    };
  }

  /// What overhangs is stored again at the last row or column, with the same value. A test around each store would
  /// make the epilogue's loads wait for one another.
  void define_output(const Tensor::Body& result) {
    call_.tiled_output(output_axes(), [&](const Indices& at) {
      const Value row = row_of(at[1], at[3] * static_cast<int>(tiling_.row_threads) + at[5]);
      const Value column = column_of(at[2], at[4] * static_cast<int>(tiling_.column_threads) + at[6], at[7]);
      return Write{.at = product_.position(at[0], row, column), .value = result(at)};
    });
  }

  /// `tile` is the stage that a block writes its sums to.
  void schedule_tile(Stage tile) {
    const Names threads{"slice", "row_thread", "column_thread"};
    const Names registers{"row", "vector", "lane"};
    if (is_split()) tile.bind("split", Among::kBlocks);
    bind_all(tile, {"group", "row_tile", "column_tile"}, Among::kBlocks);
    if (tiling_.slices == 1) {
      tile.reorder(joined({"row_thread", "column_thread"}, registers)).unroll(registers);
    } else {
      const int64_t sharers = std::min(tiling_.slices, tiling_.rows);
      tile.split("row", "turn", "slice", sharers, safe_tail(tiling_.rows, sharers, false));
      tile.reorder(joined(threads, {"turn", "vector", "lane"})).unroll({"turn", "vector", "lane"});
      tile.bind("slice", Among::kThreads);
      Stage slices = schedule_.stage("slices");
      slices.compute_tile_at(tile, "column_tile", 4).reorder(joined(threads, registers)).unroll(registers);
      bind_all(slices, threads, Among::kThreads);
    }
    bind_all(tile, {"row_thread", "column_thread"}, Among::kThreads);

    Stage sum = schedule_.stage("sum");
    sum.compute_tile_at(tile, "column_tile", 4).store_in("registers");
    bind_all(sum.initial().reorder(joined(threads, registers)).unroll(registers), threads, Among::kThreads);
    sum.reorder(joined(joined({"step"}, threads), joined({"quad", "k"}, registers))).unroll(joined({"k"}, registers));
    bind_all(sum, threads, Among::kThreads);
    unroll_quads(sum);
    schedule_operands(sum);
  }

  /// Unrolling lets a quad's loads overlap the products of the one before. OpenCL's compilers do it themselves.
  void unroll_quads(Stage& sum) {
    constexpr int64_t kUsualProducts = 512;
    constexpr int64_t kMostProducts = 1024;
    const int64_t quads = tiling_.depth / kQuad;
    const int64_t products = tiling_.rows * tiling_.vectors * kQuad * kQuad;
    const int64_t most = std::min(quads, kMostProducts / products);
    const int64_t usual = call_.target().gpu == Target::Gpu::kCuda ? std::min(most, kUsualProducts / products) : 1;
    int64_t factor = schedule_.step_knob("unroll", usual, {1, std::min<int64_t>(2, most), most});
    while (quads % factor != 0) --factor;
    if (factor > 1) sum.split("quad", "quads", "unrolled", factor, Tail::kNone).unroll({"unrolled"});
  }

  void schedule_operands(const Stage& sum) {
    const ProductProfile& profile = product_.profile;
    const auto copy = [&](const std::string& name, bool is_transposed, int64_t pitch) {
      Stage stage = schedule_.stage(name);
      if (!tiling_.uses_shared_tiles(profile)) {
        stage.compute_inline();
        return;
      }
      const Axis& line = stage.definition().axes[4];
      const Axis& quad = stage.definition().axes[5];
      stage.compute_tile_at(sum, "step", 4);
      if (!quad.extent.is(pitch)) stage.pad_storage("quad", pitch);
      // Quads of a transposed operand are four loads, whose addresses a thread can use for several lines.
      constexpr int64_t kShortestRun = 16;
      if (is_transposed) spread_copy(stage, quad, line, kShortestRun, tiling_.threads());
      if (!is_transposed) spread_copy(stage, line, quad, quad.extent.value(), tiling_.threads());
    };
    copy("left", profile.left_is_transposed, tiling_.left_pitch());
    copy("right", profile.right_is_transposed, tiling_.right_pitch(profile));
  }

  /// The second launch has little to do, so it gives each thread one quad.
  void schedule_total() {
    Stage out = schedule_.stage("out");
    bind_all(out, {"group", "row_tile", "column_tile", "row", "vector"}, Among::kBlocks);
    bind_all(out.unroll({"lane"}), {"row_thread", "column_thread"}, Among::kThreads);
    Stage total = schedule_.stage("total");
    total.compute_tile_at(out, "column_thread", 7).reorder({"split", "lane"}).unroll({"lane"});
    total.initial().unroll({"lane"});
    // Enough loads at once to hide their latency. The compilers unroll a loop of unknown length by four.
    if (!splits_.extent.is_static()) return;
    const int64_t together = ceil_divide(splits_.extent.value(), ceil_divide(splits_.extent.value(), 16));
    total.split("split", "splits", "unrolled", together, safe_tail(splits_.extent, together, false))
        .unroll({"unrolled"});
  }

  FusedCall& call_;
  Pipeline& pipeline_;
  Schedule& schedule_;
  const Product& product_;
  Tiling tiling_;
  DType dtype_;
  Axis groups_, row_tiles_, column_tiles_;
  Dim all_steps_;
  /// The parts into which the sum is split among blocks, and the steps of one such part.
  Axis splits_, steps_;
};

}  // namespace

void build_product(FusedCall& call, const Product& product) { TiledProduct(call, product).build(); }

Tensor centered_input(FusedCall& call) {
  const Tensor input = call.operand(0);
  if (input.dtype() == call.head().result().dtype()) return input;
  const Tensor zero = call.operand(static_cast<int>(call.head().args.size()) - 1);
  return {{DType::kI32, input.shape()},
          [=](const Indices& at) { return Halide::cast<int32_t>(input(at)) - Halide::cast<int32_t>(zero({})); }};
}

}  // namespace kiln::topi::gpu
