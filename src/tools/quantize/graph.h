#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "frontends/onnx/file/model_file.h"
#include "kiln/compile.h"
#include "tools/data/preprocess.h"
#include "tools/quantize/nodes.h"

namespace kiln::quantize {

struct Tensor {
  /// Its type, and its elements if it is a constant. Null for a sequence, an optional or what nothing reads.
  Expr value;
  /// Whether it depends on the inputs' elements, and not only on their shapes.
  bool is_data = false;
  bool is_output = false;
  /// Indices of nodes. One that reads it twice is listed once.
  std::vector<int> readers;

  [[nodiscard]] bool is_float_data() const { return is_data && value && value.dtype() == DType::kF32; }
  [[nodiscard]] bool is_float_constant() const { return value && value.is_constant() && value.dtype() == DType::kF32; }
};

using Tensors = std::unordered_map<std::string, Tensor>;

/// A float model, of opset 13 or later and without functions, with what the compiler can tell about its tensors.
struct Graph {
  /// Its graph's outputs are all the tensors that are read, so see `outputs` instead.
  std::shared_ptr<const onnx_frontend::ModelFile> file;
  /// Those that the outputs need, each after those that it reads from, and with a name of its own.
  std::vector<const Node*> nodes;
  /// For each node, its inputs and the tensors that its subgraphs read.
  std::vector<std::vector<std::string>> reads;
  Tensors tensors;
  std::vector<InputSpec> inputs;
  std::vector<pb::ValueInfoProto> outputs;
  /// Of the file as it was given.
  int opset = 0;

  /// An empty Tensor for a name that it lacks.
  [[nodiscard]] const Tensor& operator[](const std::string& name) const;
  /// The node that reads the tensor, if nothing else does; else -1.
  [[nodiscard]] int only_reader(const std::string& name) const;
};

/// Throws whatever compiling the file would, and an Error if it is quantized already.
Graph load_graph(const std::filesystem::path& path, const CompileOptions& options);

}  // namespace kiln::quantize
