// Expands a call of a function in line: one of the model's, or the one with which ONNX defines an operator.
#include <algorithm>

#include "frontends/onnx/graph/importer.h"
#include "frontends/onnx/graph/schemas.h"

namespace kiln::onnx_frontend {
namespace {

pb::TypeProto to_type_proto(const Value& value) {
  pb::TypeProto type;
  pb::TypeProto* inner = &type;
  if (value.present) inner = inner->mutable_optional_type()->mutable_elem_type();
  if (value.sequence) inner = inner->mutable_sequence_type()->mutable_elem_type();
  inner->mutable_tensor_type()->set_elem_type(static_cast<int>(value.dtype()));
  if (!value.tensor) return type;
  pb::TensorShapeProto& shape = *inner->mutable_tensor_type()->mutable_shape();
  for (const Dim& size : value.tensor.shape()) {
    auto& dim = *shape.add_dim();
    if (size.is_static()) dim.set_dim_value(size.value());
  }
  return type;
}

/// What ONNX asks about a node when it writes a definition to fit it.
class CallContext final : public pb::FunctionBodyBuildContext {
 public:
  explicit CallContext(const Node::State& node) : node_(node) {
    for (const Value& input : node.inputs) types_.push_back(input ? to_type_proto(input) : pb::TypeProto());
  }

  [[nodiscard]] const pb::AttributeProto* getAttribute(const std::string& name) const override {
    const auto found = node_.attributes.find(name);
    return found == node_.attributes.end() ? nullptr : found->second;
  }
  [[nodiscard]] bool hasInput(int index) const override {
    return index >= 0 && index < std::ssize(node_.inputs) && node_.inputs[index];
  }
  [[nodiscard]] bool hasOutput(int index) const override {
    return index >= 0 && index < node_.proto.output_size() && !node_.proto.output(index).empty();
  }
  [[nodiscard]] const pb::TypeProto* getInputType(int index) const override {
    return hasInput(index) ? &types_[index] : nullptr;
  }

 private:
  const Node::State& node_;
  std::vector<pb::TypeProto> types_;
};

/// The newest of `versions` that `opset` has, or else the oldest. A body is read in the opset that it was written for.
int choose_version(const std::vector<int>& versions, int opset) {
  const auto later = std::ranges::upper_bound(versions, opset);
  return later == versions.begin() ? *later : *std::prev(later);
}

const pb::FunctionProto& generate_definition(Node::State& node, int version) {
  pb::FunctionProto& function = node.importer.generated_functions.emplace_back();
  std::string reason = "it has no definition for these inputs and attributes";
  try {
    if (node.implementation.schema->BuildContextDependentFunction(CallContext(node), function, version))
      return function;
  } catch (const std::exception& refusal) {
    reason = refusal.what();
  }
  throw error("ONNX cannot expand {}: {}", node.proto.op_type(), reason);
}

std::vector<Value> call(Node::State& node, const pb::FunctionProto& function, const Frame& frame) {
  if (std::ssize(node.inputs) > function.input_size()) {
    throw error("{} inputs are given to the function {}, which has {}", node.inputs.size(), quote(function.name()),
                function.input_size());
  }
  Scope scope{node.scope.builder, frame};
  for (int i = 0; i < function.input_size(); ++i) {
    scope.values.emplace(function.input(i), i < std::ssize(node.inputs) ? node.inputs[i] : Value());
  }
  const Plan& plan = node.importer.planner.plan(function);
  // A subgraph that a generated definition wraps may read the names around the node.
  for (const FreeName& free : plan.free_names) {
    const auto outer = node.scope.values.find(free.name);
    if (outer != node.scope.values.end()) scope.values.insert(*outer);
  }
  node.importer.convert_nodes(scope, plan);

  std::vector<Value> results;
  for (const std::string& name : function.output()) results.push_back(scope.values[name]);
  return results;
}

std::vector<Value> call_model_function(Node::State& node, const pb::FunctionProto& function) {
  const Frame& outer = node.scope.frame;
  Frame frame{.opsets = node.importer.operators.opsets().with(function.opset_import()),
              .attributes = node.attributes,
              .prefix = outer.prefix + node_name(node.proto) + "/",
              .part_of_file = outer.part_of_file};
  for (const pb::AttributeProto& fallback : function.attribute_proto()) {
    frame.attributes.emplace(fallback.name(), &fallback);
  }
  return call(node, function, frame);
}

std::vector<Value> call_definition(Node::State& node, const pb::OpSchema& schema) {
  const bool is_generated = schema.HasContextDependentFunction();
  const int version = choose_version(
      is_generated ? schema.context_dependent_function_opset_versions() : schema.function_opset_versions(), node.opset);
  const pb::FunctionProto& function = is_generated ? generate_definition(node, version) : *schema.GetFunction(version);

  const Frame& outer = node.scope.frame;
  Frame frame{.attributes = node.attributes, .part_of_file = false};
  if (std::ranges::any_of(node.attributes, [](const auto& entry) { return entry.second->has_g(); })) {
    // The definition holds the user's own nodes, which keep their opsets, their names and their checks.
    frame.opsets = outer.opsets;
    frame.prefix = outer.prefix;
    frame.attributes.insert(outer.attributes.begin(), outer.attributes.end());
  } else {
    frame.opsets =
        schema.domain().empty() ? outer.opsets.with_default(version) : outer.opsets.with(function.opset_import());
    frame.span = node.scope.builder.span();
  }
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.default_value.has_type()) frame.attributes.emplace(name, &attribute.default_value);
  }
  return call(node, function, frame);
}

}  // namespace

std::vector<Value> expand_function(Node::State& node) {
  const Implementation& implementation = node.implementation;
  return implementation.function != nullptr ? call_model_function(node, *implementation.function)
                                            : call_definition(node, *implementation.schema);
}

}  // namespace kiln::onnx_frontend
