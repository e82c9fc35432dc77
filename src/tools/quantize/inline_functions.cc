// ONNX's own inliner (1.24) is not used. It drops the defaults of a function's attributes, leaves an output undefined
// if it is also an input, and does not name nodes after their call, as the report and --exclude do.
#include "tools/quantize/inline_functions.h"

#include <map>

#include "frontends/onnx/graph/plan.h"
#include "frontends/onnx/graph/schemas.h"
#include "frontends/onnx/model_limits.h"
#include "support/diagnostic.h"

namespace kiln::quantize {
namespace {

using onnx_frontend::canonical_domain;

/// Turns the nodes of a function's body into those of one call.
class Call {
 public:
  Call(const Node& call, const pb::FunctionProto& function, Names& names)
      : call_(call), function_(function), names_(names), prefix_(onnx_frontend::node_name(call) + "/") {
    renamed_[""] = "";
    for (int i = 0; i < function.input_size(); ++i) renamed_[function.input(i)] = input_of(call, i);
  }

  Nodes expand() {
    Nodes nodes;
    for (int i = 0; i < std::min(call_.output_size(), function_.output_size()); ++i) {
      if (call_.output(i).empty()) continue;
      // An output may also be an input, or another output.
      const auto [known, is_new] = renamed_.try_emplace(function_.output(i), call_.output(i));
      if (!is_new) add_node(nodes, "Identity", {known->second}, call_.output(i));
    }
    for (const Node& node : function_.node()) adapt(*nodes.Add() = node);
    return nodes;
  }

 private:
  void rename(std::string& name) {
    const auto [known, is_new] = renamed_.try_emplace(name);
    if (is_new) known->second = names_.fresh(prefix_ + name);
    name = known->second;
  }

  void bind_attributes(Node& node) const {
    for (int i = node.attribute_size(); i-- > 0;) {
      pb::AttributeProto& attribute = *node.mutable_attribute(i);
      if (attribute.ref_attr_name().empty()) continue;
      const pb::AttributeProto* value = find_attribute(call_, attribute.ref_attr_name());
      for (const pb::AttributeProto& fallback : function_.attribute_proto()) {
        if (value == nullptr && fallback.name() == attribute.ref_attr_name()) value = &fallback;
      }
      if (value == nullptr) {
        node.mutable_attribute()->DeleteSubrange(i, 1);
        continue;
      }
      const std::string name = attribute.name();
      attribute = *value;
      attribute.set_name(name);
    }
  }

  void adapt(Node& node) {
    node.set_name(prefix_ + onnx_frontend::node_name(node));
    for (std::string& name : *node.mutable_input()) rename(name);
    for (std::string& name : *node.mutable_output()) rename(name);
    for_each_subgraph(node, [&](pb::GraphProto& graph) {
      graph.clear_value_info();
      for (auto& input : *graph.mutable_input()) rename(*input.mutable_name());
      for (auto& output : *graph.mutable_output()) rename(*output.mutable_name());
      for (auto& tensor : *graph.mutable_initializer()) rename(*tensor.mutable_name());
      for (Node& inner : *graph.mutable_node()) adapt(inner);
    });
    bind_attributes(node);
  }

  const Node& call_;
  const pb::FunctionProto& function_;
  Names& names_;
  std::string prefix_;
  std::map<std::string, std::string> renamed_;
};

/// Adds the function's domains to the model's, and checks that its nodes will mean the same there.
void merge_opsets(const pb::FunctionProto& function, pb::ModelProto& model) {
  for (const pb::OperatorSetIdProto& theirs : function.opset_import()) {
    const std::string_view domain = canonical_domain(theirs.domain());
    const auto ours = std::ranges::find_if(model.opset_import(),
                                           [&](const auto& set) { return canonical_domain(set.domain()) == domain; });
    if (ours == model.opset_import().end()) {
      *model.add_opset_import() = theirs;
      continue;
    }
    const auto differs = [&](const Node& node) {
      return onnx_frontend::find_schema(node.op_type(), static_cast<int>(theirs.version())) !=
             onnx_frontend::find_schema(node.op_type(), static_cast<int>(ours->version()));
    };
    if (domain.empty() &&
        std::ranges::any_of(function.node(), [&](const Node& node) { return contains(node, differs); })) {
      throw error("the function {} is written for opset {}, and the model for opset {}", quote(function.name()),
                  theirs.version(), ours->version())
          .help("export the model with one opset");
    }
  }
}

void expand_calls(Nodes& nodes, pb::ModelProto& model, Names& names, int depth, int64_t& count) {
  if (depth > 2 * onnx_frontend::kMaxNesting) throw onnx_frontend::nesting_too_deep();
  Nodes result;
  for (Node& node : nodes) {
    if (++count > onnx_frontend::kMaxNodes) {
      throw error("the model has over {} nodes once its functions are expanded",
                  with_separators(onnx_frontend::kMaxNodes))
          .help("export it with a Loop in place of the repeated calls");
    }
    const auto function = std::ranges::find_if(model.functions(), [&](const pb::FunctionProto& candidate) {
      return candidate.name() == node.op_type() && candidate.overload() == node.overload() &&
             canonical_domain(candidate.domain()) == canonical_domain(node.domain());
    });
    if (function == model.functions().end()) {
      for_each_subgraph(
          node, [&](pb::GraphProto& graph) { expand_calls(*graph.mutable_node(), model, names, depth + 1, count); });
      *result.Add() = std::move(node);
      continue;
    }
    merge_opsets(*function, model);
    Nodes body = Call(node, *function, names).expand();
    expand_calls(body, model, names, depth + 1, count);
    for (Node& inner : body) *result.Add() = std::move(inner);
  }
  nodes.Swap(&result);
}

}  // namespace

void inline_functions(pb::ModelProto& model) {
  if (model.functions().empty()) return;
  Names names(model.graph());
  int64_t count = 0;
  expand_calls(*model.mutable_graph()->mutable_node(), model, names, 0, count);
  model.clear_functions();
}

}  // namespace kiln::quantize
