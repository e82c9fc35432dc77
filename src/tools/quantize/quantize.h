#pragma once
// Turns a float ONNX model into a QDQ one. docs/reference/quantizer.md describes the method.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "kiln/compile.h"
#include "tools/data/samples.h"

namespace kiln::quantize {

/// How the range of a tensor is chosen from the values that it took.
enum class Method : uint8_t { kSquaredError, kMinMax, kPercentile, kEntropy };
/// In the order of Method.
inline const std::vector<std::string> kMethodNames{"mse", "minmax", "percentile", "entropy"};

struct Options {
  std::filesystem::path model, output;
  /// May be empty if `calibration` is not. The cost then goes unmeasured.
  std::filesystem::path data;
  std::optional<PreprocessConfig> preprocess;
  /// The most samples to calibrate on, or 0 for all.
  int samples = 0;
  /// The most to measure the cost on.
  int check_samples = 1000;
  /// A file of an earlier run, to use instead of calibrating.
  std::filesystem::path calibration;

  Method method = Method::kSquaredError;
  double percentile = 99.999;
  bool per_channel = true;
  bool correct_bias = true;
  /// Names of nodes or operators, in which * stands for any text.
  std::vector<std::string> exclude;
  bool sensitivity = false;
  /// The most that Cost::drop and Cost::error may be.
  std::optional<double> max_drop, max_error;

  /// Its shapes, plugins and progress are used.
  CompileOptions compile;
  int threads = 0;
};

/// How far a model's answers are from the float model's.
struct Cost {
  struct Output {
    std::string name;
    /// The root mean square of the difference over that of the float values, in percent. Or, if that is more,
    /// the mean error of a sample with only the lost ones counted, which large values elsewhere cannot hide.
    double error = 0;
  };

  int samples = 0;
  /// The model's outputs, or in their place the tensors from which NMS or the like selects them.
  std::vector<Output> outputs;
  /// For a classifier, the percentage of samples that get the same class.
  std::optional<double> agreement;

  /// What the error of the worst output reaches in half of the samples, and in a tenth. A few samples with large values
  /// can decide the error of all together, but not these.
  double typical_error = 0, tail_error = 0;
  /// The percentage of samples that are lost: an output of theirs has an error of over 50%.
  double lost = 0;

  /// That of the worst output.
  [[nodiscard]] double error() const;
  [[nodiscard]] double drop() const { return agreement ? 100 - *agreement : error(); }
};

struct NodeName {
  std::string name, op_type;
};

struct FloatNodes {
  std::string reason;
  std::vector<NodeName> nodes;
};

struct Sensitivity {
  NodeName layer;
  /// Cost::error with this layer alone in int8.
  double error = 0;
  bool is_kept_in_float = false;
};

struct Report {
  int layers = 0;
  std::vector<NodeName> quantized_layers;
  std::vector<FloatNodes> in_float;
  int opset_before = 0, opset_after = 0;

  std::filesystem::path calibration;
  bool is_calibration_reused = false;
  int samples = 0;
  /// What was done to the pictures, if there were any.
  std::string preprocessing;
  std::vector<SkippedFile> skipped;
  std::vector<std::string> warnings;

  std::optional<Cost> cost;
  /// The worst first.
  std::vector<Sensitivity> sensitivity;
};

/// Writes the model and, unless one is reused, a calibration file beside it. Throws Error for a fault in the model, the
/// data or the options, and if no choice of layers meets the targets; an earlier model at the output is then left as it
/// was.
Report quantize_model(const Options& options);

}  // namespace kiln::quantize
