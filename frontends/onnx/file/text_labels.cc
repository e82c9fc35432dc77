#include "frontends/onnx/file/text_labels.h"

#include <algorithm>
#include <unordered_map>

namespace kiln::onnx_frontend {
namespace {

using Texts = google::protobuf::RepeatedPtrField<std::string>;

/// Of each entry in the output's metadata.
constexpr const char* kLabelKey = "tensorkiln.label";
constexpr std::string_view kTextAttribute = "classlabels_strings";

bool is_cast_to_text(const pb::NodeProto& node) {
  return node.op_type() == "Cast" && std::ranges::any_of(node.attribute(), [](const pb::AttributeProto& attribute) {
           return attribute.name() == "to" && attribute.i() == pb::TensorProto::STRING;
         });
}

bool only_moves(const pb::NodeProto& node) {
  static constexpr std::string_view kMovers[] = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Gather"};
  if (node.domain() == "ai.onnx.ml") return node.op_type() == "ArrayFeatureExtractor";
  return node.domain().empty() && (std::ranges::count(kMovers, node.op_type()) > 0 || is_cast_to_text(node));
}

class Readers {
 public:
  explicit Readers(pb::GraphProto& graph) : graph_(graph) { add(graph, true); }

  /// If `tensor` is only moved, to an output or to nowhere, readies what follows it for positions among `labels`.
  bool accept_positions(std::string tensor, const Texts& labels) {
    std::vector<pb::NodeProto*> movers;
    for (auto found = readers_.find(tensor); found != readers_.end(); found = readers_.find(tensor)) {
      pb::NodeProto* const node = found->second.front();
      if (found->second.size() > 1 || node == nullptr || !only_moves(*node) || node->input(0) != tensor ||
          node->output_size() != 1 || output_named(tensor) != nullptr || std::ssize(movers) > graph_.node_size())
        return false;
      movers.push_back(node);
      tensor = node->output(0);
    }
    for (pb::NodeProto* node : movers) {
      if (!is_cast_to_text(*node)) continue;
      node->set_op_type("Identity");
      node->clear_attribute();
    }
    if (pb::ValueInfoProto* output = output_named(tensor)) {
      output->mutable_type()->mutable_tensor_type()->set_elem_type(pb::TensorProto::INT64);
      output->clear_metadata_props();
      for (const std::string& label : labels) {
        pb::StringStringEntryProto& entry = *output->add_metadata_props();
        entry.set_key(kLabelKey);
        entry.set_value(label);
      }
    }
    return true;
  }

 private:
  void add(pb::GraphProto& graph, bool is_main) {
    for (pb::NodeProto& node : *graph.mutable_node()) {
      for (const std::string& input : node.input()) readers_[input].push_back(is_main ? &node : nullptr);
      for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) add(*attribute.mutable_g(), false);
      }
    }
    if (is_main) return;
    for (const pb::ValueInfoProto& output : graph.output()) readers_[output.name()].push_back(nullptr);
  }

  pb::ValueInfoProto* output_named(const std::string& name) {
    const auto found = std::ranges::find(*graph_.mutable_output(), name, &pb::ValueInfoProto::name);
    return found == graph_.mutable_output()->end() ? nullptr : &*found;
  }

  pb::GraphProto& graph_;
  /// Null stands for a reader in a subgraph.
  std::unordered_map<std::string, std::vector<pb::NodeProto*>> readers_;
};

void number_classes(pb::NodeProto& node, Readers& readers) {
  if (node.domain() != "ai.onnx.ml" || !node.op_type().ends_with("Classifier") || node.output_size() == 0) return;
  for (pb::AttributeProto& labels : *node.mutable_attribute()) {
    if (labels.name() != kTextAttribute || labels.strings().empty()) continue;
    if (!node.output(0).empty() && !readers.accept_positions(node.output(0), labels.strings())) continue;
    labels.set_name(node.op_type() == "TreeEnsembleClassifier" ? "classlabels_int64s" : "classlabels_ints");
    labels.set_type(pb::AttributeProto::INTS);
    for (int i = 0; i < labels.strings_size(); ++i) labels.add_ints(i);
    labels.clear_strings();
  }
}

}  // namespace

void number_text_labels(pb::GraphProto& graph) {
  if (std::ranges::count(graph.node(), "ai.onnx.ml", &pb::NodeProto::domain) == 0) return;
  Readers readers(graph);
  for (pb::NodeProto& node : *graph.mutable_node()) number_classes(node, readers);
  for (pb::TensorProto& table : *graph.mutable_initializer()) {
    if (table.data_type() != pb::TensorProto::STRING || !readers.accept_positions(table.name(), table.string_data()))
      continue;
    table.set_data_type(pb::TensorProto::INT64);
    for (int i = 0; i < table.string_data_size(); ++i) table.add_int64_data(i);
    table.clear_string_data();
  }
}

std::vector<std::string> text_labels(const pb::ValueInfoProto& output) {
  std::vector<std::string> labels;
  for (const auto& entry : output.metadata_props()) {
    if (entry.key() == kLabelKey) labels.push_back(entry.value());
  }
  return labels;
}

}  // namespace kiln::onnx_frontend
