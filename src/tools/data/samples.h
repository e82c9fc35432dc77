#pragma once
// Reads a folder of pictures or arrays as a model's inputs, one run's worth at a time.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kiln/abi.h"
#include "tools/data/preprocess.h"

namespace kiln {

/// Whether the name is that of a picture, a .npy or a .npz file.
bool is_data_file(const std::filesystem::path& path);

/// The pictures, .npy and .npz files in a folder and below it, sorted, without hidden ones; or `path` itself if it is a
/// file. Throws an Error if there are none.
std::vector<std::filesystem::path> list_data_files(const std::filesystem::path& path);

InputSpec input_spec(const KilnTensorInfo& info);
/// A library's inputs. Throws an Error if one is a sequence or optional.
std::vector<InputSpec> input_specs(const KilnSignature& inputs);

/// The inputs of one run.
struct Batch {
  struct Sample {
    std::filesystem::path file;
    /// Which of the file's samples this is, where an array holds several.
    int64_t row = 0;
    /// Set for a picture.
    std::optional<Framing> placement;
  };

  /// One for each input of the model.
  std::vector<NpyArray> arrays;
  /// One, unless the model's batch size is fixed and larger. The last batch is then filled up with repeats, which are
  /// not listed here.
  std::vector<Sample> samples;
  /// The samples and the repeats.
  int64_t rows = 1;

  /// Views of `arrays`, for Context::run.
  [[nodiscard]] std::vector<DLTensor> tensors(const KilnSignature& inputs) const;
};

struct SkippedFile {
  std::filesystem::path file;
  std::string reason;
};

/// How many samples each file holds; 1 for a picture, and 0 for arrays that cannot be used.
std::vector<int64_t> count_samples(const std::vector<std::filesystem::path>& files,
                                   const std::vector<InputSpec>& inputs);

/// Holds one batch at a time, however large the files. A picture is preprocessed. An array is taken as it is, one
/// sample with or without the batch axis or many along the first axis; a .npz file has an array for each input, by
/// name.
class SampleReader {
 public:
  /// Throws an Error if there are pictures and the model or the config does not suit them.
  SampleReader(std::vector<std::filesystem::path> files, std::vector<InputSpec> inputs,
               const std::optional<PreprocessConfig>& config);
  SampleReader(SampleReader&&) noexcept;
  SampleReader& operator=(SampleReader&&) noexcept;
  ~SampleReader();

  /// Has it give only `limit` samples, drawn evenly from all the files and rows, so that they are fair however the data
  /// is sorted. `counts` is from count_samples. The same seed draws the same ones.
  void draw(int64_t limit, std::vector<int64_t> counts, uint32_t seed);

  /// Empty after the last. A file that cannot be read, or does not fit the model, is skipped; if all are, it throws.
  std::optional<Batch> next();

  [[nodiscard]] int files_done() const;
  [[nodiscard]] int file_count() const;
  [[nodiscard]] const std::vector<SkippedFile>& skipped() const;
  /// Set if there are pictures.
  [[nodiscard]] const std::optional<Preprocessing>& preprocessing() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln
