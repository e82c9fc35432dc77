#pragma once
// Each of these gives a serialized model that holds all its weights. Given `outputs`, those tensors replace the model's
// own.

#include <string>
#include <vector>

#include "tools/quantize/scales.h"

namespace kiln::quantize {

/// All that decides a quantized model.
struct Recipe {
  Plan plan;
  Scales scales;
  /// By the index of the node, for the layers that the plan has in int8.
  std::map<int, IntegerLayer> layers;
};

std::string write_float_model(const Graph& graph, const std::vector<Layer>& layers,
                              const std::vector<std::string>& outputs);

std::string write_qdq_model(const Graph& graph, const std::vector<Layer>& layers, const Recipe& recipe,
                            const std::vector<std::string>& outputs = {});

/// The float model with one more input, an int64 of rank 0. The layer whose node has that index, and it alone, rounds
/// its input, weights and result as in the recipe.
std::string write_switched_model(const Graph& graph, const std::vector<Layer>& layers, const Recipe& recipe,
                                 const std::vector<std::string>& outputs);

}  // namespace kiln::quantize
