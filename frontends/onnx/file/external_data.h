#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "frontends/onnx/file/proto.h"
#include "ir/expr.h"
#include "support/mapped_file.h"

namespace kiln::onnx_frontend {

/// The files beside a model that hold its tensors.
class ExternalData {
 public:
  /// A model that was given in memory has no path, and so no external data.
  explicit ExternalData(const std::optional<std::filesystem::path>& model_path);

  /// The `size` bytes that `tensor` points at: a view of the file, or a copy if they are not aligned there.
  Bytes read(const pb::TensorProto& tensor, size_t size, size_t alignment);

 private:
  [[nodiscard]] std::filesystem::path locate(const std::string& location) const;

  std::filesystem::path folder_;
  /// Where the model really is, if it is a link. Download caches link a model and its data into one store.
  std::filesystem::path target_folder_;
  std::map<std::filesystem::path, std::shared_ptr<const MappedFile>> files_;
};

}  // namespace kiln::onnx_frontend
