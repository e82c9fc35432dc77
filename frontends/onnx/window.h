#pragma once
// The attributes that convolutions and pools share.

#include "frontends/onnx/converter.h"
#include "ir/compose/conv.h"

namespace kiln::onnx_frontend {

enum class AutoPad : uint8_t { kNotSet, kValid, kSameUpper, kSameLower };
AutoPad read_auto_pad(const Node& node);

/// A list attribute of `count` values from `lowest` on. If it is absent, all are `lowest`.
Ints read_window_list(const Node& node, std::string_view attribute, size_t count, int64_t lowest);
/// Reads strides, dilations and pads, and leaves auto_pad aside.
Window read_explicit_window(const Node& node, Shape taps);
/// Reads them for a window that slides over `sizes`, with the padding that auto_pad asks for.
Window read_window(const Node& node, Shape taps, const Shape& sizes);

}  // namespace kiln::onnx_frontend
