#pragma once

#include "runtime/frame/windows.h"
#include "tools/data/image.h"

namespace kiln {

/// The part of the resized picture that lies on the canvas, with the levels that built-in preprocessing gives. Nothing
/// that is cropped off is computed, so a sliver of a picture costs no more than any other.
Image resample(const Image& image, const runtime::Framing& placement, runtime::Filter filter);
Image resample(const runtime::Frame& frame, const runtime::Framing& placement, runtime::Filter filter);

}  // namespace kiln
