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

/// Row-major and little-endian, however the file had it.
struct NpyArray {
  NpyType type;
  std::vector<int64_t> shape;
  std::vector<std::byte> data;
};

/// Throws Error if `file` is not a whole array of numbers.
NpyArray parse_npy(std::string_view file);

/// What comes before the elements in a file.
std::string npy_header(NpyType type, const std::vector<int64_t>& shape);

}  // namespace kiln
