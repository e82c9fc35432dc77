#pragma once
// Decides which matrices are rounded, and to how many bits.

#include <vector>

#include "tools/quantize/weights/storage.h"
#include "tools/quantize/weights/uses.h"
#include "tools/quantize/weights/weights.h"

namespace kiln::quantize {

/// One matrix, however many copies of it the model holds.
struct Chosen {
  std::vector<Use> uses;
  int bits = 0;
  DType scale_type = DType::kBF16;
};

struct Choice {
  std::vector<Chosen> matrices;
  std::vector<FloatNodes> in_float;
};

Choice choose_matrices(const pb::GraphProto& graph, const SourceTensors& source, const WeightOptions& options);

NodeName name_of(const Node& node);

}  // namespace kiln::quantize
