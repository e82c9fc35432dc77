#pragma once
// Operators that read a channels-last image at positions given as data.

#include "ir/builder.h"
#include "ir/ops/resize.h"

namespace kiln {

/// What lies outside an image. A mirror stands on the outer edge of the last pixel, or on its centre.
enum class Border : uint8_t { kZeros, kClamp, kMirrorAtEdge, kMirrorAtCenter };
KILN_ENUM_NAMES(Border, "zeros", "clamp", "mirror_at_edge", "mirror_at_center")

struct SampleAttrs : dmlc::Parameter<SampleAttrs> {
  Interpolation method = Interpolation::kLinear;
  Border border = Border::kZeros;
  DMLC_DECLARE_PARAMETER(SampleAttrs) {
    DMLC_DECLARE_FIELD(method).set_default(Interpolation::kLinear).describe("How neighbours combine.");
    DMLC_DECLARE_FIELD(border).set_default(Border::kZeros).describe("What lies outside the image.");
  }
};

struct RoiAlignAttrs : dmlc::Parameter<RoiAlignAttrs> {
  int64_t height = 1, width = 1;
  Dim most_rows, most_columns;
  bool maximum = false;
  DMLC_DECLARE_PARAMETER(RoiAlignAttrs) {
    DMLC_DECLARE_FIELD(height).describe("The rows of bins in a region.");
    DMLC_DECLARE_FIELD(width).describe("The columns of bins in a region.");
    DMLC_DECLARE_FIELD(most_rows).describe("No bin takes more rows of samples.");
    DMLC_DECLARE_FIELD(most_columns).describe("No bin takes more columns of samples.");
    DMLC_DECLARE_FIELD(maximum).set_default(false).describe("Whether a bin is its greatest term, or the mean.");
  }
};

struct FoldPatchesAttrs : dmlc::Parameter<FoldPatchesAttrs> {
  List<Dim> sizes, before;
  List<int64_t> strides, dilations;
  DMLC_DECLARE_PARAMETER(FoldPatchesAttrs) {
    DMLC_DECLARE_FIELD(sizes).describe("The result's spatial sizes.");
    DMLC_DECLARE_FIELD(before).describe("How far before the result the first window starts.");
    DMLC_DECLARE_FIELD(strides).describe("The distance between windows.");
    DMLC_DECLARE_FIELD(dilations).describe("The distance between a window's taps.");
  }
};

}  // namespace kiln
