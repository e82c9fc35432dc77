#pragma once

#include "ir/builder.h"

namespace kiln {

struct FrameAttrs : dmlc::Parameter<FrameAttrs> {
  List<Dim> resized, canvas, shape;
  int64_t filter = 1;
  bool bgr = false, rounds = false;
  List<double> padding, mean, scale;
  DMLC_DECLARE_PARAMETER(FrameAttrs) {
    DMLC_DECLARE_FIELD(resized).describe("The height and width that the frame is resized to.");
    DMLC_DECLARE_FIELD(canvas).describe("The height and width of the canvas.");
    DMLC_DECLARE_FIELD(shape).describe("The result's shape. A new symbol in it takes the canvas's size.");
    DMLC_DECLARE_FIELD(filter).set_range(0, 2).describe("0 for nearest, 1 for bilinear and 2 for bicubic.");
    DMLC_DECLARE_FIELD(bgr).set_default(false).describe("Whether blue comes first in the result.");
    DMLC_DECLARE_FIELD(rounds).set_default(false).describe("Whether the result is rounded to whole numbers.");
    DMLC_DECLARE_FIELD(padding).describe("The level of padding, for each of three channels.");
    DMLC_DECLARE_FIELD(mean).describe("For each of three channels.");
    DMLC_DECLARE_FIELD(scale).describe("For each of three channels.");
  }
};

}  // namespace kiln
