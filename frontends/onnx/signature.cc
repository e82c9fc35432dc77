#include "frontends/onnx/signature.h"

#include <algorithm>
#include <unordered_set>

#include "frontends/onnx/file/data_files.h"
#include "frontends/onnx/file/text_labels.h"
#include "frontends/onnx/graph/forms.h"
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

/// The ZipMap that makes this value, or null.
const pb::NodeProto* zip_map_of(const pb::GraphProto& graph, std::string_view value) {
  for (int steps = 0; steps < graph.node_size(); ++steps) {  // The graph may yet prove to have a cycle.
    const auto maker = std::ranges::find_if(
        graph.node(), [&](const pb::NodeProto& node) { return node.output_size() == 1 && node.output(0) == value; });
    if (maker == graph.node().end()) break;
    if (maker->domain() == kMlDomain && maker->op_type() == "ZipMap") return &*maker;
    if (maker->op_type() != "Identity" || maker->input_size() != 1) break;
    value = maker->input(0);
  }
  return nullptr;
}

DeclaredValue describe_output(const pb::GraphProto& graph, const pb::ValueInfoProto& output) {
  DeclaredValue declared = describe_value(output);
  declared.texts = text_labels(output);
  if (const pb::NodeProto* zip = output.type().has_tensor_type() ? nullptr : zip_map_of(graph, output.name())) {
    for (const pb::AttributeProto& keys : zip->attribute()) {
      declared.keys.insert(declared.keys.end(), keys.ints().begin(), keys.ints().end());
      declared.keys.insert(declared.keys.end(), keys.strings().begin(), keys.strings().end());
    }
  }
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
  for (const pb::ValueInfoProto& output : graph.output()) signature.outputs.push_back(describe_output(graph, output));
  for (const std::filesystem::path& data : external_data_files(file, {})) signature.data_files.push_back(data.string());
  const pb::ModelProto& model = file.proto();
  signature.descriptions = {{"producer_name", model.producer_name()},
                            {"graph_name", graph.name()},
                            {"domain", model.domain()},
                            {"description", model.doc_string()},
                            {"graph_description", graph.doc_string()}};
  for (const auto& entry : model.metadata_props()) signature.metadata[entry.key()] = entry.value();
  signature.version = model.model_version();
  return signature;
}

}  // namespace kiln::onnx_frontend
