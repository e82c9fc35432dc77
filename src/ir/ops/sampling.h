#pragma once
// Operators that read an image at positions given as data. Images are channels-last, and positions are in pixels, with
// the centre of the first at 0.
//
//   sample(x, positions)   x is [N, spatial..., C] and positions [N, P, spatial rank], in the order of the axes;
//                          gives [N, P, C]
//   roi_align(x, images, corners, bins, counts)
//       x is [N, H, W, C], and images is i64[R]. The others are [R, 2], with x before y: each region's first corner,
//       the size of one of its bins, and how many samples a bin takes. Gives [R, height, width, C].
//   roi_pool(x, images, rows, columns)
//       As roi_align, with its attributes, but each bin is the maximum of whole pixels, or 0 if it has none. rows is
//       i32[R, 2, height] and columns i32[R, 2, width]: where each bin starts, then where it ends.
//   fold_patches(x)        x is [N, C, taps..., windows...]; adds each window back where a convolution would read it,
//                          and gives [N, C, sizes...]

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
