#pragma once
// The inputs and the output that built-in preprocessing gives a library, and how the commands feed them a picture.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/abi.h"
#include "runtime/frame/frame.h"
#include "tools/data/image.h"
#include "tools/data/npy.h"

namespace kiln {

using runtime::FrameFormat;

/// In the order of runtime::Pixels.
inline constexpr std::string_view kPixelsNames[] = {"rgb",  "bgr",  "rgba", "bgra", "yuyv",
                                                    "uyvy", "nv12", "nv21", "i420"};
inline constexpr const char *kRegionInput = "frame_region", *kMappingOutput = "frame_mapping";
inline constexpr const char *kWidthAxis = "frame_width", *kPitchAxis = "frame_pitch";

/// "nv12", or "nv12_bt709_full".
std::string to_string(FrameFormat format);

/// The name of a frame's axis of rows. It is all that says which format a library takes.
std::string rows_axis(FrameFormat format);

struct FramePort {
  FrameFormat format;
  bool has_batch = false;
};

/// Unset unless the tensor is a frame.
std::optional<FramePort> find_frame(const KilnTensorInfo& info);

/// The picture as a camera would give it: uint8[rows, pitch]. A width that YUV cannot have gets its last column twice.
NpyArray encode_frame(const Image& image, FrameFormat format);

/// The region of a whole picture of this size, for each row of `shape`, which is [4] or [rows, 4].
NpyArray whole_region(ImageSize size, std::vector<int64_t> shape);

}  // namespace kiln
