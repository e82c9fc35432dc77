// Matrix products and convolutions on an accelerator's multiplier.
//
//   for each block of rows:          left      the block's rows, converted and padded by the CPU
//     for each panel of columns:     sum       row_tiles x column_tiles accumulators, cleared
//       for each step of the depth:  left_tile, right_tile are loaded, and each pair is multiplied into the sum
//                                    result    the sum, stored back
//                                    out       the fused elementwise calls, on the CPU
#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "topi/accel/matrices.h"
#include "topi/accel/offload.h"

namespace kiln::topi {
namespace {

constexpr int64_t kMostTiles = 4;
/// What a size that is not known counts as.
constexpr int64_t kLikelySize = 128;
/// With fewer blocks of rows than this, the threads share the panels too.
constexpr int64_t kEnoughBlocks = 8;
constexpr int64_t kProductsWorthThreads = 1 << 20;

/// Rounds to the nearest, ties to even, and keeps a NaN a NaN. `choose` is a select, for Values and for numbers.
template <typename Bits, typename Choose>
Bits bfloat16_bits(const Bits& bits, const Choose& choose) {
  return choose((bits & 0x7fffffff) > 0x7f800000, bits >> 16 | 0x40, (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

Value narrowed(const Value& element, DType dtype) {
  if (dtype != DType::kBF16) return element;
  const auto choose = [](const Value& test, const Value& a, const Value& b) { return Halide::select(test, a, b); };
  return Halide::cast<uint16_t>(bfloat16_bits(Halide::reinterpret<uint32_t>(element), choose));
}

void store_narrowed(const std::byte* from, DType dtype, std::byte* to) {
  if (dtype != DType::kBF16) {
    std::memcpy(to, from, byte_size(dtype));
    return;
  }
  uint32_t bits = 0;
  std::memcpy(&bits, from, sizeof bits);
  const auto half =
      static_cast<uint16_t>(bfloat16_bits(bits, [](bool test, uint32_t a, uint32_t b) { return test ? a : b; }));
  std::memcpy(to, &half, sizeof half);
}

Value widened(const Value& element, DType from, DType to) {
  if (from == DType::kBF16) return Halide::reinterpret<float>(Halide::cast<uint32_t>(element) << 16);
  return Halide::cast(halide_type(to), element);
}

bool fits_on_chip(const accel::Recipe& recipe, int64_t row_tiles, int64_t column_tiles) {
  std::map<const Accelerator::Memory*, int64_t> bytes;
  bytes[recipe.left.memory] += row_tiles * recipe.left.bytes();
  bytes[recipe.right.memory] += column_tiles * recipe.right.bytes();
  bytes[recipe.result.memory] += row_tiles * column_tiles * recipe.result.bytes();
  return std::ranges::all_of(bytes, [](const auto& use) { return use.second <= use.first->bytes; });
}

class OffloadedProduct {
 public:
  OffloadedProduct(FusedCall& call, const accel::Recipe& recipe)
      : call_(call), pipeline_(call.pipeline()), recipe_(recipe), matrices_(call) {
    choose_tiles();
    batches_ = {"batch", matrices_.batch};
    blocks_ = {"block", ceil_div(matrices_.rows, row_tiles_.extent * recipe.result.rows)};
    panels_ = {"panel", ceil_div(matrices_.columns, column_tiles_.extent * recipe.result.columns)};
    steps_ = {"step", ceil_div(matrices_.depth, recipe.left.columns)};
  }

  void build() {
    const Tensor left = define_left_tile();
    const Tensor right = define_right_tile();
    define_output(define_sum(left, right));
    schedule_on_chip(schedule_host());
  }

 private:
  /// As many accumulators as fit, unless fewer take fewer intrinsics in all.
  void choose_tiles() {
    const auto count = [](const Dim& size, int64_t each) { return ceil_div(size.value_or(kLikelySize), each).value(); };
    int64_t best_rows = 1, best_columns = 1, least = Dim::kHighest;
    for (int64_t rows = 1; rows <= kMostTiles; ++rows) {
      for (int64_t columns = 1; columns <= kMostTiles && fits_on_chip(recipe_, rows, columns); ++columns) {
        const int64_t cost = count(matrices_.rows, rows * recipe_.result.rows) *
                             count(matrices_.columns, columns * recipe_.result.columns) *
                             (rows * columns + rows + columns);
        if (cost < least) std::tie(least, best_rows, best_columns) = std::tuple(cost, rows, columns);
      }
    }
    // The tuner is offered only counts that fit on chip. A user's schedule may ask for more, so that it gets the error
    // that says by how much the memory overflows.
    Schedule& schedule = call_.schedule();
    const auto choices = [&](const auto& fits) {
      Ints all{1};
      while (all.back() < kMostTiles && (!schedule.wanted().is_approximate || fits(all.back() + 1))) {
        all.push_back(all.back() + 1);
      }
      return all;
    };
    const int64_t rows =
        schedule.knob("row_tiles", best_rows, choices([&](int64_t n) { return fits_on_chip(recipe_, n, 1); }));
    const auto fits_beside = [&](int64_t n) { return fits_on_chip(recipe_, rows, n); };
    while (best_columns > 1 && !fits_beside(best_columns)) --best_columns;
    row_tiles_ = {"i", rows};
    column_tiles_ = {"j", schedule.knob("column_tiles", best_columns, choices(fits_beside))};
  }

  [[nodiscard]] Value row_of(const Value& block, const Value& within) const {
    return block * pipeline_.index(row_tiles_.extent * recipe_.result.rows) + within;
  }

  /// A tile that would pass the last column moves back to end there, so that its stores need no mask.
  [[nodiscard]] Value column_of(const Value& panel, const Value& tile, const Value& within) const {
    const int64_t width = recipe_.result.columns;
    const Value first = (panel * pipeline_.index(column_tiles_.extent) + tile) * static_cast<int>(width);
    if (!matrices_.columns.is_static() || panels_.extent * column_tiles_.extent * width == matrices_.columns) {
      return first + within;
    }
    return Halide::min(first, pipeline_.index(max(matrices_.columns - width, 0))) + within;
  }

  /// The column of the weights that each place in each tile holds, with a last tile moved back as above.
  [[nodiscard]] Ints packed_columns() const {
    const int64_t width = recipe_.result.columns, count = matrices_.columns.value();
    Ints columns((panels_.extent * column_tiles_.extent * width).value());
    for (int64_t i = 0; i < std::ssize(columns); ++i) {
      columns[i] = std::min(std::min(i - i % width, std::max<int64_t>(count - width, 0)) + i % width, count - 1);
    }
    return columns;
  }

  Tensor define_left_tile() {
    const accel::Tile& tile = recipe_.left;
    const Axes axes{batches_, blocks_, {"row", row_tiles_.extent * tile.rows}, {"k", steps_.extent * tile.columns}};
    const Tensor left = pipeline_.map("left", tile.dtype, axes, [&](const Indices& at) {
      const Value row = Halide::min(row_of(at[1], at[2]), pipeline_.index(matrices_.rows) - 1);
      return narrowed(matrices_.left(at[0], row, at[3]), tile.dtype);
    });
    const Axes tile_axes{batches_, blocks_, steps_, row_tiles_, {"r", tile.rows}, {"c", tile.columns}};
    return pipeline_.map("left_tile", tile.dtype, tile_axes, [&](const Indices& at) {
      return left(
          {at[0], at[1], at[3] * static_cast<int>(tile.rows) + at[4], at[2] * static_cast<int>(tile.columns) + at[5]});
    });
  }

  Tensor pack_weights(const Axes& axes) {
    const accel::Tile& tile = recipe_.right;
    const int64_t group = recipe_.interleave(), depth = recipe_.left.columns, width = recipe_.result.columns;
    const int64_t steps = steps_.extent.value(), across = column_tiles_.extent.value();
    const int64_t stride = matrices_.weight_column_stride();
    const auto write = [=, source = call_.head().args[1], columns = packed_columns(),
                        offsets = matrices_.weight_offsets(steps * depth)](std::byte* packed) {
      const int64_t from_bytes = byte_size(source.dtype()), to_bytes = byte_size(tile.dtype);
      std::memset(packed, 0, columns.size() * offsets.size() * to_bytes);
      for (int64_t i = 0; i < std::ssize(columns); ++i) {
        const int64_t panel = i / width / across, j = i / width % across;
        for (int64_t step = 0; step < steps; ++step) {
          const int64_t corner = ((panel * steps + step) * across + j) * depth * width + i % width * group;
          for (int64_t r = 0, k = step * depth; r < tile.rows; ++r) {
            for (int64_t p = 0; p < group; ++p, ++k) {
              if (offsets[k] < 0) continue;
              store_narrowed(source.bytes().view.data() + (offsets[k] + columns[i] * stride) * from_bytes, tile.dtype,
                             packed + (corner + r * tile.columns + p) * to_bytes);
            }
          }
        }
      }
    };
    TensorType type{tile.dtype, {}};
    for (const Axis& axis : axes) type.shape.push_back(axis.extent);
    return call_.packed_bytes(1, fmt::format("accelerator tiles in groups of {}, stride {}", group, stride), type,
                              write);
  }

  Tensor define_right_tile() {
    const accel::Tile& tile = recipe_.right;
    const auto group = static_cast<int>(recipe_.interleave());
    const Axes axes{batches_, panels_, steps_, column_tiles_, {"r", tile.rows}, {"c", tile.columns}};
    const auto element = [&](const Indices& at) {
      const Value k = (at[2] * static_cast<int>(tile.rows) + at[4]) * group + at[5] % group;
      const Value column = Halide::min(column_of(at[1], at[3], at[5] / group), pipeline_.index(matrices_.columns) - 1);
      return narrowed(matrices_.right(at[0], k, column), tile.dtype);
    };
    const Tensor right =
        matrices_.has_weights() ? pack_weights(axes) : pipeline_.map("right", tile.dtype, axes, element);
    return pipeline_.map("right_tile", tile.dtype, axes, right);
  }

  Tensor define_sum(const Tensor& left, const Tensor& right) {
    const accel::Tile& tile = recipe_.result;
    const auto group = static_cast<int>(recipe_.interleave());
    const Axis m{"m", tile.rows}, n{"n", tile.columns};
    Axes domain{steps_, {"k", recipe_.right.rows}};
    if (group > 1) domain.push_back({"p", group});
    const auto step = [&](const Value& so_far, const Indices& at, const Indices& point) {
      const auto grouped = [&](const Value& index) { return group > 1 ? index * group + point[2] : index; };
      const Value a = left({at[0], at[1], point[0], at[3], at[5], grouped(point[1])});
      const Value b = right({at[0], at[2], point[0], at[4], point[1], grouped(at[6])});
      return so_far + widened(a, recipe_.left.dtype, tile.dtype) * widened(b, recipe_.right.dtype, tile.dtype);
    };
    const Axes axes{batches_, blocks_, panels_, row_tiles_, column_tiles_, m, n};
    return pipeline_.map("result", tile.dtype, axes, pipeline_.reduce("sum", tile.dtype, axes, domain, 0, step));
  }

  /// The multiplier knows no zero point, so zero * sum(w) is taken from each column afterwards.
  Tensor pack_column_sums() {
    const int64_t stride = matrices_.weight_column_stride();
    const auto write = [stride, source = call_.head().args[1], columns = packed_columns(),
                        offsets = matrices_.weight_offsets(matrices_.depth.value())](std::byte* packed) {
      const std::span<const int8_t> weights = source.elements<int8_t>();
      auto* sums = reinterpret_cast<uint32_t*>(packed);
      for (const int64_t column : columns) {
        uint32_t sum = 0;
        for (const int64_t offset : offsets) sum += offset < 0 ? 0 : weights[offset + column * stride];
        *sums++ = sum;
      }
    };
    return call_.packed_bytes(1, fmt::format("accelerator column sums, stride {}", stride),
                              {DType::kI32, {panels_.extent, column_tiles_.extent, recipe_.result.columns}}, write);
  }

  void define_output(const Tensor& result) {
    const accel::Tile& tile = recipe_.result;
    const Value& zero = matrices_.zero_point();
    const Tensor column_sums = zero.defined() ? pack_column_sums() : Tensor();
    const Axis lanes{"n", std::min(matrices_.columns.value_or(tile.columns), tile.columns)};
    const Axes domain{batches_, blocks_, panels_, row_tiles_, {"m", tile.rows}, column_tiles_, lanes};
    call_.tiled_output(domain, [&](const Indices& at) {
      const Value row = row_of(at[1], at[3] * static_cast<int>(tile.rows) + at[4]);
      const Value column = column_of(at[2], at[5], at[6]);
      Write write{.at = matrices_.result_position(at[0], row, column),
                  .value = result({at[0], at[1], at[2], at[3], at[5], at[4], at[6]}),
                  .condition = row < pipeline_.index(matrices_.rows)};
      if (zero.defined()) write.value -= Halide::cast<int32_t>(zero) * column_sums({at[2], at[5], at[6]});
      if (!matrices_.columns.is_static())
        write.condition = write.condition && column < pipeline_.index(matrices_.columns);
      return write;
    });
  }

  /// Whether the threads can share out whole products, so that only one's padded operands are held at a time.
  [[nodiscard]] bool has_many_batches() const {
    const Dim fewest = matrices_.batch.substitute([](const Dim&) { return std::optional<Dim>(1); });
    return fewest.value_or(1) >= kEnoughBlocks || (!matrices_.batch.is_static() && blocks_.extent.is(1));
  }

  /// Gives the loop of `out` that runs once for each panel.
  std::string schedule_host() {
    Schedule& schedule = call_.schedule();
    const Dim products = matrices_.batch * matrices_.rows * matrices_.columns;
    const bool is_large =
        products.value_or(kProductsWorthThreads) >= kProductsWorthThreads / matrices_.depth.value_or(1);
    const bool has_few_blocks = (batches_.extent * blocks_.extent).value_or(kEnoughBlocks) < kEnoughBlocks;
    const bool shares_panels = schedule.step_knob("shares_panels", is_large && has_few_blocks ? 1 : 0, {0, 1}) != 0;

    Stage out = schedule.stage("out");
    Stage left = schedule.stage("left");
    if (out.definition().domain.back().extent.value() > 1) out.vectorize("n");
    if (matrices_.lanes > 1) {
      const Tail tail = safe_tail(steps_.extent * recipe_.left.columns, matrices_.lanes, false);
      left.split("k", "vector", "lane", matrices_.lanes, tail).vectorize("lane");
    }
    const bool by_batch = !shares_panels && has_many_batches();
    if (by_batch) {
      if (is_large) out.parallel("batch");
      left.compute_tile_at(out, "block", 2);
    } else if (shares_panels) {
      out.fuse("batch", "block", "rows").fuse("rows", "panel", "task").parallel("task");
      left.fuse("batch", "block", "rows").fuse("rows", "row", "task").parallel("task");
    } else {
      out.fuse("batch", "block", "rows");
      if (is_large) out.parallel("rows");
      left.compute_tile_at(out, "rows", 2);
    }
    if (!matrices_.has_weights()) {
      Stage right = schedule.stage("right");
      right.split("c", "n", "p", recipe_.interleave(), Tail::kNone).unroll({"p"}).vectorize("n");
      if (by_batch) {
        right.compute_tile_at(out, "batch", 1);
      } else if (is_large) {
        right.fuse("batch", "panel", "task").parallel("task");
      }
    }
    return shares_panels ? "task" : "panel";
  }

  void schedule_on_chip(const std::string& panel_loop) {
    Schedule& schedule = call_.schedule();
    const Stage out = schedule.stage("out");
    const bool unrolls = recipe_.left.memory->constant_addresses || recipe_.right.memory->constant_addresses ||
                         recipe_.result.memory->constant_addresses;
    const auto each_tile = [&](Stage stage, const Names& tiles, const std::string& loop,
                               const accel::Instruction* with) {
      if (unrolls) stage.unroll(tiles);
      stage.tensorize(loop, with->name);
    };
    Stage sum = schedule.stage("sum");
    Names order{"step", "i", "j", "m", "n", "k"};
    if (recipe_.interleave() > 1) order.emplace_back("p");
    sum.compute_tile_at(out, panel_loop, 3).store_in(recipe_.result.memory->name).reorder(order);
    each_tile(sum.initial(), {"i", "j"}, "m", recipe_.clear);
    each_tile(sum, {"i", "j"}, "m", recipe_.multiply);
    for (const auto& [name, tiles, tile] :
         {std::tuple("left_tile", "i", &recipe_.left), std::tuple("right_tile", "j", &recipe_.right)}) {
      each_tile(schedule.stage(name).compute_tile_at(sum, "step", 3).store_in(tile->memory->name), {tiles}, "r",
                tile->copy);
    }
    each_tile(schedule.stage("result").compute_tile_at(out, panel_loop, 3), {"i", "j"}, "m", recipe_.result.copy);
  }

  FusedCall& call_;
  Pipeline& pipeline_;
  const accel::Recipe& recipe_;
  Matrices matrices_;
  Axis batches_, blocks_, panels_, steps_, row_tiles_, column_tiles_;
};

}  // namespace

void build_product(FusedCall& call, const accel::Recipe& recipe) { OffloadedProduct(call, recipe).build(); }

}  // namespace kiln::topi
