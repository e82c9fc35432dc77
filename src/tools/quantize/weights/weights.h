#pragma once
// Rounds a model's weights to blocks of integers, with no data. docs/reference/quantizer.md describes the method.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "tools/quantize/quantize.h"

namespace kiln::quantize {

struct WeightOptions {
  std::filesystem::path model, output;
  /// 4 or 8.
  int bits = 4;
  /// Whether the file lets an engine round the products' other operands to 8 bits.
  bool rounds_activations = true;
  /// Names of nodes or operators, in which * stands for any text.
  std::vector<std::string> exclude;
  /// 0 for every CPU.
  int threads = 0;
  std::function<void(int done, int total)> progress;
};

struct RoundedMatrix {
  /// Those that read it. A tied embedding has a lookup and a product.
  std::vector<NodeName> nodes;
  int bits = 0;
  int64_t weights = 0;
  /// The root mean square of the change over that of the weights, in percent.
  double error = 0;
};

struct WeightReport {
  std::vector<RoundedMatrix> matrices;
  std::vector<FloatNodes> in_float;
  /// With external data.
  int64_t bytes_before = 0, bytes_after = 0;
  /// The external data that was written, if any.
  std::filesystem::path data_file;
};

/// Throws Error for a fault in the model or the options; an earlier model at the output is then left as it was.
WeightReport quantize_weights(const WeightOptions& options);

}  // namespace kiln::quantize
