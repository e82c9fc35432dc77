#pragma once
// Cameras store pixels as the sensor saw them, and say in EXIF which way up that was.

#include <string_view>

#include "data/image.h"

namespace kiln {

/// The EXIF data of a JPEG file, from its TIFF header on; empty if there is none.
std::string_view find_jpeg_exif(std::string_view file);

/// Leaves the picture as it is if `exif` is damaged or gives no orientation.
Image turn_upright(Image image, std::string_view exif);

}  // namespace kiln
