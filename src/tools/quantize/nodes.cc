#include "tools/quantize/nodes.h"

#include "frontends/onnx/graph/plan.h"
#include "support/diagnostic.h"
#include "support/suggest.h"

namespace kiln::quantize {
namespace {

bool matches(std::string_view pattern, std::string_view text) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == text;
  if (!text.starts_with(pattern.substr(0, star))) return false;
  for (size_t skip = star; skip <= text.size(); ++skip) {
    if (matches(pattern.substr(star + 1), text.substr(skip))) return true;
  }
  return false;
}

}  // namespace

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

std::vector<const Node*> all_nodes(const pb::GraphProto& graph) {
  std::vector<const Node*> nodes;
  for (const Node& node : graph.node()) {
    nodes.push_back(&node);
    for (const pb::AttributeProto& attribute : node.attribute())
      std::ranges::copy(all_nodes(attribute.g()), std::back_inserter(nodes));
  }
  return nodes;
}

std::set<int> match_nodes(const std::vector<const Node*>& nodes, const std::vector<std::string>& patterns) {
  std::set<int> matched;
  for (const std::string& pattern : patterns) {
    std::set<std::string> known;
    bool is_used = false;
    for (int index = 0; index < std::ssize(nodes); ++index) {
      const Node& node = *nodes[index];
      const std::string name = onnx_frontend::node_name(node);
      known.insert({name, node.op_type()});
      if (!matches(pattern, name) && pattern != node.op_type()) continue;
      matched.insert(index);
      is_used = true;
    }
    if (is_used) continue;
    throw error("--exclude names {}, which is no node or operator of the model", quote(pattern))
        .help(suggest(pattern, {known.begin(), known.end()}));
  }
  return matched;
}

void refuse_if_quantized(const std::vector<const Node*>& nodes, std::initializer_list<std::string_view> more_signs) {
  // Of any domain: ONNX Runtime has its own versions of some.
  static const std::set<std::string> signs{
      "QuantizeLinear",       "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul",        "ConvInteger",
      "MatMulInteger",        "MatMulNBits",           "MatMulBnb4",  "GatherBlockQuantized", "DynamicQuantizeMatMul",
      "MatMulIntegerToFloat", "DynamicQuantizeLSTM",   "QAttention"};
  for (const Node* node : nodes) {
    if (!signs.contains(node->op_type()) && std::ranges::count(more_signs, node->op_type()) == 0) continue;
    throw error("the model is quantized already")
        .at(onnx_frontend::describe(*node))
        .help("compile it as it is, or quantize the float model that it came from");
  }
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
