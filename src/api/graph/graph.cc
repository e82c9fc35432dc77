#include "kiln/graph.h"

#include <algorithm>
#include <sstream>

#include "api/graph/recording.h"
#include "api/graph/state.h"
#include "fold/evaluate.h"

namespace kiln {

class Graph::Contents final : public GraphBuilder::State {
 public:
  Contents() : State("graph"), builder_(evaluate_constants) {}

  Builder& builder() override { return builder_; }
  Error locate(Error fault) override {
    return builder_.span().empty() ? fault : std::move(fault).at(describe(builder_.span()));
  }

  /// A Builder gives up its calls only when it finishes, so they are put back.
  Function calls_so_far() {
    Function function = builder_.finish({});
    for (const Binding& call : function.bindings) builder_.append(call);
    return function;
  }

  std::vector<Expr> inputs;
  std::vector<std::pair<std::string, Expr>> outputs;
  std::map<std::shared_ptr<const SourceNode>, Recording::Label> labels;

 private:
  Builder builder_;
};

Graph::Graph() : GraphBuilder(std::make_shared<Contents>()) {}

Graph::Contents& Graph::contents() const { return static_cast<Contents&>(state()); }

dsl::Tensor Graph::input(const std::string& name, const dsl::Values& shape, const std::string& dtype) const {
  if (name.empty()) throw error("an input needs a name");
  if (std::ranges::count(contents().inputs, name, &Expr::name) > 0) throw error("two inputs are named {}", quote(name));
  TensorType type{dsl::parse_dtype(dtype), {}};
  for (const dsl::Value& value : shape) {
    const Dim& size = type.shape.emplace_back(dsl::to_dim(value, "a size of the input " + quote(name)));
    if (size.is_static() || (size.kind() == Dim::Kind::kSymbol && size.name().find('#') == std::string::npos)) continue;
    throw error("the input {} has the size {}, which is neither a number nor a name", quote(name), size)
        .help("give the axis a name of its own, and state its size with `require`");
  }
  return state().expose(contents().inputs.emplace_back(state().builder().parameter(type, name)), name);
}

void Graph::output(const std::string& name, const dsl::Tensor& tensor) const {
  auto& outputs = contents().outputs;
  if (name.empty()) throw error("an output needs a name");
  if (std::ranges::any_of(outputs, [&](const auto& output) { return output.first == name; }))
    throw error("two outputs are named {}", quote(name));
  outputs.emplace_back(name, state().stored(tensor));
}

void Graph::label(const std::string& name, const std::string& op_type, const std::string& origin) const {
  // This span serves only the errors of the calls that follow. A replay makes its own from the label.
  const auto node = std::make_shared<const SourceNode>(name, origin.empty() ? op_type : op_type + ", from " + origin);
  contents().labels.emplace(node, Recording::Label{name, op_type, origin});
  state().builder().set_span({node});
}

Recording record(const Graph& graph) {
  Graph::Contents& contents = graph.contents();
  if (contents.outputs.empty()) throw error("the graph has no output").help("name a tensor with `output`");
  Recording recording;
  std::unordered_map<Expr, Recording::Id> ids;
  Recording::Id next = 0;
  const auto id_of = [&](const Expr& value) {
    if (value.is_constant() && ids.try_emplace(value, -1 - std::ssize(recording.constants)).second)
      recording.constants.push_back(value);
    return ids.at(value);
  };
  for (const Expr& input : contents.inputs) {
    ids[input] = next++;
    Recording::Input& added = recording.inputs.emplace_back(input.name(), input.dtype());
    for (const Dim& size : input.shape()) added.shape.push_back((std::ostringstream() << size).str());
  }
  const SourceNode* last_label = nullptr;
  for (const Binding& call : contents.calls_so_far().bindings) {
    if (call.span.empty()) {
      recording.labels.push_back({fmt::format("{}_{}", call.op->name, recording.calls.size()), call.op->name});
    } else if (std::exchange(last_label, call.span[0].get()) != call.span[0].get()) {
      recording.labels.push_back(contents.labels.at(call.span[0]));
    }
    Recording::Call& added = recording.calls.emplace_back(call.op->name, call.attrs.fields());
    added.label = recording.labels.size() - 1;
    std::ranges::transform(call.args, std::back_inserter(added.args), id_of);
    for (const Expr& result : call.results) {
      ids[result] = next++;
      std::vector<std::string>& symbols = added.symbols.emplace_back();
      for (const Dim& size : result.shape()) symbols.push_back(size.kind() == Dim::Kind::kSymbol ? size.name() : "");
    }
  }
  for (const auto& [name, value] : contents.outputs) recording.outputs.emplace_back(name, id_of(value));
  return recording;
}

}  // namespace kiln
