#pragma once

#include "tools/data/image.h"
#include "tools/data/preprocess.h"

namespace kiln {

/// The part of the resized picture that lies on the canvas, with the levels that Pillow's `resize` gives. Nothing that
/// is cropped off is computed, so a sliver of a picture costs no more than any other.
Image resample(const Image& image, const Framing& placement, ResizeFilter interpolation);

}  // namespace kiln
