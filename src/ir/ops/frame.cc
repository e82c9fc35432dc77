#include "ir/ops/frame.h"

#include "ir/ops/operands.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(FrameAttrs);

namespace {

TensorType prepare_frame_relation(Relation& rel) {
  require_operands(rel, 1);
  const TensorType& frame = rel.tensor(0);
  const auto& attrs = rel.attrs<FrameAttrs>();
  if (frame.dtype != DType::kU8 || frame.rank() != 3 || !frame[2].is(3)) {
    throw error("a frame is u8[height, width, 3], but this is {}", frame);
  }
  if (attrs.resized.size() != 2 || attrs.canvas.size() != 2 || attrs.shape.size() != 3 ||
      !(attrs.shape[2].is(1) || attrs.shape[2].is(3)) || attrs.padding.size() != 3 || attrs.mean.size() != 3 ||
      attrs.scale.size() != 3) {
    throw error("prepare_frame needs sizes of two axes, 1 or 3 channels, and three of each number");
  }
  return {DType::kF32, attrs.shape};
}

RuntimeCall call_prepare_frame(const Binding& call) {
  const auto& attrs = call.attrs.as<FrameAttrs>();
  RuntimeCall runtime{"prepare_frame",
                      {attrs.resized[0], attrs.resized[1], attrs.canvas[0], attrs.canvas[1], attrs.shape[2],
                       attrs.filter, attrs.bgr ? 1 : 0, attrs.rounds ? 1 : 0}};
  for (int c = 0; c < 3; ++c)
    runtime.reals.insert(runtime.reals.end(), {attrs.padding[c], attrs.mean[c], attrs.scale[c]});
  return runtime;
}

KILN_OP("prepare_frame", prepare_frame_relation)
    .attrs<FrameAttrs>()
    .defining_symbols()
    .runtime(call_prepare_frame)
    .describe(
        "prepare_frame(frame): Resizes an RGB frame, u8[height, width, 3], centres it on a canvas, and gives `(level - "
        "mean) * scale` as f32[canvas height, canvas width, channels]. One channel is grey.");

}  // namespace
}  // namespace kiln
