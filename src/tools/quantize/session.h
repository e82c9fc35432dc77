#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "kiln/model.h"
#include "tools/quantize/layers.h"
#include "tools/quantize/quantize.h"

namespace kiln::quantize {

std::span<const float> floats_of(const DLTensor& tensor);

/// A model that was compiled for this machine.
class Runner {
 public:
  Runner(const Model& model, int threads);

  /// The outputs last until the next run. `extra` is for a last input that the data does not feed.
  std::vector<DLTensor> run(const Batch& batch, const void* extra = nullptr);

 private:
  Model model_;
  Context context_;
};

/// Each has its own draw of samples, so that a calibration on a few is not judged by those alone.
enum class Purpose : uint8_t { kCalibration, kMeasurement };

/// What the steps of quantize_model share: the model, the data, and the report so far.
class Session {
 public:
  /// Checks that the data and the config suit the model.
  explicit Session(const Options& options);

  /// Takes a serialized model.
  [[nodiscard]] Runner compile(const std::string& model) const;
  /// Visits a fair draw of `limit` samples, or all for 0, and gives their number.
  int for_each_batch(std::string_view phase, Purpose purpose, int limit,
                     const std::function<void(const Batch&)>& visit);
  void progress(std::string_view phase, int done, int total) const;

  const Options& options;
  /// Before the graph, so that a wrong folder is reported before a large model is read.
  std::vector<std::filesystem::path> files;
  const Graph graph;
  const std::vector<Layer> layers;
  Report report;

 private:
  std::vector<InputSpec> inputs_;
  /// The samples in each file.
  std::vector<int64_t> counts_;
};

}  // namespace kiln::quantize
