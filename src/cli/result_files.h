#pragma once
// The .npy files of `kiln run --output`.

#include <filesystem>
#include <string>
#include <vector>

#include "cli/tensors.h"
#include "entry/files.h"

namespace kiln::cli {

struct Result {
  std::string name;
  TensorView tensor;
  /// The shape that the library declares, with -1 for a size that varies.
  std::vector<int64_t> declared_shape;
  /// Empty unless it was written.
  std::filesystem::path file;
};

/// Makes the folder if it is missing, and sets each result's file. Writes none unless it may write all.
void write_results(std::vector<Result>& results, const std::filesystem::path& folder, const Paths& inputs);

}  // namespace kiln::cli
