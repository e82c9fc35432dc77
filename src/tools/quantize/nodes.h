#pragma once
// Reading and making ONNX nodes.

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <set>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "frontends/onnx/file/proto.h"
#include "ir/type.h"

namespace kiln::quantize {

namespace pb = onnx_frontend::pb;
using Node = pb::NodeProto;
using Nodes = google::protobuf::RepeatedPtrField<Node>;

/// Whether it is one of these standard operators.
bool is(const Node& node, std::initializer_list<std::string_view> op_types);
/// Whether it picks elements by their values, as TopK does.
bool is_selection(const Node& node);
/// Empty if it is left out.
std::string input_of(const Node& node, int index);

const pb::AttributeProto* find_attribute(const Node& node, std::string_view name);
int64_t int_attribute(const Node& node, std::string_view name, int64_t otherwise);
float float_attribute(const Node& node, std::string_view name, float otherwise);
std::string string_attribute(const Node& node, std::string_view name, const std::string& otherwise);
Ints ints_attribute(const Node& node, std::string_view name, Ints otherwise);
void remove_attribute(Node& node, std::string_view name);
/// Replaces any of that name, for the caller to fill in.
pb::AttributeProto& set_attribute(Node& node, const std::string& name, pb::AttributeProto::AttributeType type);

/// Visits each subgraph of the node, but not theirs.
void for_each_subgraph(Node& node, const std::function<void(pb::GraphProto&)>& visit);
/// Whether the node, or one in its subgraphs at any depth, passes the test.
bool contains(const Node& node, const std::function<bool(const Node&)>& test);

/// Those of the graph and of its subgraphs.
std::vector<const Node*> all_nodes(const pb::GraphProto& graph);
/// The indices of the nodes that `patterns` name. Throws an Error for one that names none.
std::set<int> match_nodes(const std::vector<const Node*>& nodes, const std::vector<std::string>& patterns);
/// Throws an Error if a node works on quantized tensors, or is one of the operators in `more_signs`.
void refuse_if_quantized(const std::vector<const Node*>& nodes,
                         std::initializer_list<std::string_view> more_signs = {});

template <typename T>
pb::TensorProto make_tensor(DType dtype, const Ints& shape, const std::vector<T>& values) {
  pb::TensorProto tensor;
  tensor.set_data_type(static_cast<int>(dtype));
  tensor.mutable_dims()->Add(shape.begin(), shape.end());
  tensor.mutable_raw_data()->assign(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
  return tensor;
}

/// Hands out names that no tensor or node of a graph, or of its subgraphs, has.
class Names {
 public:
  explicit Names(const pb::GraphProto& graph) { take(graph); }
  std::string fresh(const std::string& wanted);

 private:
  void take(const pb::GraphProto& graph);
  std::unordered_set<std::string> taken_;
};

/// Appends a node, which is named as its one output.
Node& add_node(Nodes& nodes, const std::string& op_type, const std::vector<std::string>& inputs,
               const std::string& output);

}  // namespace kiln::quantize
