#include "tools/quantize/graph.h"

#include <set>

#include "entry/compilation.h"
#include "frontends/onnx/graph/plan.h"
#include "passes/passes.h"
#include "tools/quantize/inline_functions.h"
#include "tools/quantize/upgrade.h"

namespace kiln::quantize {
namespace {

namespace fs = std::filesystem;
using onnx_frontend::ModelFile;

/// Shapes are given only if it cannot do without, or what depends on them would pass for a constant.
Module import_open(const ModelFile& file, const CompileOptions& options) {
  try {
    return import_version(file, {}, options);
  } catch (const Error&) {
    if (options.shapes.empty()) throw;
  }
  std::map<std::string, Ints> shapes;
  for (const auto& [name, choices] : options.shapes) shapes[name] = choices.front();
  return import_version(file, shapes, options);
}

/// Leaves the nodes that the outputs need, in order, and gives what each reads.
std::vector<std::vector<std::string>> sort_nodes(pb::GraphProto& graph) {
  onnx_frontend::Planner planner;
  std::vector<std::vector<std::string>> reads;
  Nodes sorted;
  const onnx_frontend::Plan plan = planner.plan_part(graph, {}, onnx_frontend::output_names(graph));
  for (const Node* node : plan.nodes) {
    std::set<std::string> names(node->input().begin(), node->input().end());
    for (const pb::AttributeProto& attribute : node->attribute()) {
      if (!attribute.has_g()) continue;
      for (const auto& free : planner.plan(attribute.g()).free_names) names.emplace(free.name);
    }
    names.erase("");
    reads.emplace_back(names.begin(), names.end());
    *sorted.Add() = *node;
  }
  graph.mutable_node()->Swap(&sorted);
  return reads;
}

void name_nodes(pb::GraphProto& graph) {
  Names names(graph);
  std::set<std::string> seen;
  for (Node& node : *graph.mutable_node()) {
    const std::string name = onnx_frontend::node_name(node);
    node.set_name(seen.insert(name).second ? name : names.fresh(name));
  }
}

InputSpec input_spec(const Port& port, const Expr& parameter, const CompileOptions& options) {
  if (port.tensor_count() != 1) {
    throw error("the input {} is a sequence or optional, which a data folder cannot feed", quote(port.name))
        .help("export the model with plain tensors as inputs");
  }
  const DType dtype = parameter.dtype();
  const char kind = dtype == DType::kBool                            ? 'b'
                    : is_storage_only(dtype) && dtype != DType::kF16 ? 'V'
                    : is_float(dtype)                                ? 'f'
                    : is_signed_integer(dtype)                       ? 'i'
                                                                     : 'u';
  InputSpec spec{port.name, {kind, byte_size(dtype)}};
  const auto given = options.shapes.find(port.name);
  for (int axis = 0; axis < parameter.rank(); ++axis) {
    const bool is_given = given != options.shapes.end() && axis < std::ssize(given->second.front());
    const Dim& size = parameter.dim(axis);
    spec.shape.push_back(size.is_static() ? size.value() : is_given ? given->second.front()[axis] : -1);
  }
  return spec;
}

void trace_data(Graph& graph) {
  for (const InputSpec& input : graph.inputs) graph.tensors[input.name].is_data = true;
  for (const pb::ValueInfoProto& output : graph.outputs) graph.tensors[output.name()].is_output = true;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = *graph.nodes[index];
    bool reads_data = false;
    for (const std::string& name : graph.reads[index]) {
      graph.tensors[name].readers.push_back(index);
      reads_data |= graph.tensors[name].is_data;
    }
    for (const std::string& name : node.output()) {
      if (!name.empty()) graph.tensors[name].is_data = reads_data && !is(node, {"Shape", "Size"});
    }
  }
}

/// Imports the model with every tensor as an output, since what a file declares about them is often absent or stale.
Graph analyse(pb::ModelProto model, const fs::path& path, const CompileOptions& options) {
  pb::GraphProto& proto = *model.mutable_graph();
  Graph graph{.reads = sort_nodes(proto), .outputs = {proto.output().begin(), proto.output().end()}};
  name_nodes(proto);
  std::set<std::string> read;
  for (const std::vector<std::string>& names : graph.reads) read.insert(names.begin(), names.end());
  for (const std::string& name : read) proto.add_output()->set_name(name);

  graph.file = std::make_shared<const ModelFile>(std::make_shared<const pb::ModelProto>(std::move(model)), path);
  for (const Node& node : graph.file->proto().graph().node()) graph.nodes.push_back(&node);
  const Module module = import_open(*graph.file, options);
  // Weights may be computed, as by a Transpose or a Cast of an initializer.
  const Function function = fold_constants(module.main, {});
  size_t first = 0;
  for (const Port& port : module.outputs) {
    if (port.tensor_count() == 1) graph.tensors[port.name].value = function.results[first];
    first += port.tensor_count();
  }
  for (size_t i = 0; i < module.inputs.size(); ++i)
    graph.inputs.push_back(input_spec(module.inputs[i], function.params[i], options));
  trace_data(graph);
  return graph;
}

/// The model as it was before `analyse`.
pb::ModelProto copy_model(const Graph& graph) {
  pb::ModelProto model = graph.file->proto();
  model.mutable_graph()->mutable_output()->Assign(graph.outputs.begin(), graph.outputs.end());
  return model;
}

Graph read_graph(const fs::path& path, const CompileOptions& options) {
  std::shared_ptr<const ModelFile> file = onnx_frontend::read_model(path);
  // A fault in a function is better explained before it is inlined.
  if (file->proto().functions_size() > 0) import_open(*file, options);
  pb::ModelProto model = file->proto();
  file.reset();
  inline_functions(model);
  return analyse(std::move(model), path, options);
}

}  // namespace

const Tensor& Graph::operator[](const std::string& name) const {
  static const Tensor none;
  const auto found = tensors.find(name);
  return found == tensors.end() ? none : found->second;
}

int Graph::only_reader(const std::string& name) const {
  const Tensor& tensor = (*this)[name];
  return tensor.readers.size() == 1 && !tensor.is_output ? tensor.readers.front() : -1;
}

Graph load_graph(const fs::path& path, const CompileOptions& options) {
  Graph graph = read_graph(path, options);
  const int opset = default_opset(graph.file->proto());
  refuse_if_quantized(graph.nodes);
  if (opset < kPerChannelOpset) {
    pb::ModelProto upgraded = copy_model(graph);
    upgrade_opset(upgraded, graph.tensors);
    graph = analyse(std::move(upgraded), path, options);
  }
  graph.opset = opset;
  return graph;
}

}  // namespace kiln::quantize
