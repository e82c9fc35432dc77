// The ONNX nodes with which a plugin's converter may answer.
#include "frontends/onnx/extension.h"
#include "frontends/onnx/graph/importer.h"
#include "frontends/onnx/graph/schemas.h"

namespace kiln::onnx_frontend {
namespace {

using Proto = pb::AttributeProto;

void fill(Proto& attribute, Proto::AttributeType type, const StandardCall::Attribute& given) {
  const bool is_list = given.text.starts_with('['), is_word = given.reals.empty() && given.text != "[]";
  const bool are_whole = !is_word && given.integers.size() == given.reals.size();
  attribute.set_type(type);
  if (type == Proto::STRING && is_word) {
    attribute.set_s(given.text);
  } else if (type == Proto::INT && are_whole && !is_list) {
    attribute.set_i(given.integers[0]);
  } else if (type == Proto::INTS && are_whole) {
    attribute.mutable_ints()->Add(given.integers.begin(), given.integers.end());
  } else if (type == Proto::FLOAT && !is_word && !is_list) {
    attribute.set_f(static_cast<float>(given.reals[0]));
  } else if (type == Proto::FLOATS && !is_word) {
    for (const double real : given.reals) attribute.add_floats(static_cast<float>(real));
  } else {
    throw error("the attribute {} has the type {}, and is given {}", quote(attribute.name()),
                Proto::AttributeType_Name(type), quote(given.text));
  }
}

}  // namespace

std::vector<Expr> convert_call(const Node& node, const StandardCall& call) try {
  const Node::State& whole = node.state();
  if (call.opset < 1 || call.opset > newest_opset()) throw error("the opset must be from 1 to {}", newest_opset());
  constexpr int kMostOutputs = 1 << 16;
  if (call.outputs < 1 || call.outputs > kMostOutputs) throw error("a node cannot have {} outputs", call.outputs);
  pb::NodeProto proto;
  const size_t separator = call.op_type.find("::");
  if (separator != std::string::npos) proto.set_domain(call.op_type.substr(0, separator));
  proto.set_op_type(call.op_type.substr(separator == std::string::npos ? 0 : separator + 2));
  for (size_t i = 0; i < call.inputs.size(); ++i) proto.add_input(call.inputs[i] ? fmt::format("input{}", i) : "");
  for (int i = 0; i < call.outputs; ++i) proto.add_output(fmt::format("output{}", i));

  const Opsets opsets = whole.scope.frame.opsets.with_default(call.opset);
  const Implementation implementation = whole.importer.operators.find_without_plugins(proto, opsets);
  if (!implementation.obstacle.empty()) throw error("{} {}", call.op_type, implementation.obstacle);
  if (implementation.schema == nullptr) throw error("{} is not an operator that ONNX defines", call.op_type);

  Attributes attributes;
  for (const auto& [name, given] : call.attributes) {
    Proto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    // `validate` refuses one that is not declared.
    const auto declared = implementation.schema->attributes().find(name);
    if (declared != implementation.schema->attributes().end()) fill(attribute, declared->second.type, given);
    attributes[attribute.name()] = &attribute;
  }
  Frame frame = whole.scope.frame;
  frame.opsets = opsets;
  Scope scope{whole.scope.builder, frame};
  Node::State state{whole.importer,       scope, proto, implementation, opsets.version(proto.domain()),
                    std::move(attributes)};
  state.inputs.assign(call.inputs.begin(), call.inputs.end());
  while (!state.inputs.empty() && !state.inputs.back()) state.inputs.pop_back();
  validate(state);

  const std::vector<Value> results = convert(state);
  std::vector<Expr> tensors;
  for (size_t i = 0; std::cmp_less(i, call.outputs); ++i) {
    if (i >= results.size() || !results[i].tensor || results[i].present) throw error("output {} is not a tensor", i);
    tensors.push_back(results[i].tensor);
  }
  return tensors;
} catch (Error& fault) {
  throw std::move(fault).note(fmt::format("within the {} that the converter calls", call.op_type));
}

}  // namespace kiln::onnx_frontend
