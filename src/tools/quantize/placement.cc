#include "tools/quantize/placement.h"

#include <unordered_map>
#include <unordered_set>

#include "support/diagnostic.h"

namespace kiln::quantize {
namespace {

using NameSet = std::unordered_set<std::string>;

/// A matrix with fewer rows works on coordinates, which need more than 256 levels, and costs nothing in float.
constexpr int64_t kFewestFeatures = 8;

bool is_softmax(const Node& node) { return is(node, {"Softmax", "LogSoftmax", "Hardmax"}); }

bool is_elementwise(const Node& node) {
  return is(node, {"Relu",      "Clip",
                   "LeakyRelu", "PRelu",
                   "Elu",       "Selu",
                   "Celu",      "Gelu",
                   "Mish",      "Swish",
                   "Sigmoid",   "HardSigmoid",
                   "HardSwish", "Softplus",
                   "Softsign",  "Tanh",
                   "Erf",       "Abs",
                   "Neg",       "Add",
                   "Sub",       "Mul",
                   "Div",       "Min",
                   "Max",       "BatchNormalization"});
}

bool is_move(const Graph& graph, const Node& node) {
  if (is(node, {"Resize"})) {
    return string_attribute(node, "mode", "nearest") == "nearest" &&
           float_attribute(node, "extrapolation_value", 0) == 0;
  }
  if (is(node, {"Pad"})) {
    const Tensor& value = graph[input_of(node, 2)];
    return input_of(node, 2).empty() ||
           (value.is_float_constant() && value.value.to_doubles() == std::vector<double>{0});
  }
  return is(node, {"MaxPool", "GlobalMaxPool", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice",
                   "Split", "Gather", "DepthToSpace", "SpaceToDepth", "Identity", "Dropout"});
}

/// How many of the first inputs hold the values that it combines, or 0.
int combined_inputs(const Node& node) {
  if (is(node, {"Add", "Mul", "Concat"})) return node.input_size();
  return is(node, {"AveragePool", "GlobalAveragePool", "Resize"}) ? 1 : 0;
}

class Planner {
 public:
  Planner(const Graph& graph, const std::vector<Layer>& layers, const std::map<int, std::string>& excluded)
      : graph_(graph), count_(static_cast<int>(graph.nodes.size())), reasons_(excluded) {
    plan_.roles.resize(count_, Role::kFloat);
    plan_.is_excluded.resize(count_);
    for (const Layer& layer : layers) {
      layers_[layer.index] = &layer;
      for (const int index : layer.folded) {
        plan_.roles[index] = Role::kFolded;
        if (excluded.contains(index)) reasons_.emplace(layer.index, excluded.at(index));
      }
    }
    for (const auto& [index, reason] : reasons_) plan_.is_excluded[index] = true;
  }

  Plan run() && {
    choose_layers();
    for (int index = count_; index-- > 0;) trace_back(index);
    for (int index = 0; index < count_; ++index) assign(index);
    std::erase_if(plan_.made_in_integers, [&](const std::string& name) { return !plan_.quantized.contains(name); });
    explain();
    return std::move(plan_);
  }

 private:
  void choose_layers() {
    NameSet probabilities;
    for (int index = 0; index < count_; ++index) {
      const Node& node = *graph_.nodes[index];
      const bool reads_probabilities = probabilities.contains(input_of(node, 0));
      if (is_softmax(node) || (reads_probabilities && is_move(graph_, node)))
        probabilities.insert(node.output().begin(), node.output().end());
      if (!layers_.contains(index) || plan_.is_excluded[index]) continue;
      const Layer& layer = *layers_[index];
      if (reads_probabilities && layer.output_channels() == 1) {
        reasons_[index] = "box decoding: an expected value over a softmax";
      } else if (!layer.is_convolution() && layer.input_channels() < kFewestFeatures) {
        reasons_[index] = fmt::format("products of fewer than {} features, such as coordinates", kFewestFeatures);
      } else {
        plan_.roles[index] = Role::kLayer;
      }
    }
  }

  /// Marks the tensors whose values go on into an integer layer. Nothing is gained by quantizing any other.
  void trace_back(int index) {
    const Node& node = *graph_.nodes[index];
    const auto feeds = [&](const std::string& name) { return feeds_.contains(name); };
    if (plan_.roles[index] != Role::kLayer) {
      const bool stops = plan_.is_excluded[index] || is_layer_operator(node) || is_softmax(node) || is(node, {"Exp"});
      if (stops || std::ranges::none_of(node.output(), feeds)) return;
    }
    // The other inputs of these are coordinates.
    const int count =
        is(node, {"RoiAlign", "MaxRoiPool", "GridSample", "DeformConv", "Resize"}) ? 1 : node.input_size();
    for (int i = 0; i < count; ++i) {
      if (graph_[node.input(i)].is_float_data()) feeds_.insert(node.input(i));
    }
  }

  /// The one tensor, made in integers, of which all the node's data is an elementwise function; or empty.
  std::string common_source(const Node& node) const {
    std::string common;
    for (const std::string& name : node.input()) {
      if (!graph_[name].is_data) continue;
      if (!plan_.made_in_integers.contains(name)) return {};
      const std::string& source = sources_.contains(name) ? sources_.at(name) : name;
      if (!common.empty() && source != common) return {};
      common = source;
    }
    return common;
  }

  /// A Relu or Clip costs nothing in integers, and leaves all the levels to the values that survive it.
  void quantize_result(std::string name, bool looks_past_clamps) {
    plan_.made_in_integers.insert(name);
    const int reader = graph_.only_reader(name);
    if (looks_past_clamps && reader >= 0 && is(*graph_.nodes[reader], {"Relu", "Clip"}) &&
        feeds_.contains(graph_.nodes[reader]->output(0))) {
      clamped_.insert(name);
      name = graph_.nodes[reader]->output(0);
    }
    plan_.quantized.insert(name);
  }

  void assign(int index) {
    const Node& node = *graph_.nodes[index];
    Role& role = plan_.roles[index];
    if (role == Role::kLayer) {
      const Layer& layer = *layers_[index];
      plan_.quantized.insert(layer.input());
      // Other runtimes fuse a matrix product with a float result, but a convolution only with a quantized one.
      if (layer.is_convolution() && feeds_.contains(layer.output)) quantize_result(layer.output, true);
      return;
    }
    const auto feeds = [&](const std::string& name) { return feeds_.contains(name); };
    if (role == Role::kFolded || plan_.is_excluded[index] || std::ranges::none_of(node.output(), feeds)) return;

    if (const std::string source = is_elementwise(node) ? common_source(node) : ""; !source.empty()) {
      role = Role::kActivation;
      // What follows a quantized clamp starts afresh from there.
      if (!clamped_.contains(node.input(0))) sources_[node.output(0)] = source;
      plan_.made_in_integers.insert(node.output(0));
      return;
    }
    const bool moves = is_move(graph_, node);
    const auto first = node.input().begin(), last = first + (moves ? 1 : combined_inputs(node));
    if (first == last ||
        !std::all_of(first, last, [&](const std::string& name) { return plan_.made_in_integers.contains(name); }))
      return;
    role = moves ? Role::kMove : Role::kCombine;
    plan_.quantized.insert(first, last);
    for (const std::string& name : node.output()) {
      if (feeds(name)) quantize_result(name, !moves && !is(node, {"Concat"}));
    }
  }

  /// Empty for a node that is not worth a mention.
  std::string reason_for(int index, const NameSet& before_layers, const NameSet& after_layers) const {
    const Node& node = *graph_.nodes[index];
    const auto any_output = [&](const auto& test) { return std::ranges::any_of(node.output(), test); };
    const auto has = [](const NameSet& names) {
      return [&names](const std::string& name) { return names.contains(name); };
    };
    if (reasons_.contains(index)) return reasons_.at(index);
    if (any_output([&](const std::string& name) { return graph_[name].value && graph_[name].value.is_constant(); }) &&
        !is(node, {"Shape"}))
      return {};
    if (!any_output([&](const std::string& name) { return graph_[name].is_data; })) return "shape arithmetic";
    if (is_softmax(node)) return "softmax";
    if (contains(node, is_selection)) return "NMS and selection";
    if (is(node, {"If", "Loop", "Scan"})) return "control flow, with all that is inside";
    if (is_layer_operator(node)) return "products without constant float32 weights";
    if (!any_output(has(before_layers))) return "after the last layers, such as box decoding";
    return any_output(has(after_layers)) ? "between layers, with no integer form or a float operand"
                                         : "before the first layers";
  }

  void explain() {
    NameSet before_layers, after_layers;
    const auto spread = [&](int index, const auto& from, const auto& to, NameSet& names) {
      const auto is_marked = [&](const std::string& name) { return names.contains(name) && graph_[name].is_data; };
      if (plan_.roles[index] == Role::kLayer || plan_.is_excluded[index] || std::ranges::any_of(from, is_marked))
        names.insert(to.begin(), to.end());
    };
    for (int index = count_; index-- > 0;)
      spread(index, graph_.nodes[index]->output(), graph_.reads[index], before_layers);
    for (int index = 0; index < count_; ++index)
      spread(index, graph_.reads[index], graph_.nodes[index]->output(), after_layers);
    for (int index = 0; index < count_; ++index) {
      const std::string reason =
          plan_.roles[index] == Role::kFloat ? reason_for(index, before_layers, after_layers) : "";
      if (reason.empty()) continue;
      auto group = std::ranges::find(plan_.in_float, reason, &FloatNodes::reason);
      if (group == plan_.in_float.end()) group = plan_.in_float.insert(group, {reason});
      group->nodes.push_back({graph_.nodes[index]->name(), graph_.nodes[index]->op_type()});
    }
  }

  const Graph& graph_;
  int count_;
  std::map<int, std::string> reasons_;
  std::unordered_map<int, const Layer*> layers_;
  NameSet feeds_;
  /// Results that are quantized only after the Relu or Clip that reads them.
  NameSet clamped_;
  /// For the output of an activation, the tensor that it is a function of.
  std::unordered_map<std::string, std::string> sources_;
  Plan plan_;
};

}  // namespace

bool Plan::reads_quantized(int node, const std::string& tensor) const {
  return quantized.contains(tensor) && !is_excluded[node] &&
         (roles[node] == Role::kLayer || made_in_integers.contains(tensor));
}

Plan make_plan(const Graph& graph, const std::vector<Layer>& layers, const std::map<int, std::string>& excluded) {
  return Planner(graph, layers, excluded).run();
}

}  // namespace kiln::quantize
