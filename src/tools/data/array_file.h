#pragma once
// Reads the arrays of a .npy or .npz file a slice at a time, so that a file may be larger than memory.

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "tools/data/npy.h"

namespace kiln {

class ArrayStream {
 public:
  /// Gives exactly that many further bytes of a .npy file, or throws.
  using Source = std::function<std::string(size_t count)>;

  ArrayStream(std::string name, Source source, size_t file_size);

  /// Its key in a .npz file; empty in a .npy file.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] NpyType type() const { return layout_.type; }
  [[nodiscard]] const std::vector<int64_t>& shape() const { return layout_.shape; }

  /// The next elements in row-major order, as many as `shape` holds.
  NpyArray read(const std::vector<int64_t>& shape);

 private:
  std::string name_;
  Source source_;
  NpyLayout layout_;
  /// Bytes that were taken from the source early.
  std::string buffer_;
  size_t used_ = 0;
  size_t unread_ = 0;
};

/// Goes by the file's content. The Error that it throws says what is wrong with "it". Arrays of a .npz file that do not
/// hold numbers are left out.
std::vector<ArrayStream> open_arrays(const std::filesystem::path& path);

}  // namespace kiln
