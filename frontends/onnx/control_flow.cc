#include <algorithm>

#include "frontends/onnx/graph/importer.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

Expr single_element(Builder& b, const Expr& tensor, DType dtype, std::string_view role) {
  if (!tensor || tensor.dtype() != dtype) throw error("{} must be a tensor of type {}", role, dtype);
  const Dim count = volume(tensor.shape());
  b.require(equal(count, 1), fmt::format("{} must have one element, and has {{}}", role), {count},
            "reduce it to one value first");
  return op::reshape(b, tensor, {});
}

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

std::vector<Value> convert_if(Node& node) {
  Builder& b = node.builder();
  const Expr condition = single_element(b, node.input(0), DType::kBool, "the condition");
  if (const std::optional<bool> truth = known_truth(condition)) return inline_branch(node, *truth);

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

/// Some exporters declare the trip number and the condition with shape [1], and compute with them so.
Expr as_declared(Builder& b, const Expr& scalar, const pb::ValueInfoProto& input) {
  return input.type().tensor_type().shape().dim_size() == 1 ? op::reshape(b, scalar, {1}) : scalar;
}

/// Sets Importer::assumes_first_trip while a body is converted.
class FirstTripAssumption {
 public:
  FirstTripAssumption(bool& flag, const std::vector<Value>& carried) : flag_(flag), before_(flag) {
    flag |= std::ranges::any_of(
        carried, [](const Value& value) { return form_of(value).outline.kind == Outline::Kind::kNothing; });
  }
  FirstTripAssumption(const FirstTripAssumption&) = delete;
  FirstTripAssumption& operator=(const FirstTripAssumption&) = delete;
  ~FirstTripAssumption() { flag_ = before_; }

 private:
  bool& flag_;
  bool before_;
};

std::vector<Value> convert_loop(Node& node) {
  Builder& b = node.builder();
  Node::State& state = node.state();
  const pb::GraphProto& graph = state.graph("body");
  const Expr trips = node.has_input(0) ? single_element(b, node.input(0), DType::kI64, "the trip count")
                                       : b.from_dims({Dim::kHighest}, {});
  const Expr go =
      node.has_input(1) ? single_element(b, node.input(1), DType::kBool, "the condition") : bool_constant(true);
  // With a trip count and no condition, ONNX ignores the one that the body gives.
  const bool heeds_condition = node.has_input(1) || !node.has_input(0);
  std::vector<Value> initial;
  for (int i = 2; i < node.input_count(); ++i) initial.push_back(state.value(i));
  const int carried_count = static_cast<int>(initial.size());
  if (graph.input_size() < 2 + carried_count || graph.output_size() < 1 + carried_count) {
    throw error("a body that carries {} values needs {} inputs and at least {} outputs, and has {} and {}",
                carried_count, 2 + carried_count, 1 + carried_count, graph.input_size(), graph.output_size());
  }

  LoopValues loop = build_loop(b, trips, go, initial, [&](Closure& closure, const Expr& trip, const auto& carried) {
    const FirstTripAssumption assumption(state.importer.assumes_first_trip, carried);
    Builder& inner = closure.builder();
    std::vector<Value> arguments = {as_declared(inner, trip, graph.input(0)),
                                    as_declared(inner, bool_constant(true), graph.input(1))};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    const std::vector<Value> results = state.importer.convert_subgraph(graph, state.scope, &closure, arguments);

    LoopValues next{.carried = {results.begin() + 1, results.begin() + 1 + carried_count}};
    if (heeds_condition) next.go = single_element(inner, results[0].tensor, DType::kBool, "the body's condition");
    if (!node.has_input(0) && known_truth(next.go) == true && known_truth(go) == true) {
      throw error("the loop never ends: it has no trip count, and its condition is always true");
    }
    for (size_t i = 1 + carried_count; i < results.size(); ++i) {
      if (!results[i].tensor || results[i].present) throw error("output {} of the body must be a tensor", i);
      next.scanned.push_back(results[i].tensor);
    }
    return next;
  });
  loop.carried.insert(loop.carried.end(), loop.scanned.begin(), loop.scanned.end());
  return std::move(loop.carried);
}
KILN_ONNX_STRUCTURED_CONVERTER("Loop", convert_loop).limits("A carried tensor may change its sizes but not its rank.");

}  // namespace
}  // namespace kiln::onnx_frontend
