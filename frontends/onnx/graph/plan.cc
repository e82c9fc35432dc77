#include "frontends/onnx/graph/plan.h"

#include <algorithm>

#include "frontends/onnx/model_limits.h"
#include "support/diagnostic.h"
#include "support/suggest.h"

namespace kiln::onnx_frontend {
namespace {

/// The index of the node that defines each name.
using Producers = std::unordered_map<std::string_view, int>;
constexpr int kGiven = -1;

using Reads = std::vector<std::vector<FreeName>>;

Producers find_producers(const Nodes& nodes, const Names& given) {
  Producers producers;
  producers.reserve(given.size() + nodes.size());
  for (const std::string_view name : given) producers.emplace(name, kGiven);
  for (int index = 0; index < nodes.size(); ++index) {
    for (const std::string& name : nodes[index].output()) {
      if (name.empty()) continue;
      const auto [first, is_new] = producers.emplace(name, index);
      if (is_new) continue;
      throw error("the tensor {} is defined twice", quote(name))
          .at(describe(nodes[index]))
          .note(first->second == kGiven ? "it is also an input or an initializer"
                                        : "it is also an output of " + describe(nodes[first->second]))
          .help("give one of the two another name");
    }
  }
  return producers;
}

struct Visit {
  int node;
  size_t next_read = 0;
};

Error cycle(const Nodes& nodes, const Reads& reads, const std::vector<Visit>& path, int again) {
  constexpr size_t kMostShown = 12;
  const auto start = std::ranges::find(path, again, &Visit::node);
  Error fault = error("the graph has a cycle of {} nodes", path.end() - start).at(describe(nodes[again]));
  for (auto visit = start; visit != path.end() && visit - start < std::ptrdiff_t{kMostShown}; ++visit) {
    const std::string_view name = reads[visit->node][visit->next_read - 1].name;
    fault = std::move(fault).note(fmt::format("{} needs {}", describe(nodes[visit->node]), quote(name)));
  }
  return std::move(fault).help("rewire one of these nodes; feedback must go through a Loop or Scan");
}

/// Keeps the file's order where that is already valid.
std::vector<int> sort_nodes(const Nodes& nodes, const Reads& reads, const Producers& producers) {
  enum class Mark : uint8_t { kNew, kOpen, kDone };
  std::vector<Mark> marks(nodes.size(), Mark::kNew);
  std::vector<int> order;
  std::vector<Visit> path;
  for (int root = 0; root < nodes.size(); ++root) {
    if (marks[root] == Mark::kNew) path.push_back({root});
    while (!path.empty()) {
      Visit& visit = path.back();
      marks[visit.node] = Mark::kOpen;
      if (visit.next_read == reads[visit.node].size()) {
        marks[visit.node] = Mark::kDone;
        order.push_back(visit.node);
        path.pop_back();
        continue;
      }
      const auto producer = producers.find(reads[visit.node][visit.next_read++].name);
      if (producer == producers.end() || producer->second == kGiven) continue;
      if (marks[producer->second] == Mark::kOpen) throw cycle(nodes, reads, path, producer->second);
      if (marks[producer->second] == Mark::kNew) path.push_back({producer->second});
    }
  }
  return order;
}

void require_distinct(const Names& names, std::string_view what) {
  std::unordered_set<std::string_view> seen;
  for (const std::string_view name : names) {
    if (seen.insert(name).second) continue;
    throw error("the {} {} is defined twice", what, quote(name)).help("remove or rename one of the two");
  }
}

/// Tools that merge graphs leave exact copies of an initializer, which do no harm.
Names initializer_names_without_copies(const pb::GraphProto& graph) {
  Names names;
  std::unordered_map<std::string_view, const pb::TensorProto*> seen;
  for (const pb::TensorProto& tensor : graph.initializer()) {
    const auto [first, is_new] = seen.emplace(tensor.name(), &tensor);
    if (is_new || first->second->SerializeAsString() != tensor.SerializeAsString()) names.emplace_back(tensor.name());
  }
  for (const auto& tensor : graph.sparse_initializer()) names.emplace_back(tensor.values().name());
  return names;
}

Names given_names(const pb::GraphProto& graph) {
  Names names;
  for (const auto& input : graph.input()) names.emplace_back(input.name());
  const Names initializers = initializer_names_without_copies(graph);
  require_distinct(names, "input");
  require_distinct(initializers, "initializer");
  names.insert(names.end(), initializers.begin(), initializers.end());
  return names;
}

}  // namespace

std::vector<FreeName> Planner::reads_of(const pb::NodeProto& node) {
  std::vector<FreeName> reads;
  for (const std::string& name : node.input()) {
    if (!name.empty()) reads.push_back({name, &node});
  }
  for (const auto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    if (++depth_ > kMaxNesting) throw nesting_too_deep().at(describe(node));
    const std::vector<FreeName>& captured = plan(attribute.g()).free_names;
    --depth_;
    reads.insert(reads.end(), captured.begin(), captured.end());
  }
  return reads;
}

Plan Planner::make_plan(const Nodes& nodes, const Names& given, const Names& cuts, const Names& outputs) {
  Producers producers = find_producers(nodes, given);
  for (const std::string_view name : cuts) producers[name] = kGiven;
  Reads reads;
  reads.reserve(nodes.size());
  for (const pb::NodeProto& node : nodes) reads.push_back(reads_of(node));
  const std::vector<int> order = sort_nodes(nodes, reads, producers);

  Plan plan;
  std::vector<bool> needed(nodes.size());
  std::unordered_set<std::string_view> free;
  const auto need = [&](const FreeName& read) {
    const auto producer = producers.find(read.name);
    if (producer == producers.end()) {
      if (free.insert(read.name).second) plan.free_names.push_back(read);
    } else if (producer->second == kGiven) {
      plan.given_names_read.insert(read.name);
    } else {
      needed[producer->second] = true;
    }
  };
  for (const std::string_view name : outputs) need({name, nullptr});
  for (auto index = order.rbegin(); index != order.rend(); ++index) {
    if (!needed[*index]) continue;
    plan.nodes.push_back(&nodes[*index]);
    std::ranges::for_each(reads[*index], need);
  }
  std::ranges::reverse(plan.nodes);
  std::ranges::reverse(plan.free_names);
  return plan;
}

const Plan& Planner::plan(const pb::GraphProto& graph) {
  if (const auto known = plans_.find(&graph); known != plans_.end()) return known->second;
  return plans_.emplace(&graph, plan_part(graph, {}, output_names(graph))).first->second;
}

const Plan& Planner::plan(const pb::FunctionProto& function) {
  if (const auto known = plans_.find(&function); known != plans_.end()) return known->second;
  const Names inputs(function.input().begin(), function.input().end());
  const Names outputs(function.output().begin(), function.output().end());
  return plans_.emplace(&function, make_plan(function.node(), inputs, {}, outputs)).first->second;
}

Plan Planner::plan_part(const pb::GraphProto& graph, const Names& cuts, const Names& outputs) {
  return make_plan(graph.node(), given_names(graph), cuts, outputs);
}

std::string node_name(const pb::NodeProto& node) {
  if (!node.name().empty()) return node.name();
  const auto named = std::ranges::find_if(node.output(), [](const std::string& name) { return !name.empty(); });
  return named == node.output().end() ? node.op_type() : *named;
}

std::string describe(const pb::NodeProto& node) {
  return fmt::format("node {} ({})", quote(node_name(node)), node.op_type());
}

Names initializer_names(const pb::GraphProto& graph) {
  Names names;
  for (const auto& tensor : graph.initializer()) names.emplace_back(tensor.name());
  for (const auto& tensor : graph.sparse_initializer()) names.emplace_back(tensor.values().name());
  return names;
}

Names output_names(const pb::GraphProto& graph) {
  Names names;
  for (const auto& output : graph.output()) names.emplace_back(output.name());
  return names;
}

Names tensor_names(const pb::GraphProto& graph) {
  Names names = given_names(graph);
  for (const pb::NodeProto& node : graph.node()) names.insert(names.end(), node.output().begin(), node.output().end());
  std::erase(names, "");
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

Error undefined_tensor(const FreeName& free, const Names& defined) {
  Error fault = error("the {} {} is not defined: no input, initializer or node gives it",
                      free.reader != nullptr ? "tensor" : "output", quote(free.name));
  if (free.reader != nullptr) fault = std::move(fault).at(describe(*free.reader));
  fault = std::move(fault).help("a node may have been removed or renamed by hand: restore it, or export again");
  return defined.empty() ? fault : std::move(fault).help(suggest(free.name, defined));
}

Error nesting_too_deep() {
  return error("subgraphs and functions are nested deeper than the limit of {}", kMaxNesting)
      .help("flatten the control flow or inline the functions, and export again");
}

}  // namespace kiln::onnx_frontend
