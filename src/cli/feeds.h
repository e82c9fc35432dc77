#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kiln/model.h"
#include "tools/data/npy.h"
#include "tools/data/preprocess_config.h"

namespace kiln::cli {

/// The inputs of one run.
class Feeds {
 public:
  using Shapes = std::map<std::string, std::vector<std::vector<int64_t>>>;

  /// Each argument is "name=file.npy", or just the file if the model has one input. A sequence takes one for each item,
  /// and an optional that has none is absent. With `make_up`, any other input that has none gets seeded values, in the
  /// first of its `shapes` or else a shape that is guessed. A picture in place of a .npy file is prepared as
  /// `preprocess` says.
  Feeds(const Model& model, const std::vector<std::string>& arguments, bool make_up, const Shapes& shapes = {},
        const std::optional<PreprocessConfig>& preprocess = {});
  Feeds(const Feeds&) = delete;
  Feeds& operator=(const Feeds&) = delete;

  [[nodiscard]] const std::vector<DLTensor>& tensors() const { return tensors_; }
  [[nodiscard]] const std::vector<std::filesystem::path>& files() const { return files_; }

 private:
  std::vector<NpyArray> arrays_;
  std::vector<DLTensor> tensors_;
  std::vector<std::filesystem::path> files_;
};

/// Reads the config and prints its warnings; empty for an empty path.
std::optional<PreprocessConfig> read_preprocess_flag(const std::filesystem::path& path);

}  // namespace kiln::cli
