#include "tools/quantize/comparable.h"

#include <set>

namespace kiln::quantize {
namespace {

using NameSet = std::set<std::string>;

bool holds_any(const NameSet& set, const auto& names) {
  return std::ranges::any_of(names, [&](const std::string& name) { return set.contains(name); });
}

bool is_threshold(const Node& node) { return is(node, {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}); }

}  // namespace

std::vector<std::string> comparable_outputs(const Graph& graph, const std::vector<Layer>& layers) {
  NameSet computed, selected, wanted;
  std::vector<std::string> layer_inputs;
  for (const Layer& layer : layers) {
    computed.insert(layer.node.output(0));
    layer_inputs.push_back(layer.input());
  }
  const std::vector<bool> is_before_a_layer = nodes_behind(graph, layer_inputs);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = *graph.nodes[index];
    const std::vector<std::string>& reads = graph.reads[index];
    if (!holds_any(computed, reads) || is(node, {"Shape", "Size"})) continue;
    computed.insert(node.output().begin(), node.output().end());
    const bool selects = contains(node, is_selection) || holds_any(selected, reads);
    if (selects) selected.insert(node.output().begin(), node.output().end());
    // A mask keeps sizes, but may leave only zeros to compare. Before a layer, it is part of an activation.
    if (selects || (is_threshold(node) && !is_before_a_layer[index])) wanted.insert(reads.begin(), reads.end());
  }
  for (const pb::ValueInfoProto& output : graph.outputs) wanted.insert(output.name());

  // Masks, indices and other types give way to the floats that they are made from.
  const auto is_candidate = [&](const std::string& name) {
    return wanted.contains(name) && computed.contains(name) && !selected.contains(name);
  };
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    for (const std::string& name : graph.nodes[index]->output()) {
      if (is_candidate(name) && !graph[name].is_float_data())
        wanted.insert(graph.reads[index].begin(), graph.reads[index].end());
    }
  }

  std::vector<std::string> names;
  const auto take = [&](const std::string& name) {
    const bool suits = is_candidate(name) && graph[name].is_float_data() && std::ranges::count(names, name) == 0;
    if (suits) names.push_back(name);
    return suits;
  };
  for (const pb::ValueInfoProto& output : graph.outputs) take(output.name());
  // What follows from the tensors that are taken, such as another view of the boxes, tells nothing more.
  NameSet covered(names.begin(), names.end());
  const auto is_news = [&](const std::string& name) { return computed.contains(name) && !covered.contains(name); };
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = *graph.nodes[index];
    const bool tells_more = is_layer_operator(node) || std::ranges::any_of(graph.reads[index], is_news);
    for (const std::string& name : node.output()) {
      if (!tells_more || take(name)) covered.insert(name);
    }
  }
  return names;
}

std::vector<bool> nodes_behind(const Graph& graph, const std::vector<std::string>& tensors) {
  NameSet needed(tensors.begin(), tensors.end());
  std::vector<bool> is_behind(graph.nodes.size());
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    is_behind[index] = holds_any(needed, graph.nodes[index]->output());
    if (is_behind[index]) needed.insert(graph.reads[index].begin(), graph.reads[index].end());
  }
  return is_behind;
}

}  // namespace kiln::quantize
