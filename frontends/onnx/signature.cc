#include "frontends/onnx/signature.h"

#include <unordered_set>

#include "frontends/onnx/graph/importer.h"

namespace kiln::onnx_frontend {
namespace {

/// Before it, every initializer had to be listed as an input.
constexpr int64_t kFirstIrVersionWithDefaults = 4;

DeclaredSize size_of(const pb::TensorShapeProto::Dimension& axis) {
  if (axis.has_dim_value() && axis.dim_value() >= 0) return axis.dim_value();
  return axis.dim_param().empty() ? DeclaredSize() : axis.dim_param();
}

DeclaredValue describe_value(const pb::ValueInfoProto& value) {
  const pb::TypeProto::Tensor& tensor = innermost_tensor(value.type());
  DeclaredValue declared{value.name(), pb::TensorProto::DataType_Name(tensor.elem_type())};
  if (!tensor.has_shape()) return declared;
  std::vector<DeclaredSize>& shape = declared.shape.emplace();
  for (const auto& axis : tensor.shape().dim()) shape.push_back(size_of(axis));
  return declared;
}

}  // namespace

Signature signature_of(const ModelFile& file) {
  const pb::GraphProto& graph = file.proto().graph();
  const Names names = initializer_names(graph);
  const std::unordered_set<std::string_view> initialized(names.begin(), names.end());
  Signature signature;
  for (const pb::ValueInfoProto& input : graph.input()) {
    if (!initialized.contains(input.name())) {
      signature.inputs.push_back(describe_value(input));
    } else if (file.proto().ir_version() >= kFirstIrVersionWithDefaults) {
      signature.defaulted.push_back(describe_value(input));
    }
  }
  for (const pb::ValueInfoProto& output : graph.output()) signature.outputs.push_back(describe_value(output));
  return signature;
}

}  // namespace kiln::onnx_frontend
