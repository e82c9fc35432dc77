// Softmax, normalize and reduce, along any axes. A *row* is the elements that give one sum, and a block takes `rows` of
// them. The `lanes` threads of a row each combine their share, and then meet in shared memory. A few long rows are also
// cut into `splits`, whose results a further launch combines.
#include <algorithm>
#include <bit>

#include "topi/cpu/tile.h"
#include "topi/gpu/machine.h"
#include "topi/gpu/product.h"
#include "topi/math.h"
#include "topi/reducer.h"

namespace kiln::topi::gpu {
namespace {

/// Some axes of a tensor, numbered as one.
struct AxisGroup {
  std::vector<int> axes;
  Shape shape, strides;

  [[nodiscard]] bool merges() const { return evenly_spaced(shape, strides, 0, static_cast<int>(shape.size()) - 1); }
  [[nodiscard]] bool has_neighbours() const {
    return std::ranges::any_of(strides, [](const Dim& stride) { return stride.is(1); });
  }
  [[nodiscard]] bool merges_in_result(const FusedCall& call) const {
    return !axes.empty() && axes.back() - axes.front() < std::ssize(axes) && call.axes_merge(axes.front(), axes.back());
  }
  void place(Pipeline& pipeline, const Value& flat, bool merged, Indices& at) const {
    const Indices own = position_in(pipeline, shape, flat, merged);
    for (size_t i = 0; i < axes.size(); ++i) at[axes[i]] = own[i];
  }
};

/// A row, as its block and its place in that.
struct Row {
  Value block, within;
};
using Element = std::function<Value(const Row& row, const Value& column)>;
using Statistic = std::function<Value(const Row& row)>;
using Finish = std::function<Value(const Value&)>;

struct Operation {
  Value neutral;
  Combine both;
};

Operation operation_of(Reducer reducer, DType dtype = DType::kF32) {
  return {identity(reducer, halide_type(dtype)),
          [reducer](const Value& a, const Value& b) { return combine(reducer, a, b); }};
}

class RowKernel {
 public:
  /// `is_reduction` says that a row gives one result, and not one for each element.
  RowKernel(FusedCall& call, const std::function<bool(int axis)>& is_along_row, bool is_reduction)
      : call_(call),
        pipeline_(call.pipeline()),
        schedule_(call.schedule()),
        input_(centered_input(call)),
        is_reduction_(is_reduction) {
    const Shape strides = call.operand_strides(0);
    for (int axis = 0; axis < input_.rank(); ++axis) {
      AxisGroup& group = is_along_row(axis) ? along_ : across_;
      group.axes.push_back(axis);
      group.shape.push_back(input_.dim(axis));
      group.strides.push_back(strides[axis]);
    }
    length_ = volume(along_.shape);
    rows_are_neighbours_ = across_.has_neighbours() && !along_.has_neighbours();
    width_ = along_.has_neighbours() && along_.merges() ? word_width(length_) : 1;
    plan();
  }

  [[nodiscard]] Value length() const { return Halide::cast<float>(pipeline_.index(length_)); }
  [[nodiscard]] Value input(const Row& row, const Value& column) const { return input_(position(row, column, true)); }

  /// One value for each row: its elements combined, then finished.
  Statistic fold(const std::string& name, const Operation& operation, const Element& element, const Finish& finish) {
    if (!is_split()) return fold_in_block(name, operation, {length_, width_, 1}, element, finish, "out");
    const Tensor parts =
        fold_in_launch(name + "_parts", operation, {length_, width_, splits_}, element, std::identity());
    const Element part = [&](const Row& row, const Value& split) { return parts({row.block, split, row.within}); };
    if (is_reduction_) return fold_in_block(name, operation, {splits_, 1, 1}, part, finish, "out");
    const Tensor whole = fold_in_launch(name, operation, {splits_, 1, 1}, part, finish);
    return [whole](const Row& row) { return whole({row.block, 0, row.within}); };
  }

  /// These define the output, and schedule everything.
  void finish(const Statistic& result) {
    call_.tiled_output({blocks_, {"split", 1}, {"row", rows_}}, [&](const Indices& at) {
      const Row row{at[0], at[2]};
      return Write{.at = position(row, 0, false), .value = result(row), .condition = number_of(row).exists};
    });
    schedule_.stage("out").bind("row", Among::kThreads);
    schedule();
  }

  void finish(const Element& result) {
    const Walk walk = walk_of({length_, width_, splits_});
    const Axes inner{{"step", walk.steps}, {"word", walk.words}, {"member", width_}};
    call_.tiled_output(thread_axes(splits_, {"lane", lanes_}, inner), [&](const Indices& at) {
      const Row row = row_of(at);
      const Clamped word = word_of(walk, at[1], at[4], at[5], lane_of(at));
      const Value column = word.index * width_ + at[6];
      return Write{.at = position(row, column, false),
                   .value = result(row, column),
                   .condition = number_of(row).exists && word.exists};
    });
    bind_threads(schedule_.stage("out").unroll({"word", "member"}));
    schedule();
  }

 private:
  static constexpr int64_t kStepElements = 8;

  /// Rows to be read in words of `width` elements, by `splits` blocks each.
  struct Extent {
    Dim length;
    int width;
    Dim splits;
  };
  /// In each of its steps a thread loads several words, so that their latencies overlap.
  struct Walk {
    Extent extent;
    int64_t words;
    Dim steps;
  };
  struct Fold {
    std::string name, launch;
    bool has_groups;
  };

  void plan() {
    constexpr int64_t kLikelySide = 128;
    int64_t rows = 1, length = 1;
    for (const Dim& size : along_.shape) length *= size.value_or(kLikelySide);
    for (size_t i = 0; i < across_.axes.size(); ++i)
      rows *= across_.shape[i].value_or(across_.axes[i] == 0 ? 1 : kLikelySide);
    const int64_t wanted = ceil_divide(filling_threads(call_.target()), rows);

    // A warp reads neighbours: of one row if that is how they lie, and else of as many rows as it can.
    const int64_t side_by_side = rows_are_neighbours_ ? std::min<int64_t>(std::bit_ceil<uint64_t>(rows), 16) : 1;
    const int64_t useful = std::bit_ceil<uint64_t>(ceil_divide(length, kQuad));
    const int64_t enough = std::bit_ceil<uint64_t>(std::max(wanted, rows_are_neighbours_ ? 1 : kWarp));
    lanes_ = schedule_.knob("lanes", std::min({useful, enough, kBlockThreads / side_by_side}),
                            powers_of_two(std::min(kBlockThreads, length_.value_or(kBlockThreads))));
    const int64_t most_rows = std::min(kBlockThreads / lanes_, volume(across_.shape).value_or(kBlockThreads));
    rows_ = schedule_.knob("rows", std::min(most_rows, std::max(side_by_side, 128 / lanes_)), powers_of_two(most_rows));
    blocks_ = {"block", ceil_div(volume(across_.shape), rows_)};

    // Splitting costs a reduction one more launch, and the others four.
    const int64_t steps = ceil_divide(length, lanes_ * kStepElements);
    const int64_t most = length_.is_static() ? std::clamp<int64_t>(steps / 2, 1, kBlockThreads) : kBlockThreads;
    const int64_t usual = std::clamp<int64_t>(wanted / lanes_, 1, most);
    const bool pays = length_.is_static() ? steps > (is_reduction_ ? 8 : 32) : is_reduction_;
    const Dim all_steps = ceil_div(length_, lanes_ * kStepElements);
    const int64_t splits = schedule_.knob("splits", pays ? usual : 1,
                                          powers_of_two(std::min(kBlockThreads, all_steps.value_or(kBlockThreads))));
    splits_ = splits == 1 ? 1 : clamp(all_steps, 1, splits);
    // Added one by one in float32, many more terms than this would be less accurate than the reference.
    constexpr int64_t kMostSteps = 1024;
    if (is_reduction_) splits_ = max(splits_, ceil_div(all_steps, kMostSteps));
  }

  [[nodiscard]] bool is_split() const { return !splits_.is(1); }

  /// The last of the two axes of threads is the one along which neighbours read neighbours.
  [[nodiscard]] Axes thread_axes(const Dim& splits, const Axis& lanes, const Axes& inner = {}) const {
    Axes axes{blocks_, {"split", splits}, {"row", rows_}, lanes};
    if (rows_are_neighbours_) std::swap(axes[2], axes[3]);
    axes.insert(axes.end(), inner.begin(), inner.end());
    return axes;
  }
  [[nodiscard]] Row row_of(const Indices& at) const { return {at[0], at[rows_are_neighbours_ ? 3 : 2]}; }
  [[nodiscard]] Value lane_of(const Indices& at) const { return at[rows_are_neighbours_ ? 2 : 3]; }
  [[nodiscard]] Indices thread_at(const Row& row, const Value& split, const Value& lane) const {
    return rows_are_neighbours_ ? Indices{row.block, split, lane, row.within}
                                : Indices{row.block, split, row.within, lane};
  }
  static void bind_threads(Stage stage) { stage.bind("row", Among::kThreads).bind("lane", Among::kThreads); }

  [[nodiscard]] Clamped number_of(const Row& row) const {
    return clamped(pipeline_, row.block * static_cast<int>(rows_) + row.within, volume(across_.shape),
                   blocks_.extent * rows_);
  }

  [[nodiscard]] Indices position(const Row& row, const Value& column, bool in_input) const {
    Indices at(input_.rank());
    across_.place(pipeline_, number_of(row).index, in_input ? across_.merges() : across_.merges_in_result(call_), at);
    along_.place(pipeline_, column, in_input && along_.merges(), at);
    return at;
  }

  [[nodiscard]] Walk walk_of(const Extent& extent) const {
    const Dim share = ceil_div(extent.length, extent.splits * lanes_ * extent.width);
    if (share.is_static()) {
      const Dim steps = ceil_div(share, kStepElements / extent.width);
      return {extent, ceil_div(share, steps).value(), steps};
    }
    // A short row wastes the rest of its step.
    const int64_t words = kQuad / extent.width;
    return {extent, words, ceil_div(share, words)};
  }

  [[nodiscard]] Clamped word_of(const Walk& walk, const Value& split, const Value& step, const Value& word,
                                const Value& lane) const {
    const Value turn = (split * pipeline_.index(walk.steps) + step) * static_cast<int>(walk.words) + word;
    return clamped(pipeline_, turn * static_cast<int>(lanes_) + lane, floor_div(walk.extent.length, walk.extent.width),
                   walk.extent.splits * walk.steps * walk.words * lanes_);
  }

  /// A stage over [block, split, row]. The stages before it are to be computed in the blocks of `launch`.
  Tensor define_fold(const std::string& name, const Operation& operation, const Extent& extent, const Element& element,
                     const Finish& finish, const std::string& launch) {
    const DType dtype = input_.dtype();
    const auto& [neutral, both] = operation;
    const Walk walk = walk_of(extent);
    const Axes axes = thread_axes(extent.splits, {"lane", lanes_});
    const auto add_words = [&](const Value& so_far, const Indices& at, const Indices& step) {
      return both(so_far, tree(walk.words, both, [&](int number) {
                    const Clamped word = word_of(walk, at[1], step[0], number, lane_of(at));
                    const auto member = [&](int i) { return element(row_of(at), word.index * extent.width + i); };
                    return Halide::select(word.exists, tree(extent.width, both, member), neutral);
                  }));
    };
    const Tensor own = pipeline_.reduce(name + "_own", dtype, axes, {{"step", walk.steps}}, neutral, add_words);
    Tensor shared = pipeline_.map(name + "_lanes", dtype, axes, own);

    // Two short trees take fewer barriers than halving does, and no more time.
    const int64_t groups = lanes_ <= 16 ? lanes_ : lanes_ <= 64 ? 8 : 16;
    if (groups < lanes_) {
      shared =
          pipeline_.map(name + "_groups", dtype, thread_axes(extent.splits, {"lane", groups}), [&](const Indices& at) {
            return tree(ceil_divide(lanes_, groups), both, [&](int turn) {
              const Value lane = lane_of(at) + turn * static_cast<int>(groups);
              const Clamped read = clamped(pipeline_, lane, lanes_, std::max(lanes_, (turn + 1) * groups));
              return Halide::select(read.exists, shared(thread_at(row_of(at), at[1], read.index)), neutral);
            });
          });
    }
    folds_.push_back({name, launch, groups < lanes_});
    return pipeline_.map(name, dtype, {blocks_, {"split", extent.splits}, {"row", rows_}}, [&](const Indices& at) {
      return finish(tree(groups, both, [&](int lane) { return shared(thread_at({at[0], at[2]}, at[1], lane)); }));
    });
  }

  Statistic fold_in_block(const std::string& name, const Operation& operation, const Extent& extent,
                          const Element& element, const Finish& finish, const std::string& launch) {
    const Tensor result = define_fold(name, operation, extent, element, finish, launch);
    return [result](const Row& row) { return result({row.block, 0, row.within}); };
  }

  Tensor fold_in_launch(const std::string& name, const Operation& operation, const Extent& extent,
                        const Element& element, const Finish& finish) {
    return define_fold(name, operation, extent, element, finish, name);
  }

  void schedule() {
    schedule_.stage("out").bind("block", Among::kBlocks).bind("split", Among::kBlocks);
    for (const Fold& fold : folds_) {
      const Stage launch = schedule_.stage(fold.launch);
      Stage result = schedule_.stage(fold.name);
      if (fold.launch == fold.name) {
        result.bind("block", Among::kBlocks).bind("split", Among::kBlocks);
      } else {
        result.compute_tile_at(launch, "split", 2);
      }
      result.bind("row", Among::kThreads);
      if (fold.has_groups) bind_threads(schedule_.stage(fold.name + "_groups").compute_tile_at(launch, "split", 2));
      Stage lanes = schedule_.stage(fold.name + "_lanes");
      bind_threads(lanes.compute_tile_at(launch, "split", 2));
      schedule_.stage(fold.name + "_own").compute_tile_at(lanes, lanes.definition().axes.back().name, 4);
    }
  }

  FusedCall& call_;
  Pipeline& pipeline_;
  Schedule& schedule_;
  Tensor input_;
  bool is_reduction_;
  AxisGroup along_, across_;
  Dim length_;
  bool rows_are_neighbours_ = false;
  int width_ = 1;
  int64_t lanes_ = 1, rows_ = 1;
  Axis blocks_;
  Dim splits_;
  std::vector<Fold> folds_;
};

bool softmax(FusedCall& call) {
  const auto& attrs = call.head().attrs.as<SoftmaxAttrs>();
  RowKernel kernel(call, [&](int axis) { return axis == attrs.axis; }, false);
  const Element x = [&](const Row& row, const Value& column) { return kernel.input(row, column); };
  // This maximum may drop a NaN, which still reaches every result through the sum.
  const Operation larger{Halide::Float(32).min(),
                         [](const Value& a, const Value& b) { return Halide::select(b < a, a, b); }};
  const Statistic peak = kernel.fold("peak", larger, x, std::identity());
  const Element shifted = [&](const Row& row, const Value& column) { return x(row, column) - peak(row); };
  const Element power = [&](const Row& row, const Value& column) { return topi::exp(shifted(row, column)); };
  const Statistic scale = kernel.fold("scale", operation_of(Reducer::kSum), power, [&](const Value& sum) {
    return attrs.logarithm ? libm("log", {sum}) : 1.0F / sum;
  });
  kernel.finish([&](const Row& row, const Value& column) {
    return attrs.logarithm ? shifted(row, column) - scale(row) : power(row, column) * scale(row);
  });
  return true;
}

bool normalize(FusedCall& call) {
  const float epsilon = call.head().attrs.as<NormalizeAttrs>().epsilon;
  RowKernel kernel(call, [&](int axis) { return axis == call.head().result().rank() - 1; }, false);
  const Element x = [&](const Row& row, const Value& column) { return kernel.input(row, column); };
  Element centred = x;
  if (call.head().is("normalize")) {
    const Statistic mean =
        kernel.fold("mean", operation_of(Reducer::kSum), x, [&](const Value& sum) { return sum / kernel.length(); });
    centred = [&x, mean](const Row& row, const Value& column) { return x(row, column) - mean(row); };
  }
  const Statistic scale = kernel.fold(
      "scale", operation_of(Reducer::kSum),
      [&](const Row& row, const Value& column) { return centred(row, column) * centred(row, column); },
      [&](const Value& sum) { return 1.0F / Halide::sqrt(sum / kernel.length() + epsilon); });
  kernel.finish([&](const Row& row, const Value& column) { return centred(row, column) * scale(row); });
  return true;
}

bool reduce(FusedCall& call) {
  const auto& attrs = call.head().attrs.as<ReduceAttrs>();
  if (!std::ranges::all_of(attrs.reduced, &Dim::is_static)) return false;
  const auto is_reduced = [&](int axis) { return !attrs.reduced[axis].is(0); };
  const Expr& input = call.head().args[0];
  Dim length = 1;
  for (int axis = 0; axis < input.rank(); ++axis) length = length * (is_reduced(axis) ? input.dim(axis) : 1);
  // One thread is enough for a short row.
  constexpr int64_t kShortest = 16;
  if (length.value_or(kShortest) < kShortest && !call.is_named_by_trace()) return false;

  RowKernel kernel(call, is_reduced, true);
  kernel.finish(kernel.fold(
      "total", operation_of(attrs.reducer, call.head().result().dtype()),
      [&](const Row& row, const Value& column) { return kernel.input(row, column); },
      [&](const Value& sum) { return attrs.reducer == Reducer::kMean ? sum / kernel.length() : sum; }));
  return true;
}

KILN_VARIANT("softmax", "gpu_softmax", 10, softmax).on_gpu();
KILN_VARIANT("normalize", "gpu_normalize", 10, normalize).on_gpu();
KILN_VARIANT("normalize_rms", "gpu_normalize_rms", 10, normalize).on_gpu();
KILN_VARIANT("reduce", "gpu_reduce", 10, reduce).on_gpu();
KILN_VARIANT("integer_sum", "gpu_integer_sum", 10, reduce).on_gpu().of_any_type();

}  // namespace
}  // namespace kiln::topi::gpu
