// Winograd's convolution for small square windows: a tile of outputs from a quarter or so of the multiplications. With
// stride 2 the input's four phases (even and odd rows and columns) count as further channels of a window half as wide.
// With a dilation, a tile's inputs and outputs lie that far apart.
//
// The image's tiles are taken a block at a time. A block's inputs are transformed once; then for each panel of filters
// there is one small matrix product for each point of the transform, and the results are transformed back straight
// into the epilogue. Nothing but the block and the weights passes through the caches. For floats, a
// WinogradGuard finds the tiles on which that would be inaccurate.
#include <algorithm>
#include <cmath>

#include "topi/cpu/conv.h"
#include "topi/cpu/winograd_guard.h"
#include "topi/cpu/winograd_transform.h"

namespace kiln::topi {
namespace {

runtime::WeightTransform weight_transform(const Conv2d& conv, int64_t size, const WinogradScaling& scaling) {
  const std::vector<std::vector<double>> matrix = winograd_weight_matrix(size, conv.x.phase_taps(), scaling);
  runtime::WeightTransform transform{.points = std::ssize(matrix), .taps = conv.x.taps, .stride = conv.x.stride};
  for (size_t point = 0; point < matrix.size(); ++point) std::ranges::copy(matrix[point], transform.matrix[point]);
  return transform;
}

class WinogradConv {
 public:
  WinogradConv(FusedCall& call, const Conv2d& conv, const WinogradPlan& plan, Product& product,
               const WinogradScaling& scaling)
      : call_(call),
        pipeline_(call.pipeline()),
        conv_(conv),
        plan_(plan),
        product_(product),
        scaling_(scaling),
        transform_(plan.size, conv.x.phase_taps()),
        stride_(static_cast<int>(conv.x.stride)),
        side_(static_cast<int>(transform_.points())),
        lanes_(static_cast<int>(plan.tile.lanes)),
        block_size_(static_cast<int>(plan.groups * plan.tile.rows)),
        filters_{conv.filters, plan.tile},
        grid_{conv.batch, conv.y.count_tiles(conv.y.output, plan.size), conv.x.count_tiles(conv.x.output, plan.size)},
        blocks_{"block", ceil_div(volume(grid_), block_size_)},
        panels_{"panel", filters_.panels()} {}

  void build() {
    const Tensor inputs = define_inputs();
    product_.pack_transformed(vectors_of_filters(conv_, lanes_), weight_transform(conv_, plan_.size, scaling_),
                              filters_);
    const Tensor products = define_products(inputs);
    // The integer form is exact, so only floats need the guard against inaccurate tiles.
    if (is_float(product_.arithmetic().sum)) {
      guard_.emplace(call_, conv_,
                     WinogradTiles{blocks_, plan_.groups, filters_, plan_.size, plan_.size,
                                   [this](const Value& block, const Value& tile) { return origin_of(block, tile); }});
    }
    define_output(products);
    schedule();
  }

 private:
  template <typename Element>
  [[nodiscard]] std::vector<Value> along_side(const Element& element) const {
    std::vector<Value> values;
    values.reserve(side_);
    for (int i = 0; i < side_; ++i) values.push_back(element(i));
    return values;
  }
  /// The image, and the first output row and column, of a tile. A number past the last tile gives the last tile's.
  [[nodiscard]] Indices origin_of(const Value& block, const Value& tile) const {
    Indices at = merged_position(pipeline_, grid_,
                                 Halide::min(block * block_size_ + tile, pipeline_.index(volume(grid_)) - 1), false);
    for (const int axis : {1, 2}) {
      const Value inside = Halide::unsafe_promise_clamped(at[axis], 0, pipeline_.index(grid_[axis]) - 1);
      at[axis] = (axis == 1 ? conv_.y : conv_.x).tile_origin(inside, plan_.size);
    }
    return at;
  }
  /// An element of a tile's inputs along an axis: where to read it, and whether it is real rather than padding.
  /// Most are known to be inside for every tile, and need neither a clamp nor a mask.
  [[nodiscard]] std::pair<Value, Value> locate(const WindowAxis& axis, const Value& origin, const Value& phase,
                                               int element) const {
    const int offset = element * static_cast<int>(axis.dilation);
    Value position = axis.source(pipeline_, origin + offset, phase);
    Value inside = Halide::Internal::const_true();
    Value clamped = position;
    if (less_equal(axis.before, offset * axis.stride) != 1) {
      inside = position >= 0;
      clamped = Halide::max(clamped, 0);
    }
    const Dim last_origin = axis.output.is_static() && axis.dilation == 1
                                ? (ceil_div(axis.output, plan_.size) - 1) * plan_.size
                                : axis.output - 1;
    if (less((last_origin + offset + 1) * axis.stride - 1 - axis.before, axis.input) != 1) {
      inside = inside && position < pipeline_.index(axis.input);
      clamped = Halide::clamp(position, 0, pipeline_.index(axis.input) - 1);
    }
    return {clamped, inside};
  }

  /// B^T d B, as [block, a, b, tile, phase, channel].
  Tensor define_inputs() {
    const Tensor input = call_.operand(0);
    const DType dtype = product_.arithmetic().input;
    const Axis tile{"tile", block_size_}, a{"a", side_}, b{"b", side_}, phase{"phase", int64_t{stride_} * stride_},
        channel{"channel", conv_.channels};
    const Tensor columns =
        pipeline_.map("input_columns", dtype, {blocks_, tile, phase, b, a, channel}, [&](const Indices& at) {
          const Indices origin = origin_of(at[0], at[1]);
          const Value x = Halide::mux(
              at[3], along_side([&](int i) { return locate(conv_.x, origin[2], at[2] % stride_, i).first; }));
          return Halide::mux(at[4], transform_.transform_input(along_side([&](int i) {
            const auto [y, inside] = locate(conv_.y, origin[1], at[2] / stride_, i);
            return masked(product_.converted(input({origin[0], y, x, at[5]})), inside);
          })));
        });
    return pipeline_.map("inputs", dtype, {blocks_, a, b, tile, phase, channel}, [&](const Indices& at) {
      const Indices origin = origin_of(at[0], at[3]);
      return Halide::mux(at[2], transform_.transform_input(along_side([&](int i) {
        return masked(columns({at[0], at[3], at[4], i, at[1], at[5]}),
                      locate(conv_.x, origin[2], at[4] % stride_, i).second);
      })));
    });
  }

  /// The matrix product for each point (a, b) of the transform, as [block, panel, a, b, group, row, vector, lane].
  Tensor define_products(const Tensor& inputs) {
    const Words words{conv_.channels, product_.arithmetic().members};
    const Axes axes =
        with_tile_axes({blocks_, panels_, {"a", side_}, {"b", side_}, {"group", plan_.groups}}, plan_.tile);
    const auto step_of = [&](const Value& so_far, const Indices& at, const Indices& step) {
      const Value member = product_.member_of(step);
      const Value tile = at[4] * static_cast<int>(plan_.tile.rows) + at[5];
      return so_far + product_.term(inputs({at[0], at[2], at[3], tile, step[0], words.element(step[1], member)}),
                                    {at[1], at[2] * side_ + at[3], step[0] * static_cast<int>(words.count()) + step[1],
                                     at[6] * lanes_ + at[7]},
                                    member);
    };
    const auto is_needed = [&](const Indices& at, const Indices& step) {
      Value needed;
      // Where the second phase has one tap fewer, its weights at the last point are zeros.
      if (conv_.x.taps % stride_ != 0) {
        needed = (at[2] < side_ - 1 || step[0] / stride_ == 0) && (at[3] < side_ - 1 || step[0] % stride_ == 0);
      }
      if (blocks_.extent.is_static()) return needed;
      // An image that is smaller than expected may fill little of its last block.
      const Value has_tiles =
          at[0] * block_size_ + at[4] * static_cast<int>(plan_.tile.rows) < pipeline_.index(volume(grid_));
      return needed.defined() ? has_tiles && needed : has_tiles;
    };
    const Axes depth = product_.with_members({{"phase", int64_t{stride_} * stride_}, {"k", words.count()}});
    const DType dtype = product_.arithmetic().sum;
    return pipeline_.map("products", dtype, axes, pipeline_.reduce("sum", dtype, axes, depth, 0, step_of, is_needed));
  }

  [[nodiscard]] std::vector<Value> transform_output(std::vector<Value> products) const {
    for (Value& product : products) product = Halide::cast(halide_type(scaling_.outputs), product);
    if (scaling_.last_point != 1) products.back() *= scaling_.last_point;
    return transform_.transform_output(products);
  }

  /// A^T m A.
  void define_output(const Tensor& products) {
    const Axes outer{
        blocks_, panels_, {"group", plan_.groups}, {"row", plan_.tile.rows}, {"vector", plan_.tile.vectors}};
    Axes axes = outer;
    axes.insert(axes.end(), {{"b", side_}, {"y", plan_.size}, {"lane", lanes_}});
    const Tensor columns = pipeline_.map("output_columns", scaling_.outputs, axes, [&](const Indices& at) {
      return Halide::mux(at[6], transform_output(along_side([&](int i) {
                           return products({at[0], at[1], i, at[5], at[2], at[3], at[4], at[7]});
                         })));
    });
    Axes domain = outer;
    domain.insert(domain.end(), {{"y", plan_.size},
                                 {.name = "x", .extent = plan_.size, .is_ordered = true},
                                 {"lane", filters_.stored_lanes()}});
    call_.tiled_output(domain, [&](const Indices& at) {
      const Value tile = at[2] * static_cast<int>(plan_.tile.rows) + at[3];
      const Indices origin = origin_of(at[0], tile);
      // A row is stored from its end. Columns past the image land on its last one, and are overwritten by it in turn;
      // a branch for each would keep their epilogues from overlapping.
      const Value within = static_cast<int>(plan_.size) - 1 - at[6];
      const auto apart = static_cast<int>(conv_.x.dilation);
      const Value last = pipeline_.index(conv_.x.output) - 1;
      Value x = origin[2] + within * apart;
      if (grid_[2] * plan_.size != conv_.x.output)
        x = Halide::min(x, apart == 1 ? last : last - (last - origin[2]) % apart);
      Write write{
          .at = {origin[0], origin[1] + at[5] * static_cast<int>(conv_.y.dilation), x,
                 filters_.column(at[1], at[4], at[7])},
          .value = scaling_.undo(Halide::mux(within, transform_output(along_side([&](int i) {
                                               return columns({at[0], at[1], at[2], at[3], at[4], i, at[5], at[7]});
                                             }))))};
      if (guard_) write.value = guard_->checked(write.value, {at[0], at[1], at[2], at[3], at[4], at[5], within, at[7]});
      const auto require = [&](bool always, const Value& condition) {
        if (!always) write.condition = write.condition.defined() ? write.condition && condition : condition;
      };
      require(blocks_.extent * block_size_ == volume(grid_),
              at[0] * block_size_ + tile < pipeline_.index(volume(grid_)));
      require(grid_[1] * plan_.size == conv_.y.output, write.at[1] < pipeline_.index(conv_.y.output));

      return write;
    });
  }

  void schedule() {
    Schedule& schedule = call_.schedule();
    Stage out = schedule.stage("out");
    Stage inputs = schedule.stage("inputs");
    Stage products = schedule.stage("products");
    out.unroll({"x"}).vectorize("lane");
    schedule.stage("output_columns").compute_tile_at(out, "vector", 5).unroll({"b", "y"}).vectorize("lane");

    const int64_t input_lanes = std::min(product_.input_lanes(), conv_.channels);
    inputs.split("channel", "vector", "lane", input_lanes, safe_tail(conv_.channels, input_lanes, true));
    inputs.reorder({"block", "tile", "phase", "vector", "a", "b", "lane"}).unroll({"b"}).vectorize("lane");
    schedule.stage("input_columns").compute_at(inputs, "vector").unroll({"b", "a"}).vectorize("channel");
    // A tile's points are written together, so planes a power of two apart would evict each other.
    constexpr int64_t kFloatsInLine = 16;
    inputs.pad_storage("tile", block_size_ | 1);
    const int64_t inputs_in_line = 4 * kFloatsInLine / byte_size(product_.arithmetic().input);
    if (conv_.channels * stride_ * stride_ % (8 * inputs_in_line) == 0)
      inputs.pad_storage("channel", conv_.channels + (stride_ == 1 ? inputs_in_line : input_lanes));

    if (plan_.shares_panels) {
      inputs.fuse("block", "tile", "task").parallel("task");
      if (blocks_.extent.value_or(2) > 1 && schedule.step_knob("shares_weights", 0, {0, 1}) != 0) {
        out.reorder({"panel", "block"}).fuse("panel", "block", "task").parallel("task");
      } else {
        out.fuse("block", "panel", "task").parallel("task");
      }
    } else {
      out.parallel("block");
      inputs.compute_tile_at(out, "block", 1);
    }
    products.compute_tile_at(out, plan_.shares_panels ? "task" : "panel", 2)
        .unroll({"row", "vector"})
        .vectorize("lane");
    if (block_size_ * plan_.tile.width() % (8 * kFloatsInLine) == 0) products.pad_storage("group", plan_.groups + 1);
    const int64_t panel_size = conv_.channels * stride_ * stride_ * plan_.tile.width();
    const int64_t weight_bytes = product_.panel_size() * filters_.panels() * byte_size(product_.arithmetic().weight);
    const bool streams = weight_bytes > call_.target().l2_bytes / 2;
    schedule_accumulator(schedule, products, "group", plan_.tile, streams ? product_.weight_buffer() : "", panel_size);
    if (guard_) guard_->schedule(plan_.shares_panels ? "" : "block");
  }

  FusedCall& call_;
  Pipeline& pipeline_;
  const Conv2d& conv_;
  WinogradPlan plan_;
  Product& product_;
  const WinogradScaling& scaling_;
  WinogradTransform transform_;
  int stride_, side_, lanes_, block_size_;
  Columns filters_;
  Shape grid_;
  Axis blocks_, panels_;
  std::optional<WinogradGuard> guard_;
};

bool winograd(FusedCall& call) {
  const std::optional<Conv2d> conv = Conv2d::from(call.head());
  if (!conv || !call.operand_strides(0)[3].is(1) || !suits_winograd(*conv, call.target())) return false;
  if (!has_mixed_filters(call)) return false;
  Product product(call);
  const std::optional<WinogradPlan> plan =
      plan_winograd(*conv, call, winograd_sizes(*conv), product.arithmetic(), product.arithmetic());
  if (plan) build_winograd(call, *conv, *plan, product, {});
  return plan.has_value();
}

KILN_VARIANT("conv", "winograd", 30, winograd);

}  // namespace

std::vector<std::vector<double>> winograd_weight_matrix(int64_t size, int64_t taps, const WinogradScaling& scaling) {
  std::vector<std::vector<double>> matrix = WinogradTransform(size, taps).weight_matrix();
  if (scaling.weights == 1) return matrix;
  for (std::vector<double>& row : matrix) {
    const int scale = &row == &matrix.back() ? scaling.weights / scaling.last_point : scaling.weights;
    for (double& factor : row) factor = std::round(factor * scale);
  }
  return matrix;
}

void build_winograd(FusedCall& call, const Conv2d& conv, const WinogradPlan& plan, Product& product,
                    const WinogradScaling& scaling) {
  WinogradPlan staged = plan;
  staged.tile = product.staged(plan.tile);
  WinogradConv(call, conv, staged, product, scaling).build();
}

}  // namespace kiln::topi
