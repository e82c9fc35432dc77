#pragma once
// Cameras store pixels as the sensor saw them, and say in EXIF which way up that was. GraphicsMagick finds that in
// JPEG and TIFF files, but not in PNG or WebP.

#include <string_view>

namespace kiln {

/// Empty if there is none.
std::string_view find_png_exif(std::string_view file);

/// From 1 to 8, as EXIF numbers them; 0 if `exif` is damaged or gives none.
int exif_orientation(std::string_view exif);

}  // namespace kiln
