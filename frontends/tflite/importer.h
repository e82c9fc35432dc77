#pragma once
// Converts a graph's operators in turn.
//
// Converters work on real numbers. A quantized operand is dequantized for them and their result is quantized, which is
// the form that the passes turn into integer kernels.

#include <unordered_map>

#include "frontends/tflite/part.h"
#include "frontends/tflite/tensor.h"

namespace kiln::tflite_frontend {

/// What the graphs of one module share.
struct Importer {
  const ModelFile& file;
  const ImportOptions& options;
  std::vector<Remark> remarks;
  /// Equal zero points are one constant, by which the passes know that a padding adds nothing.
  std::map<std::pair<DType, int64_t>, Expr> zeros;
  int depth = 0;
  int64_t nested_operators = 0;
};

/// The values of one graph's tensors.
class Scope {
 public:
  Scope(Importer& shared, const Graph& own, Builder& b) : importer(shared), graph(own), builder(b) {}

  void define(int64_t tensor, Expr value) { values_.emplace(tensor, std::move(value)); }
  void convert(const std::vector<const Operator*>& operators);
  /// In the tensor's own type.
  Expr stored(int64_t tensor);
  /// As float32 if the tensor is quantized or holds narrow floats.
  Expr real(int64_t tensor);
  [[nodiscard]] const std::unordered_map<int64_t, Expr>& values() const { return values_; }

  Importer& importer;
  const Graph& graph;
  Builder& builder;

 private:
  struct Grid {
    Expr scale, zero;
  };
  Grid grid(const Quantization& quantization, DType dtype, const Shape& shape);
  Expr to_stored(const Expr& result, const Operator& op, int64_t tensor);

  std::unordered_map<int64_t, Expr> values_;
};

/// Names every operator that has no converter.
void check_operators(const Part& part);

}  // namespace kiln::tflite_frontend
