#include "frontends/onnx/graph/importer.h"

#include <algorithm>

#include "frontends/onnx/extension.h"
#include "frontends/onnx/graph/explain.h"
#include "frontends/onnx/model_limits.h"
#include "ir/ops/elementwise.h"

namespace kiln::onnx_frontend {
namespace {

/// An Error that already tells of its node. The nodes around that one add nothing.
class ExplainedError : public Error {
 public:
  explicit ExplainedError(Error fault) : Error(std::move(fault)) {}
};

class Nesting {
 public:
  explicit Nesting(int& depth) : depth_(depth) {
    // ONNX's own definitions may add a few levels to a model that is at the limit.
    constexpr int kAllowance = 8;
    if (depth_ > kMaxNesting + kAllowance) throw nesting_too_deep();
    ++depth_;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

const Value& look_up(const Scope& scope, const FreeName& read) {
  const auto found = scope.values.find(read.name);
  if (found == scope.values.end()) throw undefined_tensor(read, {});
  return found->second;
}

Attributes resolve_attributes(const pb::NodeProto& node, const Frame& frame) {
  Attributes attributes;
  for (const pb::AttributeProto& attribute : node.attribute()) {
    const pb::AttributeProto* value = &attribute;
    if (!attribute.ref_attr_name().empty()) {
      const auto given = frame.attributes.find(attribute.ref_attr_name());
      if (given == frame.attributes.end()) continue;
      value = given->second;
    }
    const auto [first, is_new] = attributes.emplace(attribute.name(), value);
    if (!is_new && first->second->SerializeAsString() != value->SerializeAsString()) {
      throw error("the attribute {} is given twice", quote(attribute.name())).help("remove one of the two");
    }
  }
  return attributes;
}

/// Whether an operator that only moves elements is given some that have not been rounded.
bool passes_on_unrounded(const Node::State& state) {
  const auto is_unrounded = [&](const Value& input) { return state.importer.unrounded(input.tensor) != input.tensor; };
  if (state.implementation.converter->is_structured || std::ranges::none_of(state.inputs, is_unrounded)) return false;
  const std::optional<DType> tied = tied_output_type(state, 0);
  return tied && is_16_bit_float(*tied);
}

std::vector<Value> run_converter(Node::State& state) {
  const Converter& converter = *state.implementation.converter;
  state.widens = converter.widens_narrow_floats || passes_on_unrounded(state);
  Node node(state);
  std::vector<Expr> tensors = converter.body(node);
  if (!state.results.empty()) return std::move(state.results);

  for (int i = 0; state.widens && i < std::ssize(tensors); ++i) {
    if (!tensors[i] || tensors[i].dtype() != DType::kF32 || !node.wants_output(i)) continue;
    const std::optional<DType> tied = tied_output_type(state, i);
    if (tied && is_16_bit_float(*tied)) tensors[i] = state.importer.round_lazily(node.builder(), tensors[i], *tied);
  }
  return {tensors.begin(), tensors.end()};
}

void define_outputs(Scope& scope, const pb::NodeProto& node, std::vector<Value> results) {
  for (int i = 0; i < node.output_size(); ++i) {
    if (node.output(i).empty()) continue;
    if (i >= std::ssize(results) || !results[i]) {
      throw error("{} does not give its output {}, {}, here", node.op_type(), i, quote(node.output(i)));
    }
    // A tensor at which the graph is cut is defined already, and stays as it is.
    scope.values.emplace(node.output(i), std::move(results[i]));
  }
}

}  // namespace

std::vector<Value> convert(Node::State& node) {
  return node.implementation.converter != nullptr ? run_converter(node) : expand_function(node);
}

std::vector<std::string> attribute_names(const Node& node) {
  std::vector<std::string> names;
  for (const auto& entry : node.state().attributes) names.emplace_back(entry.first);
  return names;
}

std::vector<Expr> convert_standard(const Node& node) {
  const Node::State& own = node.state();
  const Implementation standard = own.importer.operators.find_without_plugins(own.proto, own.scope.frame.opsets);
  if (!standard.obstacle.empty()) throw error("{} {}", own.proto.op_type(), standard.obstacle);
  Node::State state{own.importer, own.scope, own.proto, standard, own.opset, own.attributes, own.inputs};
  std::vector<Expr> tensors;
  for (const Value& result : convert(state)) {
    if (result.sequence || result.present) throw error("a plugin's converter cannot give a sequence or an optional");
    tensors.push_back(result.tensor);
  }
  return tensors;
}

Expr Importer::round_lazily(Builder& b, const Expr& wide, DType dtype) {
  return unrounded_.emplace(op::cast(b, wide, dtype), wide).first->first;
}

Expr Importer::unrounded(const Expr& tensor) const {
  const auto found = unrounded_.find(tensor);
  return found == unrounded_.end() ? tensor : found->second;
}

void Importer::define_initializers(Scope& scope, const Plan& plan) const {
  const auto define = [&](const std::string& name, const auto& tensor) {
    if (!plan.given_names_read.contains(name) || scope.values.contains(name)) return;
    scope.values.emplace(name, file.constant(tensor, scope.frame.part_of_file));
  };
  for (const auto& tensor : scope.graph->initializer()) define(tensor.name(), tensor);
  for (const auto& tensor : scope.graph->sparse_initializer()) define(tensor.values().name(), tensor);
}

void Importer::convert_nodes(Scope& scope, const Plan& plan) {
  const Nesting nesting(depth_);
  const Span outer_span = scope.builder.span();
  for (const pb::NodeProto* node : plan.nodes) {
    if (++converted_ > kMaxNodes) throw ExplainedError(too_many_nodes());
    convert_node(scope, *node);
  }
  scope.builder.set_span(outer_span);
}

void Importer::convert_node(Scope& scope, const pb::NodeProto& proto) {
  const Frame& frame = scope.frame;
  const Implementation implementation = operators.find(proto, frame.opsets);
  Node::State node{*this, scope, proto, implementation, frame.opsets.version(proto.domain())};
  const bool is_users = !frame.is_definition();
  const Span span = is_users ? Span{std::make_shared<const SourceNode>(
                                   SourceNode{frame.prefix + node_name(proto), proto.op_type(), node.opset})}
                             : frame.span;
  scope.builder.set_span(span);
  try {
    if (!implementation.obstacle.empty()) throw error("{} {}", proto.op_type(), implementation.obstacle);
    for (const std::string& name : proto.input()) {
      node.inputs.push_back(name.empty() ? Value() : look_up(scope, {name, &proto}));
    }
    while (!node.inputs.empty() && !node.inputs.back()) node.inputs.pop_back();
    node.attributes = resolve_attributes(proto, frame);
    if (is_users && implementation.schema != nullptr) validate(node);
    define_outputs(scope, proto, convert(node));
  } catch (const ExplainedError&) {
    throw;
  } catch (Error& fault) {
    if (is_users) throw ExplainedError(explain(std::move(fault), node, span));
    throw std::move(fault).note(fmt::format("within {} in ONNX's definition of {}", proto.op_type(), span[0]->op_type));
  }
}

std::vector<Value> Importer::convert_subgraph(const pb::GraphProto& graph, Scope& outer, Closure* closure,
                                              const std::vector<Value>& arguments) {
  const Plan& plan = planner.plan(graph);
  Scope scope{closure != nullptr ? closure->builder() : outer.builder, outer.frame, &graph};

  // Old files list a subgraph's initializers among its inputs.
  Names inputs;
  for (const auto& input : graph.input()) inputs.emplace_back(input.name());
  if (inputs.size() > arguments.size()) {
    for (const std::string_view name : initializer_names(graph)) std::erase(inputs, name);
  }
  if (inputs.size() != arguments.size()) {
    throw error("the subgraph {} has {} inputs, and must have {}", quote(graph.name()), inputs.size(),
                arguments.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) scope.values.emplace(inputs[i], arguments[i]);
  for (const FreeName& free : plan.free_names) {
    const Value& value = look_up(outer, free);
    scope.values.emplace(free.name, closure != nullptr ? closure->capture(value) : value);
  }
  define_initializers(scope, plan);
  convert_nodes(scope, plan);

  std::vector<Value> results;
  for (const auto& output : graph.output()) {
    results.push_back(look_up(scope, {output.name(), nullptr}));
    if (!results.back()) throw undefined_tensor({output.name(), nullptr}, {});
  }
  return results;
}

}  // namespace kiln::onnx_frontend
