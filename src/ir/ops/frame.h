#pragma once

#include "ir/builder.h"

namespace kiln {

/// The numbered choices are the enumerators of src/runtime/frame.
struct FrameAttrs : dmlc::Parameter<FrameAttrs> {
  int64_t pixels = 0, resize = 0, multiple = 1, filter = 1;
  bool bt709 = false, full_range = false, batch = false, planar = false, bgr = false;
  List<int64_t> size, canvas;
  List<Dim> shape;
  DType dtype = DType::kF32;
  List<double> padding, mean, scale;
  DMLC_DECLARE_PARAMETER(FrameAttrs) {
    DMLC_DECLARE_FIELD(pixels).set_range(0, 8).describe(
        "From 0: RGB, BGR, RGBA, BGRA, YUYV, UYVY, NV12, NV21 and I420.");
    DMLC_DECLARE_FIELD(bt709).set_default(false).describe("Whether YUV is BT.709's, and not BT.601's.");
    DMLC_DECLARE_FIELD(full_range).set_default(false).describe("Whether YUV has levels from 0 to 255.");
    DMLC_DECLARE_FIELD(batch).set_default(false).describe("Whether the operands and the mapping have a batch axis.");
    DMLC_DECLARE_FIELD(resize).set_range(0, 4).describe(
        "From 0: not at all, stretched, by the shorter side, by that within a limit on the longer, and to fit.");
    DMLC_DECLARE_FIELD(size).describe("The two lengths that `resize` goes by.");
    DMLC_DECLARE_FIELD(canvas).describe("The canvas's height and width, or zeros for those of the resized picture.");
    DMLC_DECLARE_FIELD(multiple).set_default(1).set_lower_bound(1).describe("What the latter are rounded up to.");
    DMLC_DECLARE_FIELD(filter).set_range(0, 6).describe(
        "From 0: Pillow's nearest, bilinear and bicubic, and OpenCV's nearest, bilinear, bicubic and area.");
    DMLC_DECLARE_FIELD(shape).describe("The picture's shape. A new symbol in it takes the canvas's size.");
    DMLC_DECLARE_FIELD(dtype).describe("f32, or u8 or i8, which are rounded and clamped.");
    DMLC_DECLARE_FIELD(planar).set_default(false).describe("Whether the channels come before the rows.");
    DMLC_DECLARE_FIELD(bgr).set_default(false).describe("Whether blue comes first in the picture.");
    DMLC_DECLARE_FIELD(padding).describe("The level of padding, for each of three channels.");
    DMLC_DECLARE_FIELD(mean).describe("For each of three channels.");
    DMLC_DECLARE_FIELD(scale).describe("For each of three channels.");
  }
};

}  // namespace kiln
