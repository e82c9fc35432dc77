#pragma once

#include <memory>

#include "frontends/onnx/file/external_data.h"
#include "frontends/onnx/file/proto.h"
#include "ir/expr.h"

namespace kiln::onnx_frontend {

/// Throws for a code that is invalid, or names a type that we lack.
DType to_dtype(int64_t code);

/// Where a tensor's bytes come from.
struct TensorSource {
  ExternalData& external;
  /// Keeps the message alive, so that a constant can be a view of it. If null, the bytes are copied.
  std::shared_ptr<const void> owner;
};

Expr decode_tensor(const pb::TensorProto& tensor, const TensorSource& source);
Expr decode_tensor(const pb::SparseTensorProto& tensor, const TensorSource& source);

}  // namespace kiln::onnx_frontend
