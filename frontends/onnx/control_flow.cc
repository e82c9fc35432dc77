#include <algorithm>

#include "frontends/onnx/graph/importer.h"
#include "frontends/onnx/subgraph.h"

namespace kiln::onnx_frontend {
namespace {

const pb::GraphProto& branch_graph(const Node& node, bool side) {
  const pb::GraphProto& graph = node.state().graph(side ? "then_branch" : "else_branch");
  if (graph.output_size() != node.output_count()) {
    throw error("the {} branch has {} outputs, and the node {}", side ? "then" : "else", graph.output_size(),
                node.output_count());
  }
  return graph;
}

Branch convert_branch(const Node& node, bool side) {
  Node::State& state = node.state();
  Branch branch{Closure(node.builder())};
  branch.results = state.importer.convert_subgraph(branch_graph(node, side), state.scope, &branch.closure, {});
  return branch;
}

std::vector<Value> inline_branch(const Node& node, bool side) {
  Node::State& state = node.state();
  return state.importer.convert_subgraph(branch_graph(node, side), state.scope, nullptr, {});
}

/// Compiles one branch alone, behind a guard that it is the one taken.
std::vector<Value> insist_on_branch(const Node& node, const Expr& condition, bool side, const std::string& reason) {
  Builder& b = node.builder();
  const std::string text = fmt::format("only the {} branch is compiled, because {}", side ? "then" : "else", reason);
  const Dim truth = b.to_dims(condition).at(0);
  b.require(side ? truth : negation(truth), "these inputs take the other branch: " + text, {},
            "compile for these sizes with --shape");
  if (!node.state().importer.assumes_first_trip) node.state().importer.remarks.push_back({b.span(), text});
  return inline_branch(node, side);
}

std::optional<size_t> first_rank_difference(const Branch& first, const Branch& second) {
  for (size_t i = 0; i < first.results.size(); ++i) {
    const Value& a = first.results[i];
    const Value& b = second.results[i];
    if (a.tensor && b.tensor && a.tensor.rank() != b.tensor.rank()) return i;
  }
  return std::nullopt;
}

bool has_name(const google::protobuf::RepeatedPtrField<pb::ValueInfoProto>& values, const std::string& name) {
  return std::ranges::any_of(values, [&](const pb::ValueInfoProto& value) { return value.name() == name; });
}

/// Whether the node is a whole model, as in Optimum's merged decoders, and that branch appends to one of its inputs. A
/// cache can grow in place only outside a branch.
bool appends_to_model_input(const Node& node, bool side) {
  const pb::GraphProto& model = node.state().importer.file.proto().graph();
  const pb::NodeProto& proto = node.state().proto;
  if (&proto != &*model.node().rbegin() || !has_name(model.input(), proto.input(0))) return false;
  const pb::GraphProto& branch = branch_graph(node, side);
  return std::ranges::any_of(branch.node(), [&](const pb::NodeProto& inner) {
    // Attention operators take a past and give a present too.
    const bool appends = inner.op_type() == "Concat" || inner.op_type().ends_with("Attention");
    return appends && std::ranges::any_of(inner.input(), [&](const auto& x) { return has_name(model.input(), x); }) &&
           std::ranges::any_of(inner.output(), [&](const auto& y) { return has_name(branch.output(), y); });
  });
}

std::vector<Value> convert_if(Node& node) {
  Builder& b = node.builder();
  const Expr condition = single_element(b, node.input(0), DType::kBool, "the condition");
  if (const std::optional<bool> truth = known_truth(condition)) return inline_branch(node, *truth);
  for (const bool side : {true, false}) {
    if (appends_to_model_input(node, side))
      return inline_branch(node, decide(node, b.to_dims(condition).at(0), side, "the If's condition holds"));
  }

  // A test of sizes often protects a branch that is wrong for other sizes, or that gives another rank: PyTorch
  // writes x.squeeze(d) as If(x.shape[d] == 1).
  const bool tests_sizes = condition.tracked().has_value();
  std::optional<Error> failure;
  const auto attempt = [&](bool side) -> std::optional<Branch> {
    try {
      return convert_branch(node, side);
    } catch (const Error& fault) {
      if (failure || !(tests_sizes || node.state().importer.assumes_first_trip)) throw;
      failure = fault;
      return std::nullopt;
    }
  };
  std::optional<Branch> if_true = attempt(true);
  std::optional<Branch> if_false = attempt(false);
  if (!if_true || !if_false) {
    return insist_on_branch(node, condition, if_true.has_value(), std::string("in the other ") + failure->what());
  }
  if (const std::optional<size_t> output = first_rank_difference(*if_true, *if_false)) {
    const bool usual =
        node.state().declared_rank(static_cast<int>(*output)) != if_false->results[*output].tensor.rank();
    return inline_branch(node, decide(node, b.to_dims(condition).at(0), usual, "the If's condition holds"));
  }
  return build_if(b, condition, std::move(*if_true), std::move(*if_false));
}
KILN_ONNX_STRUCTURED_CONVERTER("If", convert_if);

}  // namespace
}  // namespace kiln::onnx_frontend
