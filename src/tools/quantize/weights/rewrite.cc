#include "tools/quantize/weights/rewrite.h"

#include <unordered_set>

#include "frontends/onnx/graph/plan.h"
#include "tools/quantize/weights/blocks.h"

namespace kiln::quantize {
namespace {

using Attribute = pb::AttributeProto;

/// MatMulNBits's word for activations that may be rounded to 8 bits.
constexpr int64_t kInt8Accuracy = 4;
constexpr int kOpsetOfSliceInputs = 10;

void set_int(Node& node, const std::string& name, int64_t value) {
  set_attribute(node, name, Attribute::INT).set_i(value);
}

/// Appends the nodes that stand for one.
class Replacer {
 public:
  Replacer(const Node& old, const Rewrite& rewrite, Nodes& nodes, Names& names)
      : old_(old), weights_(rewrite.replacements.at(&old)), rewrite_(rewrite), nodes_(nodes), names_(names) {}

  void run() {
    is(old_, {"Gather"}) ? look_up() : multiply();
    nodes_.rbegin()->set_output(0, old_.output(0));
  }

 private:
  Node& add(const std::string& op_type, const std::vector<std::string>& inputs) {
    return add_node(nodes_, op_type, inputs, names_.fresh(onnx_frontend::node_name(old_) + "_" + op_type));
  }

  /// It keeps the old node's name, for profiles and errors.
  Node& add_reader(const std::string& op_type, const std::vector<std::string>& inputs) {
    Node& node = add(op_type, inputs);
    node.set_domain(kMicrosoftDomain);
    if (!old_.name().empty()) node.set_name(old_.name());
    set_int(node, "bits", weights_.bits);
    set_int(node, "block_size", kBlockSize);
    return node;
  }

  std::string constant(pb::TensorProto value) {
    Node& node = add("Constant", {});
    *set_attribute(node, "value", Attribute::TENSOR).mutable_t() = std::move(value);
    return node.output(0);
  }

  std::string integers(const Ints& values) { return constant(make_tensor(DType::kI64, {std::ssize(values)}, values)); }

  /// `x` times one of Gemm's factors.
  std::string scaled(const std::string& x, std::string_view attribute) {
    const float value = float_attribute(old_, attribute, 1);
    if (value == 1) return x;
    std::string factor = constant(make_tensor<float>(DType::kF32, {}, {value}));
    if (weights_.dtype != DType::kF32) {
      Node& cast = add("Cast", {factor});
      set_int(cast, "to", static_cast<int>(weights_.dtype));
      factor = cast.output(0);
    }
    return add("Mul", {x, factor}).output(0);
  }

  void multiply() {
    const bool is_transposed = int_attribute(old_, "transA", 0) != 0;
    const std::string x = is_transposed ? add("Transpose", {old_.input(0)}).output(0) : old_.input(0);
    Node& product = add_reader("MatMulNBits", {x, weights_.codes, weights_.scales});
    set_int(product, "K", weights_.depth);
    set_int(product, "N", weights_.rows);
    if (rewrite_.rounds_activations) set_int(product, "accuracy_level", kInt8Accuracy);
    const std::string y = scaled(product.output(0), "alpha");
    if (!input_of(old_, 2).empty() && float_attribute(old_, "beta", 1) != 0)
      add("Add", {y, scaled(old_.input(2), "beta")});
  }

  /// The codes are reshaped in the graph, so that a product can read the same initializer.
  void look_up() {
    const int64_t filled_depth = count_blocks(weights_.depth) * kBlockSize;
    const std::string shape = integers({weights_.rows, filled_depth * weights_.bits / 8});
    const std::string codes = add("Reshape", {weights_.codes, shape}).output(0);
    Node& lookup = add_reader("GatherBlockQuantized", {codes, old_.input(1), weights_.scales});
    set_int(lookup, "gather_axis", 0);
    set_int(lookup, "quantize_axis", 1);
    if (filled_depth == weights_.depth) return;
    if (rewrite_.opset >= kOpsetOfSliceInputs) {
      add("Slice", {lookup.output(0), integers({0}), integers({weights_.depth}), integers({-1})});
      return;
    }
    Node& slice = add("Slice", {lookup.output(0)});
    set_attribute(slice, "starts", Attribute::INTS).add_ints(0);
    set_attribute(slice, "ends", Attribute::INTS).add_ints(weights_.depth);
    set_attribute(slice, "axes", Attribute::INTS).add_ints(-1);
  }

  const Node& old_;
  const Replacement& weights_;
  const Rewrite& rewrite_;
  Nodes& nodes_;
  Names& names_;
};

/// Elements keep their addresses.
template <typename Message, typename Test>
void keep_if(google::protobuf::RepeatedPtrField<Message>& messages, const Test& is_kept) {
  int kept = 0;
  for (int i = 0; i < messages.size(); ++i) {
    if (is_kept(messages[i])) messages.SwapElements(kept++, i);
  }
  messages.DeleteSubrange(kept, messages.size() - kept);
}

void keep_needed(pb::GraphProto& graph, bool is_main) {
  const onnx_frontend::Plan plan = onnx_frontend::Planner().plan(graph);
  if (is_main && !plan.free_names.empty())
    throw onnx_frontend::undefined_tensor(plan.free_names.front(), onnx_frontend::tensor_names(graph));
  const std::set<std::string> read(plan.given_names_read.begin(), plan.given_names_read.end());
  std::unordered_set<std::string> gone;
  for (const std::string_view name : onnx_frontend::initializer_names(graph)) {
    if (!read.contains(std::string(name))) gone.emplace(name);
  }
  if (is_main) keep_if(*graph.mutable_input(), [&](const auto& input) { return !gone.contains(input.name()); });
  keep_if(*graph.mutable_initializer(), [&](const auto& tensor) { return !gone.contains(tensor.name()); });
  keep_if(*graph.mutable_sparse_initializer(),
          [&](const auto& tensor) { return read.contains(tensor.values().name()); });

  std::unordered_map<const Node*, Node*> editable;
  for (Node& node : *graph.mutable_node()) editable[&node] = &node;
  Nodes sorted;
  for (const Node* node : plan.nodes) *sorted.Add() = std::move(*editable[node]);
  graph.mutable_node()->Swap(&sorted);

  const onnx_frontend::Names names = onnx_frontend::tensor_names(graph);
  const std::unordered_set<std::string_view> defined(names.begin(), names.end());
  keep_if(*graph.mutable_value_info(), [&](const auto& value) { return defined.contains(value.name()); });
  for (Node& node : *graph.mutable_node())
    for_each_subgraph(node, [](pb::GraphProto& inner) { keep_needed(inner, false); });
}

}  // namespace

void replace_nodes(pb::GraphProto& graph, const Rewrite& rewrite, Names& names) {
  Nodes nodes;
  for (Node& node : *graph.mutable_node()) {
    if (rewrite.replacements.contains(&node)) {
      Replacer(node, rewrite, nodes, names).run();
    } else {
      for_each_subgraph(node, [&](pb::GraphProto& inner) { replace_nodes(inner, rewrite, names); });
      *nodes.Add() = std::move(node);
    }
  }
  graph.mutable_node()->Swap(&nodes);
}

void prune(pb::GraphProto& graph) { keep_needed(graph, true); }

}  // namespace kiln::quantize
