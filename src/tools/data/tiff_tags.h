#pragma once
// The tags of a TIFF file's first picture.

#include <cstddef>
#include <optional>
#include <string_view>

namespace kiln {

/// 0 past the end.
size_t read_number(std::string_view bytes, size_t at, size_t size, bool big_endian);

struct TiffTag {
  size_t count = 0;
  /// Meaningful if the tag holds one integer.
  size_t value = 0;
};

std::optional<TiffTag> find_tiff_tag(std::string_view file, size_t tag);

/// Throws an Error that names the colour space of "it", unless that is one which becomes RGB correctly.
void check_tiff_colours(std::string_view file);

}  // namespace kiln
