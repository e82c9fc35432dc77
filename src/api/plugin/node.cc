// kiln::Node. A value of the IR appears to a converter as a placeholder, and a compute joins the IR when it is first
// needed there.

#include "api/plugin/node.h"

#include <algorithm>
#include <cmath>
#include <regex>
#include <set>
#include <sstream>

#include "api/dsl/schedule.h"
#include "frontends/onnx/extension.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "ir/reference.h"

namespace kiln {

class Node::State {
 public:
  explicit State(onnx_frontend::Node& source) : source_(&source) {}

  /// A script may keep a node after its converter has returned.
  void expire() {
    source_ = nullptr;
    values_.clear();
  }
  [[nodiscard]] onnx_frontend::Node& source() const {
    if (source_ == nullptr) throw error("a node is used after its converter has returned");
    return *source_;
  }
  [[nodiscard]] Builder& builder() const { return source().builder(); }

  dsl::Tensor expose(const Expr& value, std::string name) {
    for (const auto& [node, entry] : values_) {
      if (entry.value == value && !node->element) return entry.tensor;
    }
    const dsl::Tensor tensor(std::make_shared<const dsl::Tensor::Node>(std::move(name), value.type()));
    remember(tensor, value);
    return tensor;
  }
  dsl::Tensors expose(const std::vector<Expr>& values, const std::string& name) {
    dsl::Tensors tensors;
    for (const Expr& value : values) tensors.push_back(expose(value, name));
    return tensors;
  }
  dsl::Value expose(const Dim& size) {
    for (const Dim& symbol : size.symbols()) symbols_.insert(symbol.name());
    return dsl::from_dim(size);
  }

  Expr stored(const dsl::Tensor& tensor) {
    if (const auto known = values_.find(&tensor.node()); known != values_.end()) return known->second.value;
    if (!tensor.node().element) {
      throw error("{} is not a tensor of this node", quote(tensor.name()))
          .help("start from the node's inputs, and keep no tensor from one call of a converter to the next");
    }
    dsl::Staging staging{.is_stored = [&](const dsl::Tensor& read) { return values_.contains(&read.node()); }};
    const dsl::FlatCompute flat = dsl::flatten({tensor}, staging);
    CustomAttrs attrs;
    attrs.compute = to_string(flat.program);
    Expr value = call_custom("custom", flat, attrs).front();
    remember(tensor, value);
    return value;
  }
  std::vector<Expr> stored(const dsl::Tensors& tensors) {
    std::vector<Expr> values;
    for (const dsl::Tensor& tensor : tensors) values.push_back(stored(tensor));
    return values;
  }

  std::vector<Expr> call_custom(std::string_view op, const dsl::FlatCompute& flat, const CustomAttrs& attrs) {
    std::vector<Expr> operands = stored(flat.inputs);
    for (const Dim& symbol : dsl::symbols_of(flat.program)) require_defined(symbol);
    return builder().call_multi(op, std::move(operands), attrs);
  }

  void require_defined(const Dim& size) const {
    for (const Dim& symbol : size.symbols()) {
      if (symbols_.contains(symbol.name())) continue;
      throw error("the size {} is not one of this node's", symbol).help("take sizes from the shapes of its inputs");
    }
  }

 private:
  struct Entry {
    /// Keeps the key alive.
    dsl::Tensor tensor;
    Expr value;
  };

  void remember(const dsl::Tensor& tensor, const Expr& value) {
    for (const Dim& size : value.shape()) expose(size);
    values_.emplace(&tensor.node(), Entry{tensor, value});
  }

  onnx_frontend::Node* source_;
  std::map<const dsl::Tensor::Node*, Entry> values_;
  std::set<std::string> symbols_;
};

namespace {

const Op& find_op(const std::string& name) {
  if (const Op* op = Op::find(name); op != nullptr && is_for_converters(*op)) return *op;
  std::set<std::string> names;
  for (const Op* op : dmlc::Registry<Op>::List()) {
    if (is_for_converters(*op)) names.insert(op->name);
  }
  throw error("the IR has no operator {}", quote(name)).help(fmt::format("choose from {}", fmt::join(names, ", ")));
}

Attrs parse_attributes(const Op& op, const Attributes& attributes) {
  AttrFields fields;
  for (const auto& [name, attribute] : attributes) fields[name] = attribute.text();
  // An element type may have the name that it has everywhere else, or the IR's short one.
  if (const auto type = fields.find("to");
      type != fields.end() && !std::regex_match(type->second, std::regex(R"(b?[fiu]\d.*)")))
    type->second = to_string(dsl::parse_dtype(type->second));
  if (!op.parse_attrs) {
    if (fields.empty()) return {};
    throw error("{} takes no attributes, and is given {}", op.name, quote(fields.begin()->first));
  }
  try {
    return op.parse_attrs(fields);
  } catch (const dmlc::ParamError& failure) {
    // dmlc leaves gaps in these two where it would name a C++ type.
    std::string reason =
        std::regex_replace(failure.what(), std::regex(R"(Required parameter (\w+) of.*)"), "$1 is required");
    reason = std::regex_replace(reason, std::regex(R"(Invalid Parameter format for (\w+) expect.* but value=)"),
                                "$1 cannot be ");
    Error fault = error("the attributes of {} are wrong: {}", op.name,
                        reason.substr(0, std::min(reason.find('\n'), reason.find(", Possible"))));
    for (const dmlc::ParamFieldInfo& field : op.arguments) {
      fault = std::move(fault).note(fmt::format("{}: {}", field.name, describe_attribute(field)));
    }
    throw std::move(fault).help("correct the converter");
  }
}

/// The IR leaves this to the caller, since a frontend usually clamps the bounds.
void require_slice_inside(Builder& b, const Expr& x, const SliceAttrs& attrs) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim &first = attrs.starts[axis], &size = attrs.sizes[axis];
    const Dim last = first + (size - 1) * attrs.steps[axis];
    b.require(either(less(size, 1), both(less_equal(0, min(first, last)), less(max(first, last), x.dim(axis)))),
              "cannot take indices {} to {} from axis {}, of size {}", {first, last, axis, x.dim(axis)},
              "correct the converter, or give inputs of sizes that fit it");
  }
}

}  // namespace

Attribute::Attribute(const dsl::Value& number) : values_({number}) {
  std::ostringstream text;
  if (number.node().is(custom::ScalarOp::Kind::kReal)) {
    text << fmt::to_string(number.node().scalar.real);
  } else {
    text << dsl::to_dim(number, "an attribute");
  }
  text_ = text.str();
}

Attribute::Attribute(const dsl::Values& list) : values_(list) {
  std::vector<std::string> items;
  for (const dsl::Value& item : list) items.push_back(Attribute(item).text());
  text_ = fmt::format("[{}]", fmt::join(items, ", "));
}

std::string Node::name() const { return state_->builder().span().at(0)->name; }
std::string Node::op_type() const { return state_->source().op_type(); }
int Node::opset() const { return state_->source().opset(); }
int Node::input_count() const { return state_->source().input_count(); }
bool Node::has_input(int index) const { return state_->source().has_input(index); }
int Node::output_count() const { return state_->source().output_count(); }

dsl::Tensor Node::input(int index) const {
  return state_->expose(state_->source().input(index), fmt::format("input{}", index));
}

bool Node::has(const std::string& attribute) const { return state_->source().has(attribute); }

int64_t Node::integer(const std::string& attribute, std::optional<int64_t> fallback) const {
  return state_->source().integer(attribute, fallback);
}

double Node::real(const std::string& attribute, std::optional<double> fallback) const {
  return fallback && !has(attribute) ? *fallback : state_->source().real(attribute);
}

std::string Node::text(const std::string& attribute, std::optional<std::string> fallback) const {
  return state_->source().text(attribute, std::move(fallback));
}

std::vector<int64_t> Node::integers(const std::string& attribute) const { return state_->source().integers(attribute); }

std::vector<double> Node::reals(const std::string& attribute) const {
  const std::vector<float> list = state_->source().reals(attribute);
  return {list.begin(), list.end()};
}

std::vector<std::string> Node::texts(const std::string& attribute) const { return state_->source().texts(attribute); }

dsl::Tensor Node::tensor(const std::string& attribute) const {
  return state_->expose(state_->source().tensor(attribute), "attribute");
}

std::string Node::choice(const std::string& attribute, const std::vector<std::string>& choices) const {
  if (choices.empty()) throw error("the converter gives no choices for the attribute {}", quote(attribute));
  std::vector<std::pair<std::string_view, std::string>> options;
  for (const std::string& each : choices) options.emplace_back(each, each);
  return state_->source().choice(attribute, options, choices.front());
}

void Node::allow_attributes(const std::vector<std::string>& known) const {
  for (const std::string& name : onnx_frontend::attribute_names(state_->source())) {
    // Tools keep their own notes in attributes that start so.
    if (name.starts_with('_') || std::ranges::count(known, name) > 0) continue;
    throw error("{} has no attribute {}", op_type(), quote(name))
        .help(known.empty() ? "it has none" : fmt::format("its attributes are {}", fmt::join(known, ", ")));
  }
}

std::optional<std::vector<double>> Node::values(const dsl::Tensor& tensor) const {
  Expr value = state_->stored(tensor);
  if (value.is_constant() && is_storage_only(value.dtype())) value = op::cast(state_->builder(), value, DType::kF32);
  return value.is_constant() ? std::optional(value.to_doubles()) : std::nullopt;
}

dsl::Values Node::sizes(const dsl::Tensor& tensor) const {
  dsl::Values result;
  for (const Dim& size : state_->builder().to_dims(state_->stored(tensor))) result.push_back(state_->expose(size));
  return result;
}

void Node::require(const dsl::Value& condition, const std::string& message) const {
  const Dim holds = dsl::to_dim(condition, "what a converter requires");
  state_->require_defined(holds);
  // A guard would take "{}" for the place of a number.
  std::string text = message;
  for (size_t hole = 0; (hole = text.find("{}", hole)) != std::string::npos;) text.insert(++hole, " ");
  state_->builder().require(negation(negation(holds)), std::move(text));
}

dsl::Tensor Node::constant(const std::vector<double>& elements, const std::vector<int64_t>& shape,
                           const std::string& dtype) const {
  const bool is_negative = std::ranges::any_of(shape, [](int64_t size) { return size < 0; });
  if (is_negative || !volume(to_shape(shape)).is(std::ssize(elements))) {
    throw error("a constant of shape [{}] cannot hold {} elements", fmt::join(shape, ", "), elements.size());
  }
  const DType type = dsl::parse_dtype(dtype);
  for (const double element : is_integer(type) ? std::span(elements) : std::span<const double>()) {
    const double end = std::ldexp(1.0, bit_width(type) - (is_signed_integer(type) ? 1 : 0));
    if (std::trunc(element) >= (is_signed_integer(type) ? -end : 0) && element < end) continue;
    throw error("{} does not fit {}", element, dtype).help("use a wider type");
  }
  const Expr value = type == DType::kF32
                         ? Expr::constant(type, shape, std::vector<float>(elements.begin(), elements.end()))
                         : Expr::constant(DType::kF64, shape, elements);
  return state_->expose(op::cast(state_->builder(), value, type), "constant");
}

dsl::Tensors Node::call_multi(const std::string& op, const dsl::Tensors& operands, const Attributes& attributes) const {
  const Op& found = find_op(op);
  Attrs attrs = parse_attributes(found, attributes);
  std::vector<Expr> args = state_->stored(operands);
  for (const auto& [name, attribute] : attributes) {
    for (const dsl::Value& value : attribute.values()) state_->require_defined(value.node().scalar.size);
  }
  Builder& builder = state_->builder();
  if (found.fusion_class != Fusion::kElementwise || args.empty()) {
    const std::vector<Expr> results = builder.call_multi(op, args, attrs);
    if (op == "slice") require_slice_inside(builder, args[0], attrs.as<SliceAttrs>());
    return state_->expose(results, op);
  }
  return {state_->expose(op::elementwise(builder, op, std::move(args), std::move(attrs)), op)};
}

dsl::Tensor Node::call(const std::string& op, const dsl::Tensors& operands, const Attributes& attributes) const {
  const dsl::Tensors results = call_multi(op, operands, attributes);
  if (results.size() != 1) throw error("{} has {} results", op, results.size()).help("use call_multi");
  return results.front();
}

dsl::Tensors Node::build(const dsl::Schedule& schedule) const {
  return state_->expose(state_->call_custom("custom_scheduled", schedule.state().flat, attributes_of(schedule)),
                        "scheduled");
}

dsl::Tensors Node::standard() const {
  std::vector<Expr> results = onnx_frontend::convert_standard(state_->source());
  results.resize(std::min<size_t>(results.size(), output_count()));
  while (!results.empty() && !results.back()) results.pop_back();
  // An output that the node leaves out still needs something to keep its place.
  std::ranges::replace(results, Expr(), Expr::scalar(DType::kF32, 0));
  return state_->expose(results, "standard");
}

std::vector<Expr> run_converter(const Converters::Convert& convert, onnx_frontend::Node& node) {
  const auto state = std::make_shared<Node::State>(node);
  const std::unique_ptr<Node::State, void (*)(Node::State*)> expiry(state.get(), [](Node::State* s) { s->expire(); });
  Node handle(state);
  return state->stored(convert(handle));
}

}  // namespace kiln
