#pragma once

#include <cstdint>

namespace kiln::runtime {

/// The integers of the operator prepare_frame, in order. Its reals are the padding, mean and scale of each of three
/// channels.
struct FrameCall {
  /// A FrameFormat.
  int64_t pixels, is_bt709, is_full_range;
  /// Whether the frames, regions and mappings have a batch axis.
  int64_t has_batch;
  /// A Geometry, and a Filter.
  int64_t resize, height, width, canvas_height, canvas_width, multiple, filter;
  /// The result's rank, and the rest as in Canvas.
  int64_t rank, element, channels, is_planar, is_bgr;
};

}  // namespace kiln::runtime
