#include "frontends/tflite/part.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "frontends/tflite/tensor.h"
#include "support/suggest.h"

namespace kiln::tflite_frontend {
namespace {

std::vector<Endpoint> without_repeats(std::vector<Endpoint> endpoints) {
  std::set<std::string> seen;
  std::erase_if(endpoints, [&](const Endpoint& endpoint) { return !seen.insert(endpoint.name).second; });
  return endpoints;
}

std::vector<Endpoint> find_cuts(const ModelFile& file, const Graph& graph, const std::vector<std::string>& names,
                                std::string_view flag) {
  std::vector<Endpoint> cuts;
  for (const std::string& name : names) {
    if (const std::optional<int64_t> index = find_tensor(graph, name)) {
      cuts.push_back({name, *index});
      continue;
    }
    std::vector<std::string_view> known;
    known.reserve(graph.tensors.size());
    for (const Tensor& tensor : graph.tensors) known.emplace_back(tensor.name);
    Error fault = error("{} names {}, which is not a tensor of the model", flag, quote(name));
    if (file.signatures.size() > 1) {
      std::vector<std::string> keys;
      std::ranges::transform(file.signatures | std::views::keys, std::back_inserter(keys), quote);
      fault =
          std::move(fault).note(fmt::format("--outputs also takes the key of a signature: {}", fmt::join(keys, ", ")));
    }
    throw std::move(fault).help(suggest(name, known));
  }
  return without_repeats(std::move(cuts));
}

/// Takes the key out of `outputs`, if one is there.
const Graph& choose_graph(const ModelFile& file, std::vector<std::string>& outputs) {
  const auto signature = [&](const std::string& key) {
    return std::ranges::find(file.signatures, key, &std::pair<std::string, size_t>::first);
  };
  // With one signature there is nothing to choose, and a tensor may have its name.
  const auto is_key = [&](const std::string& name) {
    return signature(name) != file.signatures.end() &&
           (file.signatures.size() > 1 || !find_tensor(file.graphs[signature(name)->second], name));
  };
  if (const auto key = std::ranges::find_if(outputs, is_key); key != outputs.end()) {
    const Graph& graph = file.graphs[signature(*key)->second];
    outputs.erase(key);
    return graph;
  }
  const auto usual = signature("serving_default");
  return file.graphs[usual == file.signatures.end() ? 0 : usual->second];
}

}  // namespace

std::optional<int64_t> find_tensor(const Graph& graph, const std::string& name) {
  if (const auto output = std::ranges::find(graph.outputs, name, &Endpoint::name); output != graph.outputs.end()) {
    if (std::ranges::count(graph.inputs, name, &Endpoint::name) == 0) return output->tensor;
  }
  auto found = std::ranges::find(graph.tensors, name, &Tensor::name);
  if (found != graph.tensors.end()) return found - graph.tensors.begin();
  for (int64_t index = 0; index < std::ssize(graph.tensors); ++index) {
    const bool is_own = !name.empty() && flatbuffers::GetString(graph.tensors[index].stored->name()) == name;
    if (is_own || (name.starts_with('#') && name == fmt::format("#{}", index))) return index;
  }
  return std::nullopt;
}

Part part_between(const Graph& graph, std::vector<Endpoint> cuts, std::vector<Endpoint> outputs) {
  Part part{graph, std::move(cuts), std::move(outputs)};
  std::set<int64_t> given, needed;
  for (const Endpoint& cut : part.inputs) given.insert(cut.tensor);
  for (const Endpoint& output : part.outputs) needed.insert(output.tensor);
  const auto is_wanted = [&](int64_t tensor) { return needed.contains(tensor) && !given.contains(tensor); };
  for (const Operator& op : graph.operators | std::views::reverse) {
    if (std::ranges::none_of(op.outputs, is_wanted)) continue;
    part.operators.push_back(&op);
    needed.insert(op.inputs.begin(), op.inputs.end());
  }
  std::ranges::reverse(part.operators);
  for (const Endpoint& input : graph.inputs) {
    if (is_wanted(input.tensor)) part.inputs.push_back(input);
  }
  return part;
}

Part choose_part(const ModelFile& file, const ImportOptions& options) {
  std::vector<std::string> names = options.outputs;
  const Graph& graph = choose_graph(file, names);
  std::vector<Endpoint> outputs =
      names.empty() ? without_repeats(graph.outputs) : find_cuts(file, graph, names, "--outputs");
  if (outputs.empty()) {
    throw error("the model's graph has no outputs").help("convert it again, or name some tensors with --outputs");
  }
  Part part = part_between(graph, find_cuts(file, graph, options.inputs, "--inputs"), std::move(outputs));
  if (options.inputs.empty() && names.empty()) part.inputs = graph.inputs;
  part.inputs = without_repeats(std::move(part.inputs));
  return part;
}

GraphSummary summarize(const ModelFile& file, const ImportOptions& options) {
  const Part part = choose_part(file, options);
  const std::vector<Tensor>& tensors = part.graph.tensors;
  GraphSummary summary;
  for (const Endpoint& input : part.inputs) summary.inputs.push_back(tensors[input.tensor].name);
  for (const Endpoint& output : part.outputs) summary.outputs.push_back(tensors[output.tensor].name);
  for (const Operator* op : part.operators) {
    NodeSummary& node = summary.nodes.emplace_back(NodeSummary{.name = part.graph.node(*op).name, .op = op->type});
    for (const int64_t index : op->inputs) {
      if (index == kAbsent) continue;
      node.inputs.push_back(tensors[index].name);
      if (is_constant(tensors[index])) summary.weights.emplace(tensors[index].name, tensors[index].shape());
    }
    for (const int64_t index : op->outputs) node.outputs.push_back(tensors[index].name);
  }
  return summary;
}

}  // namespace kiln::tflite_frontend
