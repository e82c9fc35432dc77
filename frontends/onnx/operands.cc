#include "frontends/onnx/operands.h"

#include "frontends/onnx/graph/importer.h"
#include "frontends/onnx/graph/schemas.h"
#include "ir/ops/checks.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"

namespace kiln::onnx_frontend {

const std::string& input_name(const Node& node, int index) {
  return node.state().implementation.schema->inputs().at(index).GetName();
}

Expr stored_input(const Node& node, int index) {
  if (!node.has_input(index))
    throw error("{} needs its input {}, {}, here", node.op_type(), index, quote(input_name(node, index)));
  return node.state().element(index).tensor;
}

Expr ranked_input(const Node& node, int index, int rank) {
  expect_rank(stored_input(node, index).type(), rank, input_name(node, index));
  return node.input(index);
}

void require_shape(const Node& node, int index, const Shape& shape, std::string_view meaning) {
  const Expr x = stored_input(node, index);
  const std::string& name = input_name(node, index);
  if (x.rank() != std::ssize(shape)) throw error("{} must have shape {}, and is {}", name, meaning, x.type());
  for (int axis = 0; axis < x.rank(); ++axis) {
    node.builder().require(
        equal(x.dim(axis), shape[axis]),
        fmt::format("{} must have shape {}, so size {{}} on axis {}, and has {{}}", name, meaning, axis),
        {shape[axis], x.dim(axis)});
  }
}

Expr shaped_input(const Node& node, int index, const Shape& shape, std::string_view meaning) {
  if (!node.has_input(index)) return {};
  require_shape(node, index, shape, meaning);
  return op::reshape(node.builder(), node.input(index), shape);
}

void refuse_inputs(const Node& node, std::initializer_list<int> indices, const std::string& remedy) {
  for (const int index : indices) {
    if (!node.has_input(index)) continue;
    throw error("the input {} of {} is not supported", quote(input_name(node, index)), node.op_type()).help(remedy);
  }
}

void refuse_unless(const Node& node, std::string_view attribute, int64_t implemented, const std::string& remedy) {
  if (const int64_t value = node.integer(attribute, implemented); value != implemented)
    throw error("{} with {} = {} is not supported", node.op_type(), attribute, value).help(remedy);
}

std::vector<Dim> read_once(const Node& node, const Expr& source, const std::string& what,
                           const std::function<Expr()>& compute) {
  // A variable belongs to one function, and so do the symbols that are read from it. A constant is shared by all.
  if (source.is_constant()) return node.builder().to_dims(compute());
  std::vector<Dim>& dims = node.state().importer.dims_read[source][what];
  if (dims.empty()) dims = node.builder().to_dims(compute());
  return dims;
}

Extremes extremes_of(const Node& node, const Expr& integers) {
  Builder& b = node.builder();
  const std::vector<Dim> both = read_once(node, integers, "extremes", [&] {
    const auto extreme = [&](Reducer reducer) {
      return op::reshape(b, op::reduce(b, integers, reducer, identity_permutation(integers.rank())), {1});
    };
    const Expr least = extreme(Reducer::kMin);
    return op::concat(b, {least, extreme(Reducer::kMax)}, 0);
  });
  return {both[0], both[1]};
}

std::vector<Expr> convert_step(const Node& node, Builder& b, const Step& step) {
  const Node::State& whole = node.state();
  pb::NodeProto proto;
  const size_t separator = step.op_type.find("::");
  if (separator != std::string::npos) proto.set_domain(step.op_type.substr(0, separator));
  proto.set_op_type(step.op_type.substr(separator == std::string::npos ? 0 : separator + 2));
  for (int i = 0; i < step.outputs; ++i) proto.add_output(std::to_string(i));

  Attributes attributes = step.shares_attributes ? whole.attributes : Attributes();
  for (const auto& [name, value] : step.reals) {
    pb::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_f(value);
    attributes[name] = &attribute;
  }
  const Opsets opsets = whole.scope.frame.opsets.with_default(kSettledOpset);
  const Implementation implementation = whole.importer.operators.find_without_plugins(proto, opsets);
  ensure(implementation.obstacle.empty(), step.op_type + " " + implementation.obstacle);
  Scope scope{b, whole.scope.frame};
  Node::State state{whole.importer,       scope, proto, implementation, opsets.version(proto.domain()),
                    std::move(attributes)};
  state.inputs.assign(step.inputs.begin(), step.inputs.end());
  while (!state.inputs.back()) state.inputs.pop_back();
  try {
    std::vector<Expr> tensors;
    for (const Value& result : convert(state)) tensors.push_back(result.tensor);
    return tensors;
  } catch (Error& fault) {
    throw std::move(fault).note(fmt::format("within the {} that is part of {}", proto.op_type(), node.op_type()));
  }
}

}  // namespace kiln::onnx_frontend
