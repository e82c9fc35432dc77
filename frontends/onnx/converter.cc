#include "frontends/onnx/converter.h"

#include <algorithm>

#include "frontends/onnx/graph/importer.h"
#include "ir/ops/elementwise.h"

namespace dmlc {
DMLC_REGISTRY_ENABLE(kiln::onnx_frontend::Converter);
}

namespace kiln::onnx_frontend {

using Attribute = pb::AttributeProto;

Converter& Converter::declare(const std::string& name, Convert convert) {
  if (dmlc::Registry<Converter>::Find(name) != nullptr) throw InternalError(name + " has two converters");
  return dmlc::Registry<Converter>::Get()->__REGISTER__(name).set_body(std::move(convert));
}

Converter& Converter::declare(const std::string& name, std::function<Expr(Node&)> convert) {
  return declare(name,
                 Convert([convert = std::move(convert)](Node& node) { return std::vector<Expr>{convert(node)}; }));
}

Converter& declare_structured(const std::string& name, std::vector<Value> (*convert)(Node&)) {
  const Convert adapted = [convert](Node& node) {
    node.state().results = convert(node);
    return std::vector<Expr>();
  };
  Converter& converter = Converter::declare(name, adapted).keeps_narrow_floats();
  converter.is_structured = true;
  return converter;
}

Attribute::AttributeType attribute_type(const Attribute& attribute) {
  if (attribute.type() != Attribute::UNDEFINED) return attribute.type();
  if (attribute.has_f()) return Attribute::FLOAT;
  if (attribute.has_i()) return Attribute::INT;
  if (attribute.has_s()) return Attribute::STRING;
  if (attribute.has_t()) return Attribute::TENSOR;
  if (attribute.has_g()) return Attribute::GRAPH;
  if (!attribute.floats().empty()) return Attribute::FLOATS;
  if (!attribute.ints().empty()) return Attribute::INTS;
  return attribute.strings().empty() ? Attribute::UNDEFINED : Attribute::STRINGS;
}

const Value& Node::State::value(int index) const {
  if (index < 0 || index >= std::ssize(inputs) || !inputs[index]) {
    throw error("{} needs its input {}, which is left out", proto.op_type(), index);
  }
  return inputs[index];
}

Value Node::State::element(int index) const {
  Value held = value(index);
  if (const Expr present = std::exchange(held.present, {})) {
    scope.builder.require(scope.builder.to_dims(present).at(0), fmt::format("input {} is an empty optional", index), {},
                          "give it a value, or test it with OptionalHasElement first");
  }
  return held;
}

Sequence Node::State::sequence(int index) const {
  const Value held = element(index);
  if (!held.sequence) throw error("input {} of {} must be a sequence, and is a tensor", index, proto.op_type());
  return *held.sequence;
}

const Attribute& Node::State::attribute(std::string_view name, Attribute::AttributeType type) const {
  const auto found = attributes.find(name);
  if (found == attributes.end()) {
    throw error("{} needs the attribute {} in opset {}", proto.op_type(), quote(name), opset);
  }
  if (const auto actual = attribute_type(*found->second); actual != type) {
    throw error("the attribute {} of {} must have type {}, and has {}", quote(name), proto.op_type(),
                Attribute::AttributeType_Name(type), Attribute::AttributeType_Name(actual))
        .help("correct its type in the script that wrote the model");
  }
  return *found->second;
}

std::optional<int> Node::State::declared_rank(int output) const {
  if (scope.graph == nullptr || output >= proto.output_size()) return std::nullopt;
  const pb::TypeProto* type = find_declared_type(*scope.graph, proto.output(output));
  if (type == nullptr || !innermost_tensor(*type).has_shape()) return std::nullopt;
  return innermost_tensor(*type).shape().dim_size();
}

Builder& Node::builder() const { return state_.scope.builder; }
const std::string& Node::op_type() const { return state_.proto.op_type(); }
int Node::opset() const { return state_.opset; }

int Node::input_count() const { return static_cast<int>(state_.inputs.size()); }
bool Node::has_input(int index) const { return index >= 0 && index < input_count() && state_.inputs[index]; }

Expr Node::input(int index) const {
  Expr tensor = state_.element(index).tensor;
  if (!tensor) throw error("input {} of {} must be a tensor, and is a sequence", index, op_type());
  if (!state_.widens || !is_16_bit_float(tensor.dtype())) return tensor;
  return op::cast(builder(), state_.importer.unrounded(tensor), DType::kF32);
}

std::vector<Expr> Node::inputs() const {
  std::vector<Expr> tensors;
  tensors.reserve(input_count());
  for (int i = 0; i < input_count(); ++i) tensors.push_back(input(i));
  return tensors;
}

std::vector<Dim> Node::input_dims(int index) const {
  const Expr tensor = input(index);
  if (is_float(tensor.dtype())) throw error("input {} of {} must hold integers", index, op_type());
  return builder().to_dims(tensor);
}

int Node::output_count() const { return state_.proto.output_size(); }
bool Node::wants_output(int index) const {
  return index >= 0 && index < output_count() && !state_.proto.output(index).empty();
}

bool Node::has(std::string_view attribute) const { return state_.attributes.contains(attribute); }

int64_t Node::integer(std::string_view attribute, std::optional<int64_t> fallback) const {
  return fallback && !has(attribute) ? *fallback : state_.attribute(attribute, Attribute::INT).i();
}

float Node::real(std::string_view attribute, std::optional<float> fallback) const {
  return fallback && !has(attribute) ? *fallback : state_.attribute(attribute, Attribute::FLOAT).f();
}

std::string Node::text(std::string_view attribute, std::optional<std::string> fallback) const {
  return fallback && !has(attribute) ? *fallback : state_.attribute(attribute, Attribute::STRING).s();
}

Ints Node::integers(std::string_view attribute) const {
  if (!has(attribute)) return {};
  const auto& list = state_.attribute(attribute, Attribute::INTS).ints();
  return {list.begin(), list.end()};
}

std::vector<float> Node::reals(std::string_view attribute) const {
  if (!has(attribute)) return {};
  const auto& list = state_.attribute(attribute, Attribute::FLOATS).floats();
  return {list.begin(), list.end()};
}

std::vector<std::string> Node::texts(std::string_view attribute) const {
  if (!has(attribute)) return {};
  const auto& list = state_.attribute(attribute, Attribute::STRINGS).strings();
  return {list.begin(), list.end()};
}

Expr Node::tensor(std::string_view attribute) const {
  const ModelFile& file = state_.importer.file;
  const bool part_of_file = state_.scope.frame.part_of_file;
  if (has(attribute) && state_.attributes.at(attribute)->type() == Attribute::SPARSE_TENSOR) {
    return file.constant(state_.attributes.at(attribute)->sparse_tensor(), part_of_file);
  }
  return file.constant(state_.attribute(attribute, Attribute::TENSOR).t(), part_of_file);
}

DType Node::dtype(std::string_view attribute, std::optional<DType> fallback) const {
  return fallback && !has(attribute) ? *fallback : to_dtype(integer(attribute));
}

int Node::axis(int64_t value, int rank) const {
  if (value < -rank || value >= rank) {
    Error fault = error("axis {} is out of range for rank {}", value, rank);
    throw rank == 0 ? fault : std::move(fault).help(fmt::format("give an axis from {} to {}", -rank, rank - 1));
  }
  return static_cast<int>(value < 0 ? value + rank : value);
}

void Node::note_fallback(const std::string& missed_constraint) const {
  if (state_.importer.options.strict_resize) {
    throw error("{} cannot become `upsampling`: {}", op_type(), missed_constraint)
        .help("change the node to meet that constraint, or compile without --strict-resize");
  }
  state_.importer.remarks.push_back({builder().span(), missed_constraint});
}

size_t Node::choice_index(std::string_view attribute, const std::vector<std::string_view>& names) const {
  const std::string value = text(attribute);
  const auto found = std::ranges::find(names, value);
  if (found != names.end()) return found - names.begin();
  throw error("{} is not a known {} of {}", quote(value), attribute, op_type())
      .help(fmt::format("use one of: {}", fmt::join(names, ", ")));
}

}  // namespace kiln::onnx_frontend
