#include "frontends/onnx/summary.h"

#include <algorithm>

#include "frontends/onnx/graph/cuts.h"
#include "frontends/onnx/graph/importer.h"
#include "frontends/onnx/graph/origin.h"

namespace kiln::onnx_frontend {
namespace {

template <typename Items>
std::string list_text(const Items& items) {
  constexpr int kMostShown = 32;
  const auto end = items.begin() + std::min(items.size(), kMostShown);
  return fmt::format("[{}{}]", fmt::join(items.begin(), end, ", "), end == items.end() ? "" : ", ...");
}

std::string attribute_text(const pb::AttributeProto& attribute) {
  switch (attribute_type(attribute)) {
    case pb::AttributeProto::INT:
      return fmt::to_string(attribute.i());
    case pb::AttributeProto::FLOAT:
      return fmt::to_string(attribute.f());
    case pb::AttributeProto::STRING:
      return attribute.s();
    case pb::AttributeProto::INTS:
      return list_text(attribute.ints());
    case pb::AttributeProto::FLOATS:
      return list_text(attribute.floats());
    case pb::AttributeProto::STRINGS:
      return list_text(attribute.strings());
    case pb::AttributeProto::TENSOR:
      return "a tensor of shape " + list_text(attribute.t().dims());
    case pb::AttributeProto::GRAPH:
      return fmt::format("a graph of {} nodes", attribute.g().node_size());
    default:
      return pb::AttributeProto::AttributeType_Name(attribute_type(attribute));
  }
}

NodeSummary summarize_node(const pb::NodeProto& node, Planner& planner) {
  NodeSummary summary{.name = node_name(node),
                      .op = node.op_type(),
                      .inputs = {node.input().begin(), node.input().end()},
                      .outputs = {node.output().begin(), node.output().end()},
                      .origin = describe(origin_of(node))};
  for (const pb::AttributeProto& attribute : node.attribute()) {
    summary.attributes.emplace_back(attribute.name(), attribute_text(attribute));
    if (!attribute.has_g()) continue;
    for (const FreeName& free : planner.plan(attribute.g()).free_names) summary.inputs.emplace_back(free.name);
  }
  std::erase(summary.inputs, "");
  std::erase(summary.outputs, "");
  return summary;
}

}  // namespace

GraphSummary summarize(const ModelFile& file, const std::vector<std::string>& inputs,
                       const std::vector<std::string>& outputs) {
  const pb::GraphProto& graph = file.proto().graph();
  const Names starts = checked_cuts(graph, inputs, "--inputs");
  const Names ends = outputs.empty() ? without_repeats(output_names(graph)) : checked_cuts(graph, outputs, "--outputs");
  Planner planner;
  const Plan plan = planner.plan_part(graph, starts, ends);
  if (!plan.free_names.empty()) throw undefined_tensor(plan.free_names.front(), tensor_names(graph));

  GraphSummary summary{.inputs = {starts.begin(), starts.end()}, .outputs = {ends.begin(), ends.end()}};
  for (const pb::NodeProto* node : plan.nodes) summary.nodes.push_back(summarize_node(*node, planner));
  const auto is_given = [&](const std::string& name) {
    return plan.given_names_read.contains(name) && std::ranges::find(starts, name) == starts.end();
  };
  const auto add_weight = [&](const std::string& name, const auto& sizes) {
    if (is_given(name)) summary.weights.emplace(name, Ints(sizes.begin(), sizes.end()));
  };
  for (const auto& tensor : graph.initializer()) add_weight(tensor.name(), tensor.dims());
  for (const auto& tensor : graph.sparse_initializer()) add_weight(tensor.values().name(), tensor.dims());
  for (const auto& input : graph.input()) {
    if (is_given(input.name()) && !summary.weights.contains(input.name())) summary.inputs.push_back(input.name());
  }
  return summary;
}

}  // namespace kiln::onnx_frontend
