#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "frontends/onnx/file/tensor.h"

namespace kiln::onnx_frontend {

class ModelFile {
 public:
  ModelFile(std::shared_ptr<const pb::ModelProto> proto, const std::optional<std::filesystem::path>& path)
      : proto_(std::move(proto)), external_(path) {}

  [[nodiscard]] const pb::ModelProto& proto() const { return *proto_; }

  /// Decodes a dense or sparse tensor. One that is `part_of_file` is decoded once, and is not copied.
  template <typename Tensor>
  Expr constant(const Tensor& tensor, bool part_of_file) const {
    const std::scoped_lock lock(mutex_);
    if (!part_of_file) return decode_tensor(tensor, {external_, nullptr});
    Expr& known = constants_[&tensor];
    if (!known) known = decode_tensor(tensor, {external_, proto_});
    return known;
  }

 private:
  std::shared_ptr<const pb::ModelProto> proto_;
  mutable std::mutex mutex_;
  mutable ExternalData external_;
  mutable std::unordered_map<const void*, Expr> constants_;
};

}  // namespace kiln::onnx_frontend
