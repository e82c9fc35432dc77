#include "frontends/onnx/file/data_files.h"

#include <algorithm>
#include <set>

#include "frontends/onnx/file/model_file.h"

namespace kiln::onnx_frontend {
namespace {

namespace fs = std::filesystem;

struct Locations {
  std::set<std::string> found;

  template <typename Message>
  void add(const google::protobuf::RepeatedPtrField<Message>& messages) {
    for (const Message& message : messages) add(message);
  }
  void add(const pb::TensorProto& tensor) {
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location") found.insert(entry.value());
    }
  }
  void add(const pb::SparseTensorProto& tensor) {
    add(tensor.values());
    add(tensor.indices());
  }
  void add(const pb::AttributeProto& attribute) {
    add(attribute.t());
    add(attribute.tensors());
    add(attribute.sparse_tensor());
    add(attribute.sparse_tensors());
    add(attribute.g());
    add(attribute.graphs());
  }
  void add(const pb::NodeProto& node) { add(node.attribute()); }
  void add(const pb::FunctionProto& function) {
    add(function.attribute_proto());
    add(function.node());
  }
  void add(const pb::GraphProto& graph) {
    add(graph.initializer());
    add(graph.sparse_initializer());
    add(graph.node());
  }
};

}  // namespace

std::vector<fs::path> external_data_files(const ModelFile& model, const fs::path& path) {
  Locations locations;
  locations.add(model.proto().graph());
  locations.add(model.proto().functions());
  // Everywhere that the reader looks: beside the model or what it links to, and with Windows's separators.
  std::error_code ignored;
  std::vector<fs::path> files;
  for (const fs::path& folder : {path.parent_path(), fs::canonical(path, ignored).parent_path()}) {
    for (std::string location : locations.found) {
      files.push_back(folder / location);
      std::ranges::replace(location, '\\', '/');
      files.push_back(folder / location);
    }
  }
  return files;
}

}  // namespace kiln::onnx_frontend
