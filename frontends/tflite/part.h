#pragma once
// The part of a model that the options choose: a signature's graph, cut at some tensors.

#include <optional>

#include "frontends/tflite/import.h"
#include "frontends/tflite/model_file.h"

namespace kiln::tflite_frontend {

struct Part {
  const Graph& graph;
  std::vector<Endpoint> inputs, outputs;
  /// Those that the outputs need, in order.
  std::vector<const Operator*> operators;
};

/// The inputs are `cuts`, and then those of the graph's own that are read.
Part part_between(const Graph& graph, std::vector<Endpoint> cuts, std::vector<Endpoint> outputs);
Part choose_part(const ModelFile& file, const ImportOptions& options);

/// By its name in a signature or in the file, or by "#" and its index.
std::optional<int64_t> find_tensor(const Graph& graph, const std::string& name);

}  // namespace kiln::tflite_frontend
