#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kiln/error.h"
#include "tools/data/samples.h"
#include "tools/eval/text.h"

namespace kiln::eval {

using Files = std::vector<std::filesystem::path>;

/// The elements of an array of integers or bools.
std::vector<int64_t> integers_of(const NpyArray& array);

/// The right class of each sample.
class ClassLabels {
 public:
  /// From a .npy file of integers for all the samples in order, or from lines of a file's name and its class.
  static ClassLabels read(const std::filesystem::path& path, const Files& files);

  /// Whether every file is in a subfolder of `data`.
  static bool has_folders(const std::filesystem::path& data, const Files& files);
  /// A subfolder's class is its line in `names`, else its name if those are numbers, else its place in sorted order.
  /// Unset if that last rule is all there is and the model has another number of classes.
  static std::optional<ClassLabels> from_folders(const std::filesystem::path& data, const Files& files,
                                                 const std::optional<ClassNames>& names, int64_t classes);

  [[nodiscard]] const std::string& description() const { return description_; }
  [[nodiscard]] bool covers(const std::filesystem::path& file) const { return !rows_.empty() || files_.contains(file); }
  /// `index` is the sample's place among all. Throws an Error if it has no label.
  [[nodiscard]] int64_t of(const Batch::Sample& sample, int64_t index) const;
  /// Throws an Error if there were labels for more rows than that.
  void check_all_used(int64_t samples) const;

 private:
  [[nodiscard]] Error row_count_error(const std::string& samples) const;

  std::string description_;
  std::map<std::filesystem::path, int64_t> files_;
  std::vector<int64_t> rows_;
};

}  // namespace kiln::eval
