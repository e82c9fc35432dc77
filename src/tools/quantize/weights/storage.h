#pragma once
// Reads and writes tensors one at a time, so that a model with external data need not fit in memory.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "entry/files.h"
#include "frontends/onnx/file/tensor.h"
#include "support/output_file.h"
#include "tools/quantize/nodes.h"

namespace kiln::quantize {

/// The tensors of the float model. Each result is a view of its message or file, and a file is mapped only while a
/// view of it lives.
class SourceTensors {
 public:
  SourceTensors(std::shared_ptr<const pb::ModelProto> model, std::filesystem::path path)
      : model_(std::move(model)), path_(std::move(path)) {}

  [[nodiscard]] Expr constant(const pb::TensorProto& tensor) const;
  /// Of a tensor in external data, as they are stored.
  [[nodiscard]] Bytes external_bytes(const pb::TensorProto& tensor) const;

 private:
  std::shared_ptr<const pb::ModelProto> model_;
  std::filesystem::path path_;
};

/// Visits the tensors that are in external data, in subgraphs and attributes too.
void for_each_external(pb::GraphProto& graph, const std::function<void(pb::TensorProto&)>& visit);

/// The files that are being written. Nothing is replaced before `commit`.
class ModelWriter {
 public:
  /// Throws an Error if a file would replace one of `inputs`, or data that is not an earlier output's.
  ModelWriter(std::filesystem::path path, bool has_data_file, const Paths& inputs);

  /// Empty if the model holds all its tensors.
  [[nodiscard]] const std::filesystem::path& data_path() const { return data_path_; }
  /// Gives the tensor these bytes, in its message or in the data file.
  void store(pb::TensorProto& tensor, std::string_view bytes);
  void commit(const pb::ModelProto& model);

 private:
  std::filesystem::path path_, data_path_;
  std::optional<OutputFile> data_;
  int64_t data_size_ = 0;
};

}  // namespace kiln::quantize
