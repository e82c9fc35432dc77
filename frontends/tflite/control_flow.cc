// IF and WHILE, whose bodies are other graphs of the file.
#include "frontends/tflite/converter.h"
#include "ir/compose/control.h"
#include "ir/ops/checks.h"
#include "ir/ops/movement.h"

namespace kiln::tflite_frontend {
namespace {

using Values = std::vector<compose::Value>;

/// A graph may call itself, or call another twice at each level.
constexpr int kMaxDepth = 16;
constexpr int64_t kMostNestedOperators = 200'000;

Values call_graph(Importer& importer, Builder& b, int64_t index, const Values& args) {
  const auto damaged = [&](std::string_view fault) {
    return error("the body, graph {} of the file, {}", index, fault).help("download or convert the model again");
  };
  if (index < 0 || index >= std::ssize(importer.file.graphs)) throw damaged("is missing");
  const Graph& graph = importer.file.graphs[index];
  if (graph.inputs.size() != args.size())
    throw damaged(fmt::format("takes {} values, but is given {}", graph.inputs.size(), args.size()));
  importer.nested_operators += std::ssize(graph.operators) + 1;
  if (importer.depth >= kMaxDepth || importer.nested_operators > kMostNestedOperators)
    throw damaged("nests too deeply");

  Scope scope(importer, graph, b);
  for (size_t i = 0; i < args.size(); ++i) {
    expect_dtype(args[i].tensor.type(), dtype_of(graph.tensors[graph.inputs[i].tensor]), "an operand of the body");
    scope.define(graph.inputs[i].tensor, args[i].tensor);
  }
  const Span span = b.span();
  ++importer.depth;
  scope.convert(part_between(graph, graph.inputs, graph.outputs).operators);
  --importer.depth;
  b.set_span(span);
  Values results;
  for (const Endpoint& output : graph.outputs) results.emplace_back(scope.stored(output.tensor));
  return results;
}

Values operands_from(const Node& node, int first) {
  Values values;
  for (int index = first; index < node.input_count(); ++index) values.emplace_back(node.stored(index));
  return values;
}

std::vector<Expr> tensors_of(const Values& values) {
  std::vector<Expr> tensors;
  tensors.reserve(values.size());
  for (const compose::Value& value : values) tensors.push_back(value.tensor);
  return tensors;
}

Values counted(Values values, size_t count) {
  if (values.size() != count)
    throw error("a body gives {} values, not {}", values.size(), count).help("download or convert the model again");
  return values;
}

Expr as_condition(Builder& b, const Expr& x) {
  expect_dtype(x.type(), DType::kBool, "the condition");
  return op::reshape(b, x, {});
}

std::vector<Expr> convert_if(const Node& node) {
  Builder& b = node.builder();
  const auto& options = node.options<fb::IfOptions>();
  const Expr condition = as_condition(b, node.stored(0));
  const auto branch = [&](int64_t graph) {
    compose::Branch side{compose::Closure(b)};
    Values args = operands_from(node, 1);
    for (compose::Value& arg : args) arg = side.closure.capture(arg);
    side.results = counted(call_graph(node.importer(), side.closure.builder(), graph, args), node.output_count());
    return side;
  };
  compose::Branch if_true = branch(options.then_subgraph()), if_false = branch(options.else_subgraph());
  for (int i = 0; i < node.output_count(); ++i) {
    const Expr &first = if_true.results[i].tensor, &second = if_false.results[i].tensor;
    if (first.dtype() == second.dtype() && first.rank() == second.rank()) continue;
    throw error("one branch gives {}, and the other {}", first.type(), second.type())
        .help("give them one type and rank");
  }
  return tensors_of(compose::build_if(b, condition, std::move(if_true), std::move(if_false)));
}

std::vector<Expr> convert_while(const Node& node) {
  const auto& options = node.options<fb::WhileOptions>();
  const auto goes_on = [&](Builder& b, const Values& values) {
    return as_condition(b, counted(call_graph(node.importer(), b, options.cond_subgraph(), values), 1)[0].tensor);
  };
  const auto trip = [&](compose::Closure& body, const Expr& /*trip*/, const Values& carried) {
    Values next =
        counted(call_graph(node.importer(), body.builder(), options.body_subgraph(), carried), carried.size());
    Expr go = goes_on(body.builder(), next);
    return compose::LoopValues{.carried = std::move(next), .go = std::move(go)};
  };
  Builder& b = node.builder();
  const Values initial = operands_from(node, 0);
  const Expr endless = Expr::constant(DType::kI64, {}, Ints{Dim::kHighest});
  return tensors_of(compose::build_loop(b, endless, goes_on(b, initial), initial, trip).carried);
}

KILN_TFLITE_CONVERTER("IF", convert_if);
KILN_TFLITE_CONVERTER("WHILE", convert_while);

}  // namespace
}  // namespace kiln::tflite_frontend
