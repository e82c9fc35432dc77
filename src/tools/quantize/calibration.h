#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tools/quantize/histogram.h"
#include "tools/quantize/outliers.h"
#include "tools/quantize/placement.h"
#include "tools/quantize/reference.h"

namespace kiln::quantize {

/// What a layer was given.
struct LayerInput {
  /// Of the last sample.
  Ints shape;
  /// Of each channel.
  std::vector<float> means;
};

struct Calibration {
  /// A hash of the layers and their weights.
  std::string model;
  int samples = 0;
  std::string preprocessing;
  double percentile = 0;
  /// For each tensor, its range by each Method.
  std::map<std::string, std::vector<Range>> ranges;
  /// By the name of the layer's node.
  std::map<std::string, LayerInput> inputs;
  /// By tensor. The file does not hold them.
  std::map<std::string, Outliers> outliers;
};

/// Runs the float model on the data. `plan` must exclude nothing, and `reference` observe its quantized tensors.
Calibration calibrate(Session& session, Reference& reference, const Plan& plan);

/// Leaves the object open, for the seal that write_file adds.
std::string calibration_text(const Calibration& calibration);

/// Throws an Error unless the file is for these layers, and has all that `plan` needs.
Calibration read_calibration(const std::filesystem::path& path, const std::vector<Layer>& layers, const Plan& plan);

/// For Calibration::model.
std::string fingerprint(const std::vector<Layer>& layers);

}  // namespace kiln::quantize
