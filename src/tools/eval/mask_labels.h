#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/data/array_file.h"
#include "tools/data/samples.h"

namespace kiln::eval {

/// The right class of each pixel, row by row.
struct Mask {
  ImageSize size;
  std::vector<int64_t> classes;
};

/// The masks of a segmentation. Each is read when its sample comes.
class MaskLabels {
 public:
  using Files = std::vector<std::filesystem::path>;

  /// A file's mask is the .png or .npy file of its name in `folder`. Unset if no file has one.
  static std::optional<MaskLabels> from_folder(const std::filesystem::path& folder, const std::filesystem::path& data,
                                               const Files& files);
  /// From a .npy or .npz file with the masks of all samples in order. Unset if its arrays are not shaped like masks.
  static std::optional<MaskLabels> from_arrays(const std::filesystem::path& path);

  [[nodiscard]] const std::string& description() const { return description_; }
  [[nodiscard]] bool covers(const std::filesystem::path& file) const { return files_.empty() || files_.contains(file); }
  /// The samples must come in order.
  Mask next(const Batch::Sample& sample);
  /// Throws an Error if there were masks for more samples.
  void check_all_used() const;

 private:
  void open(const std::filesystem::path& path);

  std::string description_;
  /// By the data's file; empty if `arrays_` has them all.
  std::map<std::filesystem::path, std::filesystem::path> files_;
  /// Those with masks still to come, and how many the first has given.
  std::deque<ArrayStream> arrays_;
  int64_t given_ = 0;
};

}  // namespace kiln::eval
