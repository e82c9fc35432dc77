// kiln::Node: an ONNX node as a converter from outside sees it.

#include "api/plugin/node.h"

#include <algorithm>

#include "api/graph/state.h"
#include "frontends/onnx/extension.h"

namespace kiln {

class Node::Source final : public GraphBuilder::State {
 public:
  explicit Source(onnx_frontend::Node& node) : State("node"), node_(&node) {}

  /// A script may keep a node after its converter has returned.
  void expire() {
    node_ = nullptr;
    forget_tensors();
  }
  [[nodiscard]] onnx_frontend::Node& node() const {
    if (node_ == nullptr) throw error("a node is used after its converter has returned");
    return *node_;
  }
  Builder& builder() override { return node().builder(); }

 private:
  onnx_frontend::Node* node_;
};

Node::Node(const std::shared_ptr<Source>& source) : GraphBuilder(source) {}
Node::Source& Node::source() const { return static_cast<Source&>(state()); }

std::string Node::name() const { return source().builder().span().at(0)->name; }
std::string Node::op_type() const { return source().node().op_type(); }
int Node::opset() const { return source().node().opset(); }
int Node::input_count() const { return source().node().input_count(); }
bool Node::has_input(int index) const { return source().node().has_input(index); }
int Node::output_count() const { return source().node().output_count(); }

dsl::Tensor Node::input(int index) const {
  return state().expose(source().node().input(index), fmt::format("input{}", index));
}

bool Node::has(const std::string& attribute) const { return source().node().has(attribute); }

int64_t Node::integer(const std::string& attribute, std::optional<int64_t> fallback) const {
  return source().node().integer(attribute, fallback);
}

double Node::real(const std::string& attribute, std::optional<double> fallback) const {
  return fallback && !has(attribute) ? *fallback : source().node().real(attribute);
}

std::string Node::text(const std::string& attribute, std::optional<std::string> fallback) const {
  return source().node().text(attribute, std::move(fallback));
}

std::vector<int64_t> Node::integers(const std::string& attribute) const { return source().node().integers(attribute); }

std::vector<double> Node::reals(const std::string& attribute) const {
  const std::vector<float> list = source().node().reals(attribute);
  return {list.begin(), list.end()};
}

std::vector<std::string> Node::texts(const std::string& attribute) const { return source().node().texts(attribute); }

dsl::Tensor Node::tensor(const std::string& attribute) const {
  return state().expose(source().node().tensor(attribute), "attribute");
}

std::string Node::choice(const std::string& attribute, const std::vector<std::string>& choices) const {
  if (choices.empty()) throw error("the converter gives no choices for the attribute {}", quote(attribute));
  std::vector<std::pair<std::string_view, std::string>> options;
  for (const std::string& each : choices) options.emplace_back(each, each);
  return source().node().choice(attribute, options, choices.front());
}

void Node::allow_attributes(const std::vector<std::string>& known) const {
  for (const std::string& name : onnx_frontend::attribute_names(source().node())) {
    // Tools keep their own notes in attributes that start so.
    if (name.starts_with('_') || std::ranges::count(known, name) > 0) continue;
    throw error("{} has no attribute {}", op_type(), quote(name))
        .help(known.empty() ? "it has none" : fmt::format("its attributes are {}", fmt::join(known, ", ")));
  }
}

dsl::Tensors Node::standard() const {
  std::vector<Expr> results = onnx_frontend::convert_standard(source().node());
  results.resize(std::min<size_t>(results.size(), output_count()));
  while (!results.empty() && !results.back()) results.pop_back();
  // An output that the node leaves out still needs something to keep its place.
  std::ranges::replace(results, Expr(), Expr::scalar(DType::kF32, 0));
  return state().expose(results, "standard");
}

dsl::Tensors Node::onnx(const std::string& op_type, const std::vector<std::optional<dsl::Tensor>>& inputs,
                        const Attributes& attributes, int outputs, int opset) const {
  onnx_frontend::StandardCall call{.op_type = op_type, .opset = opset, .outputs = outputs};
  for (const std::optional<dsl::Tensor>& input : inputs) call.inputs.push_back(input ? state().stored(*input) : Expr());
  for (const auto& [name, attribute] : attributes) {
    onnx_frontend::StandardCall::Attribute& given = call.attributes[name];
    given.text = attribute.text();
    for (const dsl::Value& value : attribute.values()) {
      const std::optional<int64_t> whole = value.known();
      if (!whole && !value.node().is(custom::ScalarOp::Kind::kReal))
        throw error("the attribute {} of {} must be known when compiling", quote(name), op_type);
      given.reals.push_back(whole ? static_cast<double>(*whole) : value.node().scalar.real);
      if (whole) given.integers.push_back(*whole);
    }
  }
  return state().expose(onnx_frontend::convert_call(source().node(), call), "onnx");
}

std::vector<Expr> run_converter(const Converters::Convert& convert, onnx_frontend::Node& node) {
  const auto source = std::make_shared<Node::Source>(node);
  const std::unique_ptr<Node::Source, void (*)(Node::Source*)> expiry(source.get(),
                                                                      [](Node::Source* s) { s->expire(); });
  Node handle(source);
  return source->stored(convert(handle));
}

}  // namespace kiln
