#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "driver/import.h"
#include "driver/plan.h"
#include "frontends/onnx/summary.h"
#include "tools/report/page_data.h"

namespace kiln::explain {
namespace {

using Types = std::vector<std::pair<std::string, std::string>>;

/// In the order in which they are computed. One that nothing reads may be an output that no converter gives.
std::vector<std::string> used_tensors(const onnx_frontend::GraphSummary& graph) {
  std::unordered_set<std::string_view> used(graph.outputs.begin(), graph.outputs.end());
  for (const auto& node : graph.nodes) used.insert(node.inputs.begin(), node.inputs.end());
  std::vector<std::string> names = graph.inputs;
  for (const auto& [name, shape] : graph.weights) names.push_back(name);
  for (const auto& node : graph.nodes) {
    std::ranges::copy_if(node.outputs, std::back_inserter(names),
                         [&](const auto& name) { return used.contains(name); });
  }
  return names;
}

std::optional<Types> import_types(const onnx_frontend::ModelFile& file, CompileOptions options,
                                  std::span<const std::string> names) try {
  options.outputs.assign(names.begin(), names.end());
  const Module module = import_version(file, make_plan(options).shape_sets.front(), options);
  Types types;
  size_t first = 0;
  for (const Port& port : module.outputs) {
    const TensorType& type = module.main.results.at(first + (port.is_optional ? 1 : 0)).type();
    const std::string text = port.is_sequence ? fmt::format("sequence of {}", type.dtype) : to_string(type);
    types.emplace_back(port.name, (port.is_optional ? "optional " : "") + text);
    first += port.tensor_count();
  }
  return types;
} catch (const Error&) {
  return std::nullopt;
}

/// Of every tensor, or if a node cannot be imported, of those before it.
Types known_types(const onnx_frontend::ModelFile& file, const CompileOptions& options,
                  std::span<const std::string> names) {
  Types known;
  size_t good = 0, bad = names.size() + 1;
  for (size_t count = names.size(); count > good; count = (good + bad) / 2) {
    if (auto types = import_types(file, options, names.first(count))) {
      known = std::move(*types);
      good = count;
    } else {
      bad = count;
    }
  }
  return known;
}

}  // namespace

Json graph_json(const onnx_frontend::ModelFile& file, const CompileOptions& options) {
  const onnx_frontend::GraphSummary graph = onnx_frontend::summarize(file, options.inputs, options.outputs);
  Json nodes = Json::array();
  for (const onnx_frontend::NodeSummary& node : graph.nodes) {
    nodes.push_back({{"name", node.name},
                     {"op", node.op},
                     {"inputs", node.inputs},
                     {"outputs", node.outputs},
                     {"attributes", node.attributes},
                     {"origin", node.origin}});
  }
  const auto weights = graph.weights | std::views::keys;
  return {{"nodes", std::move(nodes)},
          {"types", known_types(file, options, used_tensors(graph))},
          {"weights", std::vector<std::string>(weights.begin(), weights.end())},
          {"inputs", graph.inputs},
          {"outputs", graph.outputs}};
}

}  // namespace kiln::explain
