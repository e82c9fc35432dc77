// Depthwise convolution in integers. No sum runs across channels, so the members of a word are neighbouring taps of a
// row. For a strip of rows and a vector of channels, a copy holds the word that starts at each column.
#include <algorithm>
#include <numeric>

#include "topi/cpu/threads.h"
#include "topi/cpu/window.h"
#include "topi/int8/product.h"

namespace kiln::topi::int8 {
namespace {

/// Pixels in a tile: enough to share each load of weights, and few enough for the registers.
int64_t usual_pixels(const Dim& width, int64_t most) {
  const auto cost = [&](int64_t pixels) {
    // In an odd number, none can share words.
    return ceil_divide(width.value_or(64), pixels) * (pixels + 1) *
           (pixels % 2 == 0 && width.value_or(1) % 2 == 0 ? 3 : 4);
  };
  int64_t best = 1;
  for (int64_t pixels = 2; pixels <= std::min(most, width.value_or(most)); ++pixels) {
    if (cost(pixels) <= cost(best)) best = pixels;
  }
  return best;
}

/// Words may have room to spare, as one of four members has for three taps. Then neighbouring pixels read the same
/// words, each with its own shifted copy of the weights. Gives how many do.
int64_t count_sharers(const WindowAxis& x, int64_t room, int64_t pixels) {
  if (x.dilation > 1 || !x.output.is_static()) return 1;
  int64_t sharers = (room - x.taps) / x.stride + 1;
  while (pixels % sharers != 0 || x.output.value() % sharers != 0) --sharers;
  return sharers;
}

/// Rows in a strip: enough that few are copied twice, and as many more as the first-level cache holds.
int64_t usual_rows(const Conv2d& conv, int64_t row_bytes, const Target& target) {
  const int64_t height = conv.likely(conv.y.output);
  const int64_t rows = std::max(target.l1_bytes / (row_bytes * conv.y.stride), 4 * conv.y.taps / conv.y.stride + 1);
  return ceil_divide(height, ceil_divide(height, rows));
}

bool depthwise(FusedCall& call) {
  constexpr int64_t kMostUnrolledWords = 7;
  const std::optional<Conv2d> found = Conv2d::from(call.head());
  if (!found || found->groups == 1 || found->groups != found->channels || found->filters != found->channels)
    return false;
  const Conv2d& conv = *found;
  if (conv.is_mostly_gaps()) return false;
  Pipeline& pipeline = call.pipeline();
  Schedule& schedule = call.schedule();
  IntegerProduct product(call, arithmetic_for(call.target(), call.head().args[1].dtype()));
  const int64_t members = product.arithmetic().members;
  const int64_t words = ceil_divide(conv.x.taps, members);

  const int64_t float_lanes = call.target().float_lanes();
  // Sixteen channels narrow to a whole register of bytes.
  const int64_t usual_vectors = conv.channels >= 16 ? std::max<int64_t>(16 / float_lanes, 1) : 1;
  const int64_t vectors = schedule.knob("vectors", usual_vectors, {1, 2, 4});
  const int64_t lanes = vectors * float_lanes;
  const int64_t most_pixels = std::clamp<int64_t>((call.target().vector_registers() - 2) / vectors - 2, 2, 8);
  const int64_t pixels = schedule.knob("pixels", usual_pixels(conv.x.output, most_pixels), {1, 2, 3, 4, most_pixels});
  const int64_t sharers = count_sharers(conv.x, words * members, pixels);
  // Only the columns at which some word starts are copied.
  const int64_t stride = sharers * conv.x.stride;
  const int64_t pitch = words == 1 ? stride : std::gcd(stride, members * conv.x.dilation);
  const int64_t pixel_step = stride / pitch;
  const int64_t word_step = members * conv.x.dilation / pitch;
  const auto starts = [&](const Dim& width) {
    return (ceil_div(width, sharers) - 1) * pixel_step + (words - 1) * word_step + 1;
  };
  const int64_t usual = usual_rows(conv, starts(conv.likely(conv.x.output)).value() * lanes * 4, call.target());
  const int64_t rows = schedule.knob("strip_rows", usual, piece_sizes(conv.likely(conv.y.output), usual));
  const Columns channels{conv.channels, {pixels, 1, lanes}};

  WeightLayout layout{.columns = channels, .column_stride = conv.y.taps * conv.x.taps};
  for (int64_t shift = 0; shift < stride; shift += conv.x.stride) {
    for (int64_t ky = 0; ky < conv.y.taps; ++ky) {
      for (int64_t kx = -shift; kx < words * members - shift; ++kx)
        layout.offsets.push_back(kx >= 0 && kx < conv.x.taps ? ky * conv.x.taps + kx : kNoWeight);
    }
  }
  product.expect_copies(sharers);
  product.pack(layout);

  const Tensor input = call.operand(0);
  const Axis images{"image", conv.batch}, strips{"strip", ceil_div(conv.y.output, rows)},
      panels{"panel", channels.panels()};
  const Tensor padded = pipeline.map(
      "padded", product.arithmetic().input,
      {images,
       strips,
       panels,
       {"y", conv.y.span(rows)},
       {"x", starts(conv.x.output)},
       {"lane", lanes},
       {"member", members}},
      [&](const Indices& at) {
        const Value y = conv.y.source(pipeline, at[1] * static_cast<int>(rows), 0) + at[3];
        Value channel = channels.column(at[2], 0, at[5]);
        if (conv.channels < lanes) channel = Halide::min(channel, static_cast<int>(conv.channels) - 1);
        std::vector<Value> word;
        for (int64_t member = 0; member < members; ++member) {
          if (member >= conv.x.taps + stride - conv.x.stride) {
            word.push_back(Halide::cast(product.padding().type(), 0));
            continue;
          }
          const Value x = at[4] * static_cast<int>(pitch) + pipeline.index(member * conv.x.dilation - conv.x.before);
          const Value element =
              input({at[0], conv.y.clamped(pipeline, y), conv.x.clamped(pipeline, Halide::likely(x)), channel});
          const Value value = product.padded(product.converted(element), conv.y.inside(pipeline, y));
          word.push_back(
              Halide::select(x < 0 || x >= pipeline.index(conv.x.input), product.padding(), Halide::likely(value)));
        }
        return Halide::mux(at[6], word);
      });

  Axes axes{images,         strips, panels, {"y", rows}, {"tile", ceil_div(conv.x.output, pixels)}, {"pixel", pixels},
            {"lane", lanes}};
  const auto column = [&](const Indices& at) { return row_of(pipeline, at[4], at[5], pixels, conv.x.output); };
  const auto step_of = [&](const Value& so_far, const Indices& at, const Indices& step) {
    const Value y = at[3] * static_cast<int>(conv.y.stride) + step[0] * static_cast<int>(conv.y.dilation);
    const auto shared = static_cast<int>(sharers);
    const Value start = row_of(pipeline, at[4], at[5] / shared, pixels / sharers, ceil_div(conv.x.output, sharers));
    const Value x = start * static_cast<int>(pixel_step) + step[1] * static_cast<int>(word_step);
    const Value weight_row = at[5] % shared * static_cast<int>(conv.y.taps) + step[0];
    const Value member = product.member_of(step);
    return so_far + product.term(padded({at[0], at[1], at[2], y, x, at[6], member}),
                                 {at[2], weight_row * static_cast<int>(words) + step[1], at[6]}, member);
  };
  const Tensor sum =
      pipeline.reduce("sum", DType::kI32, axes, product.with_members({{"ky", conv.y.taps}, {"kx", words}}), 0, step_of);
  axes.back().extent = channels.stored_lanes();
  call.tiled_output(axes, [&](const Indices& at) {
    const Value y = at[1] * static_cast<int>(rows) + at[3];
    return Write{.at = {at[0], y, column(at), channels.column(at[2], 0, at[6])},
                 .value = product.result(sum(at), at[2], at[6]),
                 .condition = strips.extent * rows == conv.y.output ? Value() : y < pipeline.index(conv.y.output)};
  });

  Stage out = schedule.stage("out");
  out.unroll({"pixel"}).vectorize("lane");
  out.fuse("image", "strip", "band").fuse("band", "panel", "task").parallel("task");
  schedule.stage("padded").compute_tile_at(out, "task", 3).unroll({"member"}).vectorize("lane").peel_borders("x");
  Stage sums = schedule.stage("sum");
  sums.compute_tile_at(out, "tile", 5).reorder({"ky", "kx", "pixel", "lane"}).unroll({"pixel"}).vectorize("lane");
  if (members > 1) sums.reorder({"ky", "kx", "pixel", "lane", "member"}).vectorize_reduction("member");
  if (words <= kMostUnrolledWords) sums.unroll({"kx"});
  if (words * conv.y.taps <= 3) sums.unroll({"ky"});
  sums.initial().unroll({"pixel"}).vectorize("lane");
  return true;
}

KILN_VARIANT("integer_conv", "integer_depthwise", 20, depthwise).of_any_type();

}  // namespace
}  // namespace kiln::topi::int8
