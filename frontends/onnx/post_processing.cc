// Post-processing is whatever has no learned layer after it. It is a detector's if it suppresses boxes, or if it takes
// the channels apart and scales and shifts them, as decoding does.
#include "frontends/onnx/post_processing.h"

#include <algorithm>
#include <cctype>
#include <unordered_map>
#include <unordered_set>

#include "frontends/onnx/summary.h"

namespace kiln::onnx_frontend {
namespace {

bool is_one_of(const NodeSummary& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, node.op) != ops.end();
}

/// Runtimes' own operators, such as EfficientNMS_TRT, count too.
bool suppresses(const NodeSummary& node) {
  return node.op == "NonMaxSuppression" || node.op.find("NMS") != std::string::npos ||
         node.op.find("Detection") != std::string::npos;
}

class Detector {
 public:
  explicit Detector(GraphSummary graph)
      : graph_(std::move(graph)), varying_(graph_.inputs.begin(), graph_.inputs.end()) {
    for (const NodeSummary& node : graph_.nodes) {
      for (const std::string& name : node.outputs) producers_[name] = &node;
      for (const std::string& name : node.inputs) ++reader_counts_[name];
      if (!varying_inputs(node).empty()) varying_.insert(node.outputs.begin(), node.outputs.end());
    }
  }

  [[nodiscard]] std::vector<Cut> cuts() const {
    const Nodes tail = after_learned_layers();
    const auto has = [&](std::initializer_list<std::string_view> ops) {
      return std::ranges::any_of(tail, [&](const NodeSummary* node) { return is_one_of(*node, ops); });
    };
    const bool decodes = has({"Slice", "Split"}) && has({"Mul", "Div"}) && has({"Add", "Sub"}) &&
                         has({"Concat", "ScatterND"}) && has({"Reshape", "Transpose", "Flatten"});
    const Nodes suppression = from_suppression(tail);
    std::vector<Cut> found;
    if (!decodes && suppression.empty()) return found;
    const auto add = [&](const char* before, std::vector<std::string> tensors) {
      if (!tensors.empty() && (found.empty() || found.back().tensors != tensors))
        found.push_back({before, std::move(tensors)});
    };
    add("its post-processing", entries(tail));
    if (!suppression.empty()) add("non-maximum suppression", suppression_operands(suppression));
    return found;
  }

 private:
  using Nodes = std::unordered_set<const NodeSummary*>;

  /// Those whose elements depend on the model's inputs, if the node reads their elements.
  [[nodiscard]] std::vector<std::string> varying_inputs(const NodeSummary& node) const {
    std::vector<std::string> names;
    if (is_one_of(node, {"Shape", "Size"})) return names;
    std::ranges::copy_if(node.inputs, std::back_inserter(names),
                         [&](const auto& name) { return varying_.contains(name); });
    return names;
  }

  [[nodiscard]] const NodeSummary* producer(const std::string& name) const {
    const auto found = producers_.find(name);
    return found == producers_.end() ? nullptr : found->second;
  }

  [[nodiscard]] bool is_learned(const NodeSummary& node) const {
    if (!is_one_of(node, {"Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "Gemm", "MatMul", "QLinearMatMul"})) {
      return false;
    }
    const std::vector<std::string> data = varying_inputs(node);
    if (data.size() != 1) return false;
    // YOLOv8 takes the mean of each side's distribution with a fixed convolution after a Softmax.
    const NodeSummary* source = producer(data.front());
    while (source != nullptr && is_one_of(*source, {"Transpose", "Reshape", "QuantizeLinear", "DequantizeLinear"})) {
      source = source->inputs.empty() ? nullptr : producer(source->inputs.front());
    }
    return source == nullptr || source->op != "Softmax";
  }

  /// Whether the node finishes the layer before it, as a bias does.
  [[nodiscard]] bool finishes_layer(const NodeSummary& node, const Nodes& tail) const {
    const std::vector<std::string> data = varying_inputs(node);
    const NodeSummary* source = data.size() == 1 ? producer(data.front()) : nullptr;
    if (source == nullptr || tail.contains(source) || reader_counts_.at(data.front()) > 1) return false;
    return is_one_of(node, {"BatchNormalization", "Relu", "QuantizeLinear", "DequantizeLinear"}) ||
           (node.op == "Add" && is_learned(*source));
  }

  [[nodiscard]] Nodes after_learned_layers() const {
    Nodes body;
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      if (!body.contains(&*node) && !is_learned(*node)) continue;
      body.insert(&*node);
      for (const std::string& name : varying_inputs(*node)) body.insert(producer(name));
    }
    Nodes tail;
    for (const NodeSummary& node : graph_.nodes) {
      if (body.empty() || body.contains(&node) || varying_inputs(node).empty()) continue;
      if (!finishes_layer(node, tail)) tail.insert(&node);
    }
    return tail;
  }

  [[nodiscard]] Nodes from_suppression(const Nodes& tail) const {
    Nodes found;
    std::ranges::copy_if(tail, std::inserter(found, found.end()),
                         [](const NodeSummary* node) { return suppresses(*node); });
    return found;
  }

  /// The boxes and scores. Several suppressions, one for each class or image, give no single place to cut.
  [[nodiscard]] std::vector<std::string> suppression_operands(const Nodes& suppression) const {
    if (suppression.size() > 1) return {};
    std::vector<std::string> names = varying_inputs(**suppression.begin());
    std::erase_if(names, [&](const std::string& name) { return producer(name) == nullptr; });
    return names;
  }

  /// What `part` and the graph's outputs read from the nodes before it, in the order in which that is computed.
  [[nodiscard]] std::vector<std::string> entries(const Nodes& part) const {
    std::unordered_set<std::string> read(graph_.outputs.begin(), graph_.outputs.end());
    for (const NodeSummary* node : part) read.insert(node->inputs.begin(), node->inputs.end());
    std::vector<std::string> names;
    for (const NodeSummary& node : graph_.nodes) {
      if (part.contains(&node)) continue;
      std::ranges::copy_if(node.outputs, std::back_inserter(names),
                           [&](const std::string& name) { return read.contains(name) && varying_.contains(name); });
    }
    return names;
  }

  GraphSummary graph_;
  std::unordered_set<std::string> varying_;
  std::unordered_map<std::string, const NodeSummary*> producers_;
  std::unordered_map<std::string, int> reader_counts_;
};

}  // namespace

std::vector<Cut> post_processing_cuts(const ModelFile& file) try {
  return Detector(summarize(file, {}, {})).cuts();
} catch (const Error&) {
  return {};
}

std::string outputs_flag(const std::vector<std::string>& tensors) {
  const std::string list = fmt::format("{}", fmt::join(tensors, ","));
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("/._,:+-").find(static_cast<char>(letter)) != std::string::npos;
  };
  const auto is_control = [](unsigned char letter) { return letter < 0x20 || letter == 0x7f; };
  const std::string flag = list.starts_with('-') ? "--outputs=" : "--outputs ";
  if (std::ranges::all_of(list, is_plain)) return flag + list;
  std::string word;
  for (const char letter : list) {
    if (letter == '\'') {
      word += R"('\'')";
    } else {
      word += is_control(letter) ? fmt::format(R"('$'\x{:02x}'')", static_cast<int>(letter)) : std::string(1, letter);
    }
  }
  return flag + "'" + word + "'";
}

}  // namespace kiln::onnx_frontend
