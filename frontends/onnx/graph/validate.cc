#include <algorithm>
#include <set>

#include "frontends/onnx/graph/importer.h"
#include "frontends/onnx/graph/schemas.h"
#include "support/suggest.h"

namespace kiln::onnx_frontend {
namespace {

using Formal = pb::OpSchema::FormalParameter;

/// A variadic parameter is the last, and stands for all that follow.
const Formal& formal_at(const std::vector<Formal>& formals, size_t index) {
  return formals[std::min(index, formals.size() - 1)];
}

std::string count_range(int least, int most) {
  if (least == most) return std::to_string(least);
  if (most == std::numeric_limits<int>::max()) return fmt::format("at least {}", least);
  return fmt::format("{} to {}", least, most);
}

void check_attributes(const Node::State& node, const pb::OpSchema& schema) {
  for (const auto& [name, value] : node.attributes) {
    const auto declared = schema.attributes().find(std::string(name));
    if (declared != schema.attributes().end()) {
      std::ignore = node.attribute(name, declared->second.type);
    } else if (!name.starts_with('_')) {  // Tools keep their own notes in such attributes.
      std::vector<std::string_view> known;
      for (const auto& entry : schema.attributes()) known.emplace_back(entry.first);
      throw error("{} has no attribute {} in opset {}", schema.Name(), quote(name), node.opset)
          .help(suggest(name, known))
          .help(schema.domain() == kMicrosoftDomain
                    ? "it may be from a newer ONNX Runtime: compile the model as it was before that one rewrote it"
                    : "if the model's opset was changed by hand, convert it with onnx.version_converter instead");
    }
  }
  for (const auto& [name, declared] : schema.attributes()) {
    if (declared.required) std::ignore = node.attribute(name, declared.type);
  }
}

void check_counts(const Node::State& node, const pb::OpSchema& schema) {
  for (int i = 0; i < std::ssize(schema.inputs()); ++i) {
    const Formal& formal = schema.inputs()[i];
    if (formal.GetOption() == pb::OpSchema::Single && (i >= std::ssize(node.inputs) || !node.inputs[i])) {
      // Exporters leave out Resize's roi and scales, which opset 11 calls required and lets be empty.
      if (i < std::ssize(node.inputs) && i > 0 && schema.Name() == "Resize") continue;
      throw error("{} needs its input {}, {}, in opset {}", schema.Name(), i, quote(formal.GetName()), node.opset);
    }
  }
  if (node.proto.input_size() < schema.min_input() || std::ssize(node.inputs) > schema.max_input()) {
    throw error("{} takes {} inputs in opset {}, and has {}", schema.Name(),
                count_range(schema.min_input(), schema.max_input()), node.opset, node.inputs.size());
  }
  int outputs = node.proto.output_size();
  while (outputs > 0 && node.proto.output(outputs - 1).empty()) --outputs;
  if (outputs > schema.max_output()) {
    throw error("{} gives {} outputs in opset {}, and has {}", schema.Name(),
                count_range(schema.min_output(), schema.max_output()), node.opset, outputs);
  }
}

bool allows(const Formal& formal, const Value& value) {
  std::string type = "tensor(" + pb::Utils::DataTypeUtils::ToDataTypeString(static_cast<int>(value.dtype())) + ")";
  if (value.sequence) type = "seq(" + type + ")";
  const std::string optional = "optional(" + type + ")";
  return std::ranges::any_of(formal.GetTypes(),
                             [&](const std::string* allowed) { return *allowed == type || *allowed == optional; });
}

/// Later opsets only add types, and exporters use them early.
bool newest_allows(const pb::OpSchema& schema, size_t index, const Value& value) {
  if (!schema.domain().empty()) return false;
  const std::vector<Formal>& formals = find_schema(schema.Name(), newest_opset())->inputs();
  return !formals.empty() && formal_at(formals, index).GetName() == formal_at(schema.inputs(), index).GetName() &&
         allows(formal_at(formals, index), value);
}

void check_types(const Node::State& node, const pb::OpSchema& schema) {
  std::map<std::string_view, size_t> first_of_type;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& value = node.inputs[i];
    if (!value) continue;
    const Formal& formal = formal_at(schema.inputs(), i);
    if (!allows(formal, value) && !newest_allows(schema, i, value)) {
      std::set<std::string_view> allowed;
      for (const std::string* type : formal.GetTypes()) allowed.insert(*type);
      throw error("{} does not take {} as its input {}, {}", schema.Name(), to_string(value), i,
                  quote(formal.GetName()))
          .note(fmt::format("it takes {}", fmt::join(allowed, ", ")))
          .help("add a Cast before this node");
    }
    if (!formal.GetIsHomogeneous()) continue;
    const size_t first = first_of_type.emplace(formal.GetTypeStr(), i).first->second;
    if (node.inputs[first].dtype() != value.dtype()) {
      throw error("inputs {} and {} of {} must have the same element type, and have {} and {}", first, i, schema.Name(),
                  node.inputs[first].dtype(), value.dtype())
          .help("add a Cast to one of them");
    }
  }
}

}  // namespace

void validate(const Node::State& node) {
  const pb::OpSchema& schema = *node.implementation.schema;
  try {
    check_attributes(node, schema);
    check_counts(node, schema);
    check_types(node, schema);
  } catch (Error& fault) {
    if (node.opset <= newest_opset()) throw;
    throw std::move(fault)
        .note(fmt::format("opset {} is newer than this compiler, which holds the node to its definition in opset {}",
                          node.opset, newest_opset()))
        .help(fmt::format("export again with an opset of at most {}", newest_opset()));
  }
}

std::optional<DType> tied_output_type(const Node::State& node, int index) {
  const pb::OpSchema* schema = node.implementation.schema;
  if (schema != nullptr && schema->inputs().empty()) return std::nullopt;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.inputs[i]) continue;
    if (schema == nullptr ||
        formal_at(schema->inputs(), i).GetTypeStr() == formal_at(schema->outputs(), index).GetTypeStr()) {
      return node.inputs[i].dtype();
    }
  }
  return std::nullopt;
}

}  // namespace kiln::onnx_frontend
