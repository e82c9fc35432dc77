#pragma once
// Operators that resample a tensor on a regular grid.

#include "ir/builder.h"

namespace kiln {

enum class Interpolation : uint8_t { kNearest, kLinear, kCubic };
KILN_ENUM_NAMES(Interpolation, "nearest", "linear", "cubic")

/// Where an element of the result lies in the input: ONNX's coordinate_transformation_mode.
enum class Coordinates : uint8_t {
  kHalfPixel,
  kHalfPixelSymmetric,
  kPytorchHalfPixel,
  kAlignCorners,
  kAsymmetric,
  kHalfPixelForNearest,
  kCrop,
};
KILN_ENUM_NAMES(Coordinates, "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                "tf_half_pixel_for_nn", "tf_crop_and_resize")

/// Which neighbour is the nearest. kByScale is the rule before opset 11: floor when enlarging, and ceil when shrinking.
enum class NearestRule : uint8_t { kPreferFloor, kPreferCeil, kFloor, kCeil, kByScale };
KILN_ENUM_NAMES(NearestRule, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "by_scale")

struct UpsamplingAttrs : dmlc::Parameter<UpsamplingAttrs> {
  float scale = 1;
  Dim height, width;
  Interpolation method = Interpolation::kNearest;
  Coordinates coordinates = Coordinates::kAsymmetric;
  NearestRule nearest = NearestRule::kFloor;
  DMLC_DECLARE_PARAMETER(UpsamplingAttrs) {
    DMLC_DECLARE_FIELD(scale).describe("The factor on both H and W.");
    DMLC_DECLARE_FIELD(height).describe("The result's height.");
    DMLC_DECLARE_FIELD(width).describe("The result's width.");
    DMLC_DECLARE_FIELD(method).set_default(Interpolation::kNearest).describe("Nearest or linear.");
    DMLC_DECLARE_FIELD(coordinates).set_default(Coordinates::kAsymmetric).describe("Where a pixel lies in the input.");
    DMLC_DECLARE_FIELD(nearest).set_default(NearestRule::kFloor).describe("Which neighbour is the nearest.");
  }
};

struct ResizeAttrs : dmlc::Parameter<ResizeAttrs> {
  int axis = 0;
  Dim size;
  Interpolation method = Interpolation::kNearest;
  Coordinates coordinates = Coordinates::kAsymmetric;
  NearestRule nearest = NearestRule::kFloor;
  float cubic_a = -0.75F;
  bool antialias = false;
  bool exclude_outside = false;
  float extrapolation = 0;
  DMLC_DECLARE_PARAMETER(ResizeAttrs) {
    DMLC_DECLARE_FIELD(axis).set_lower_bound(0).describe("The axis resized.");
    DMLC_DECLARE_FIELD(size).describe("Its size in the result.");
    DMLC_DECLARE_FIELD(method).set_default(Interpolation::kNearest).describe("How neighbours combine.");
    DMLC_DECLARE_FIELD(coordinates).set_default(Coordinates::kAsymmetric).describe("Where a pixel lies in the input.");
    DMLC_DECLARE_FIELD(nearest).set_default(NearestRule::kFloor).describe("Which neighbour is the nearest.");
    DMLC_DECLARE_FIELD(cubic_a).set_default(-0.75F).describe("The cubic filter's slope at distance 1.");
    DMLC_DECLARE_FIELD(antialias).set_default(false).describe("Whether the filter widens when shrinking.");
    DMLC_DECLARE_FIELD(exclude_outside).set_default(false).describe("Whether taps past the border weigh nothing.");
    DMLC_DECLARE_FIELD(extrapolation).set_default(0).describe("The result where a crop leaves the input.");
  }
};

}  // namespace kiln
