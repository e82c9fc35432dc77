#pragma once
// NumPy's .npy format, versions 1 to 3.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

struct NpyType {
  /// NumPy's letter: 'f', 'i', 'u', 'b' for bool, or 'V' for bytes of a type that NumPy itself lacks, such as bfloat16.
  char kind = 'f';
  int item_size = 4;
  bool operator==(const NpyType&) const = default;
};

/// "float32", as NumPy spells types.
std::string to_string(NpyType type);

/// Row-major and little-endian, however the file had it.
struct NpyArray {
  NpyType type;
  std::vector<int64_t> shape;
  std::vector<std::byte> data;
};

/// Throws Error if `file` is not a whole array of numbers.
NpyArray parse_npy(std::string_view file);

/// What a file's header says.
struct NpyLayout {
  NpyType type;
  bool big_endian = false;
  bool column_major = false;
  std::vector<int64_t> shape;
  /// Where the elements start.
  size_t offset = 0;
};

/// The two halves of parse_npy, for reading a large file in pieces. `start` is enough of the file to hold the header,
/// and `elements` has the size that the header's shape calls for.
NpyLayout parse_npy_layout(std::string_view start, size_t file_size);
NpyArray decode_npy(const NpyLayout& header, std::string_view elements);

/// What comes before the elements in a file.
std::string npy_header(NpyType type, const std::vector<int64_t>& shape);

}  // namespace kiln
