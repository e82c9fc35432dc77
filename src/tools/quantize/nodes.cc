#include "tools/quantize/nodes.h"

namespace kiln::quantize {

bool is(const Node& node, std::initializer_list<std::string_view> op_types) {
  return onnx_frontend::canonical_domain(node.domain()).empty() && std::ranges::count(op_types, node.op_type()) > 0;
}

bool is_selection(const Node& node) {
  return is(node, {"NonMaxSuppression", "TopK", "NonZero", "ArgMax", "ArgMin", "Unique", "Compress"});
}

std::string input_of(const Node& node, int index) { return index < node.input_size() ? node.input(index) : ""; }

const pb::AttributeProto* find_attribute(const Node& node, std::string_view name) {
  for (const pb::AttributeProto& attribute : node.attribute()) {
    if (attribute.name() == name) return &attribute;
  }
  return nullptr;
}

int64_t int_attribute(const Node& node, std::string_view name, int64_t otherwise) {
  const pb::AttributeProto* found = find_attribute(node, name);
  return found != nullptr ? found->i() : otherwise;
}

float float_attribute(const Node& node, std::string_view name, float otherwise) {
  const pb::AttributeProto* found = find_attribute(node, name);
  if (found == nullptr) return otherwise;
  return found->has_i() ? static_cast<float>(found->i()) : found->f();
}

std::string string_attribute(const Node& node, std::string_view name, const std::string& otherwise) {
  const pb::AttributeProto* found = find_attribute(node, name);
  return found != nullptr ? found->s() : otherwise;
}

Ints ints_attribute(const Node& node, std::string_view name, Ints otherwise) {
  const pb::AttributeProto* found = find_attribute(node, name);
  if (found != nullptr && !found->ints().empty()) otherwise.assign(found->ints().begin(), found->ints().end());
  return otherwise;
}

void remove_attribute(Node& node, std::string_view name) {
  for (int i = node.attribute_size(); i-- > 0;) {
    if (node.attribute(i).name() == name) node.mutable_attribute()->DeleteSubrange(i, 1);
  }
}

pb::AttributeProto& set_attribute(Node& node, const std::string& name, pb::AttributeProto::AttributeType type) {
  remove_attribute(node, name);
  pb::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(type);
  return attribute;
}

void for_each_subgraph(Node& node, const std::function<void(pb::GraphProto&)>& visit) {
  for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_g()) visit(*attribute.mutable_g());
  }
}

bool contains(const Node& node, const std::function<bool(const Node&)>& test) {
  return test(node) || std::ranges::any_of(node.attribute(), [&](const pb::AttributeProto& attribute) {
           return std::ranges::any_of(attribute.g().node(), [&](const Node& inner) { return contains(inner, test); });
         });
}

void Names::take(const pb::GraphProto& graph) {
  for (const auto& input : graph.input()) taken_.insert(input.name());
  for (const auto& tensor : graph.initializer()) taken_.insert(tensor.name());
  for (const auto& tensor : graph.sparse_initializer()) taken_.insert(tensor.values().name());
  for (const Node& node : graph.node()) {
    taken_.insert(node.name());
    taken_.insert(node.output().begin(), node.output().end());
    for (const pb::AttributeProto& attribute : node.attribute()) take(attribute.g());
  }
}

std::string Names::fresh(const std::string& wanted) {
  std::string name = wanted;
  for (int count = 2; !taken_.insert(name).second; ++count) name = wanted + "_" + std::to_string(count);
  return name;
}

Node& add_node(Nodes& nodes, const std::string& op_type, const std::vector<std::string>& inputs,
               const std::string& output) {
  Node& node = *nodes.Add();
  node.set_name(output);
  node.set_op_type(op_type);
  for (const std::string& input : inputs) node.add_input(input);
  node.add_output(output);
  return node;
}

}  // namespace kiln::quantize
