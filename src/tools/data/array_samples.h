#pragma once

#include <filesystem>
#include <vector>

#include "tools/data/array_file.h"
#include "tools/data/preprocess.h"

namespace kiln {

/// The samples in one .npy or .npz file, as a model's inputs. Its Errors say what is wrong with "it".
class ArraySamples {
 public:
  ArraySamples(const std::filesystem::path& path, const std::vector<InputSpec>& inputs);

  [[nodiscard]] int64_t count() const { return count_; }
  /// Whether a sample is one row of a batch, as opposed to all that a run takes.
  [[nodiscard]] bool are_rows() const { return are_rows_; }
  /// An array for each input.
  std::vector<NpyArray> next();
  void skip();

 private:
  bool split_into_rows();
  bool split_into_runs(bool stacked);

  std::vector<InputSpec> inputs_;
  std::vector<ArrayStream> arrays_;
  /// Of one sample.
  std::vector<std::vector<int64_t>> shapes_;
  int64_t count_ = 0;
  bool are_rows_ = false;
};

}  // namespace kiln
