#include "ir/ops/frame.h"

#include <algorithm>
#include <array>
#include <bit>

#include "runtime/frame/call.h"
#include "runtime/frame/canvas.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(FrameAttrs);

namespace {

const Dim& channels_of(const FrameAttrs& attrs) { return attrs.shape.end()[attrs.planar ? -3 : -1]; }

void check_attrs(const FrameAttrs& attrs) {
  const auto are_sides = [](const List<int64_t>& sides, int64_t least) {
    return sides.size() == 2 && std::ranges::min(sides) >= least;
  };
  if (!are_sides(attrs.size, attrs.resize == 0 ? 0 : 1) || !are_sides(attrs.canvas, 0) ||
      (attrs.shape.size() != 4 && (attrs.shape.size() != 3 || attrs.batch)) ||
      !(channels_of(attrs).is(1) || channels_of(attrs).is(3)) || attrs.padding.size() != 3 || attrs.mean.size() != 3 ||
      attrs.scale.size() != 3) {
    throw error("prepare_frame needs sizes of two axes, 1 or 3 channels, and three of each number");
  }
  if (attrs.dtype != DType::kF32 && attrs.dtype != DType::kU8 && attrs.dtype != DType::kI8)
    throw error("prepare_frame gives f32, u8 or i8, not {}", attrs.dtype);
}

std::vector<TensorType> prepare_frame_relation(Relation& rel) {
  const auto& attrs = rel.attrs<FrameAttrs>();
  check_attrs(attrs);
  const TensorType& frame = rel.tensor(0);
  const int rank = frame.rank() - (attrs.batch ? 1 : 0);
  if (frame.dtype != DType::kU8 || (rank != 2 && rank != 3))
    throw error("a frame is u8[rows, bytes] or u8[rows, pixels, bytes], but this is {}", frame);
  const Shape four = attrs.batch ? Shape{attrs.shape[0], 4} : Shape{4};
  if (rel.arg_count() > 2 || (rel.arg_count() == 2 && rel.tensor(1) != TensorType{DType::kI32, four}))
    throw error("prepare_frame takes a frame, and perhaps a region of {}", TensorType{DType::kI32, four});
  return {{attrs.dtype, attrs.shape}, {DType::kF32, four}};
}

RuntimeCall call_prepare_frame(const Binding& call) {
  using enum runtime::Element;
  const auto& attrs = call.attrs.as<FrameAttrs>();
  const runtime::Element element = attrs.dtype == DType::kF32  ? kFloat
                                   : attrs.dtype == DType::kU8 ? kUnsignedByte
                                                               : kSignedByte;
  const runtime::FrameCall settings{.pixels = attrs.pixels,
                                    .is_bt709 = attrs.bt709,
                                    .is_full_range = attrs.full_range,
                                    .has_batch = attrs.batch,
                                    .resize = attrs.resize,
                                    .height = attrs.size[0],
                                    .width = attrs.size[1],
                                    .canvas_height = attrs.canvas[0],
                                    .canvas_width = attrs.canvas[1],
                                    .multiple = attrs.multiple,
                                    .filter = attrs.filter,
                                    .rank = std::ssize(attrs.shape),
                                    .element = static_cast<int64_t>(element),
                                    .channels = channels_of(attrs).value(),
                                    .is_planar = attrs.planar,
                                    .is_bgr = attrs.bgr};
  const auto integers = std::bit_cast<std::array<int64_t, sizeof(settings) / sizeof(int64_t)>>(settings);
  RuntimeCall runtime{"prepare_frame", {integers.begin(), integers.end()}};
  for (int c = 0; c < runtime::kRgb; ++c)
    runtime.reals.insert(runtime.reals.end(), {attrs.padding[c], attrs.mean[c], attrs.scale[c]});
  return runtime;
}

KILN_OP("prepare_frame", prepare_frame_relation)
    .attrs<FrameAttrs>()
    .defining_symbols()
    .runtime(call_prepare_frame)
    .describe(
        "prepare_frame(frame[, region]): Resizes a camera's frame, or the region x, y, width, height of it, and "
        "centres "
        "it on a canvas. Gives that picture as `(level - mean) * scale`, where one channel is grey, and f32[4]: the "
        "scales and offsets that take its x and y to the frame's.");

}  // namespace
}  // namespace kiln
