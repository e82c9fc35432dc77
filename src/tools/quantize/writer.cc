#include "tools/quantize/writer.h"

#include <cmath>
#include <limits>

#include "frontends/onnx/graph/plan.h"
#include "frontends/onnx/model_limits.h"
#include "support/diagnostic.h"

namespace kiln::quantize {
namespace {

using Attribute = pb::AttributeProto;

/// The one that came with opset 13.
constexpr int64_t kOldestIrVersion = 7;

/// Builds a new graph from the old one's nodes.
class Writer {
 public:
  Writer(const Graph& graph, const std::vector<Layer>& layers) : graph_(graph), names_(graph.file->proto().graph()) {
    for (const Layer& layer : layers) {
      layers_[layer.index] = &layer;
      folded_.insert(layer.folded.begin(), layer.folded.end());
    }
  }

  /// Calls visit(index, layer) for each node but those folded into a layer; `layer` is null for one that is not.
  template <typename Visitor>
  void for_each_node(Visitor visit) {
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      if (!folded_.contains(index)) visit(index, layers_.contains(index) ? layers_[index] : nullptr);
    }
  }

  Nodes& nodes() { return *result_.mutable_node(); }
  std::string fresh(const std::string& name) { return names_.fresh(name); }
  Node& copy(int index) { return *nodes().Add() = *graph_.nodes[index]; }

  template <typename T>
  std::string constant(const std::string& name, DType dtype, const Ints& shape, const std::vector<T>& values) {
    pb::TensorProto& tensor = *result_.add_initializer() = make_tensor(dtype, shape, values);
    tensor.set_name(fresh(name));
    return tensor.name();
  }

  /// Gives the name of `x` after a QuantizeLinear and a DequantizeLinear.
  std::string round_trip(Nodes& into, const std::string& x, Scale scale) {
    const std::string step = constant<float>(x + "_scale", DType::kF32, {}, {scale.step});
    const std::string zero = constant<uint8_t>(x + "_zero_point", DType::kU8, {}, {scale.zero});
    const std::string levels = add_node(into, "QuantizeLinear", {x, step, zero}, fresh(x + "_quantized")).output(0);
    return add_node(into, "DequantizeLinear", {levels, step, zero}, fresh(x + "_dequantized")).output(0);
  }

  void add_float_layer(Nodes& into, const Layer& layer, const std::string& x, const std::string& y,
                       const std::vector<float>& weights, const std::vector<float>& bias) {
    add_layer(into, layer,
              {x, constant(layer.node.name() + "_weight", DType::kF32, layer.shape, weights), float_bias(layer, bias)},
              y);
  }

  void add_integer_layer(const Layer& layer, const IntegerLayer& integers, const std::string& x, Scale input_scale) {
    const std::string weights = dequantized(layer.node.name() + "_weight", DType::kI8, layer.shape, integers.weights,
                                            integers.steps, layer.output_axis());
    if (is(layer.node, {"MatMul"}))
      return add_layer(nodes(), layer, {x, weights, float_bias(layer, integers.bias)}, layer.output);
    std::vector<float> steps;
    std::vector<int32_t> levels;
    for (int64_t c = 0; c < std::ssize(integers.bias); ++c) {
      constexpr double kHighest = std::numeric_limits<int32_t>::max();
      steps.push_back(input_scale.step * integers.step(c));
      levels.push_back(static_cast<int32_t>(
          std::clamp(std::nearbyint(double{integers.bias[c]} / steps.back()), -kHighest, kHighest)));
    }
    if (integers.steps.size() == 1) steps.resize(1);
    add_layer(
        nodes(), layer,
        {x, weights, dequantized(layer.node.name() + "_bias", DType::kI32, {std::ssize(levels)}, levels, steps, 0)},
        layer.output);
  }

  std::string finish(const std::vector<std::string>& outputs,
                     const std::vector<pb::ValueInfoProto>& extra_inputs = {}) {
    const pb::ModelProto& source = graph_.file->proto();
    pb::ModelProto model;
    pb::GraphProto& graph = *model.mutable_graph();
    graph.set_name(source.graph().name().empty() ? "graph" : source.graph().name());
    if (outputs.empty()) graph.mutable_output()->Add(graph_.outputs.begin(), graph_.outputs.end());
    for (const std::string& name : outputs) graph.add_output()->set_name(name);
    for (const pb::ValueInfoProto& input : source.graph().input()) {
      if (std::ranges::count(graph_.inputs, input.name(), &InputSpec::name) > 0) *graph.add_input() = input;
    }
    graph.mutable_input()->Add(extra_inputs.begin(), extra_inputs.end());
    keep_what_is_read(graph);
    embed_external_data(graph);

    model.set_ir_version(std::max(source.ir_version(), kOldestIrVersion));
    model.set_producer_name("tensorkiln");
    if (source.has_model_version()) model.set_model_version(source.model_version());
    if (source.has_doc_string()) model.set_doc_string(source.doc_string());
    *model.mutable_opset_import() = source.opset_import();
    *model.mutable_metadata_props() = source.metadata_props();
    if (const auto size = static_cast<int64_t>(model.ByteSizeLong()); size > onnx_frontend::kMaxFileBytes) {
      throw error("the model takes {} bytes, and one of over 2 GB cannot be quantized", with_separators(size))
          .help("export it in parts");
    }
    return model.SerializeAsString();
  }

 private:
  std::string float_bias(const Layer& layer, const std::vector<float>& bias) {
    return bias.empty() ? "" : constant(layer.node.name() + "_bias", DType::kF32, {std::ssize(bias)}, bias);
  }

  template <typename T>
  std::string dequantized(const std::string& name, DType dtype, const Ints& shape, const std::vector<T>& levels,
                          const std::vector<float>& steps, int axis) {
    const Ints sizes = steps.size() == 1 ? Ints() : Ints{std::ssize(steps)};
    Node& node = add_node(
        nodes(), "DequantizeLinear",
        {constant(name + "_quantized", dtype, shape, levels), constant(name + "_scale", DType::kF32, sizes, steps),
         constant(name + "_zero_point", dtype, sizes, std::vector<T>(steps.size()))},
        fresh(name + "_dequantized"));
    if (!sizes.empty()) set_attribute(node, "axis", Attribute::INT).set_i(axis);
    return node.output(0);
  }

  /// The operands are the input, the weights, and the bias or an empty name.
  void add_layer(Nodes& into, const Layer& layer, const std::array<std::string, 3>& operands, const std::string& y) {
    const auto& [x, weights, bias] = operands;
    Node& node = *into.Add() = layer.node;
    node.clear_input();
    node.add_input(x);
    node.add_input(weights);
    node.set_output(0, y);
    if (bias.empty()) return;
    if (!is(node, {"MatMul"})) return node.add_input(bias);
    node.set_output(0, fresh(y + "_product"));
    add_node(into, "Add", {node.output(0), bias}, y).set_name(graph_.nodes[layer.folded.front()]->name());
  }

  /// Moves in the nodes and weights that the graph's outputs need, which leaves out the float weights of int8 layers.
  void keep_what_is_read(pb::GraphProto& graph) {
    onnx_frontend::Planner planner;
    const onnx_frontend::Plan plan = planner.plan_part(result_, {}, onnx_frontend::output_names(graph));
    std::set<std::string> read(plan.given_names_read.begin(), plan.given_names_read.end());
    for (const auto& free : plan.free_names) read.emplace(free.name);
    const std::unordered_set<const Node*> needed(plan.nodes.begin(), plan.nodes.end());
    for (Node& node : nodes()) {
      if (needed.contains(&node)) *graph.add_node() = std::move(node);
    }
    const pb::GraphProto& source = graph_.file->proto().graph();
    for (const pb::TensorProto& tensor : source.initializer()) {
      if (read.erase(tensor.name()) > 0) *graph.add_initializer() = tensor;
    }
    for (const pb::SparseTensorProto& tensor : source.sparse_initializer()) {
      if (read.contains(tensor.values().name())) *graph.add_sparse_initializer() = tensor;
    }
    for (pb::TensorProto& tensor : *result_.mutable_initializer()) {
      if (read.contains(tensor.name())) *graph.add_initializer() = std::move(tensor);
    }
  }

  void embed(pb::TensorProto& tensor) const {
    if (tensor.data_location() != pb::TensorProto::EXTERNAL) return;
    const Expr value = graph_.file->constant(tensor, false);
    if (bit_width(value.dtype()) < 8 && value.dtype() != DType::kBool) {
      throw error("the external tensor {} is {}, so the model is quantized already", quote(tensor.name()),
                  value.dtype())
          .help("compile it as it is");
    }
    tensor.clear_external_data();
    tensor.clear_data_location();
    tensor.set_raw_data(value.bytes().view.data(), value.bytes().view.size());
  }

  void embed_external_data(pb::GraphProto& graph) const {
    for (pb::TensorProto& tensor : *graph.mutable_initializer()) embed(tensor);
    for (Node& node : *graph.mutable_node()) {
      for (Attribute& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) embed(*attribute.mutable_t());
        if (attribute.has_g()) embed_external_data(*attribute.mutable_g());
      }
    }
  }

  const Graph& graph_;
  Names names_;
  std::map<int, const Layer*> layers_;
  std::set<int> folded_;
  /// The new nodes and weights.
  pb::GraphProto result_;
};

std::vector<float> rounded_weights(const Layer& layer, const IntegerLayer& integers) {
  std::vector<float> weights(layer.weights.size());
  const int64_t taps = layer.taps();
  layer.for_each_window([&](int64_t first, int64_t channel, int64_t /*input*/) {
    for (int64_t at = first; at < first + taps; ++at)
      weights[at] = static_cast<float>(integers.weights[at]) * integers.step(channel);
  });
  return weights;
}

}  // namespace

std::string write_float_model(const Graph& graph, const std::vector<Layer>& layers,
                              const std::vector<std::string>& outputs) {
  Writer writer(graph, layers);
  writer.for_each_node([&](int index, const Layer* layer) {
    if (layer == nullptr) return static_cast<void>(writer.copy(index));
    writer.add_float_layer(writer.nodes(), *layer, layer->input(), layer->output, layer->weights, layer->bias);
  });
  return writer.finish(outputs);
}

std::string write_qdq_model(const Graph& graph, const std::vector<Layer>& layers, const Recipe& recipe,
                            const std::vector<std::string>& outputs) {
  Writer writer(graph, layers);
  std::map<std::string, std::string> rounded;
  const auto operand = [&](int index, const std::string& name) {
    if (!recipe.plan.reads_quantized(index, name)) return name;
    if (!rounded.contains(name)) rounded[name] = writer.round_trip(writer.nodes(), name, recipe.scales.at(name));
    return rounded[name];
  };
  writer.for_each_node([&](int index, const Layer* layer) {
    if (layer == nullptr) {
      std::vector<std::string> inputs;
      for (const std::string& name : graph.nodes[index]->input()) inputs.push_back(operand(index, name));
      writer.copy(index).mutable_input()->Assign(inputs.begin(), inputs.end());
    } else if (recipe.layers.contains(index)) {
      writer.add_integer_layer(*layer, recipe.layers.at(index), operand(index, layer->input()),
                               recipe.scales.at(layer->input()));
    } else {
      writer.add_float_layer(writer.nodes(), *layer, operand(index, layer->input()), layer->output, layer->weights,
                             layer->bias);
    }
  });
  return writer.finish(outputs);
}

std::string write_switched_model(const Graph& graph, const std::vector<Layer>& layers, const Recipe& recipe,
                                 const std::vector<std::string>& outputs) {
  Writer writer(graph, layers);
  pb::ValueInfoProto chosen;
  chosen.set_name(writer.fresh("chosen_layer"));
  chosen.mutable_type()->mutable_tensor_type()->set_elem_type(pb::TensorProto::INT64);
  chosen.mutable_type()->mutable_tensor_type()->mutable_shape();
  writer.for_each_node([&](int index, const Layer* layer) {
    if (layer == nullptr) return static_cast<void>(writer.copy(index));
    if (!recipe.layers.contains(index))
      return writer.add_float_layer(writer.nodes(), *layer, layer->input(), layer->output, layer->weights, layer->bias);
    const std::string number = writer.constant<int64_t>(layer->output + "_index", DType::kI64, {}, {index});
    const std::string is_chosen =
        add_node(writer.nodes(), "Equal", {chosen.name(), number}, writer.fresh(layer->output + "_chosen")).output(0);
    Node& branch = add_node(writer.nodes(), "If", {is_chosen}, layer->output);

    // Both branches have float weights, so that they share a kernel.
    pb::GraphProto& plain = *set_attribute(branch, "else_branch", Attribute::GRAPH).mutable_g();
    plain.add_output()->set_name(writer.fresh(layer->output + "_float"));
    writer.add_float_layer(*plain.mutable_node(), *layer, layer->input(), plain.output(0).name(), layer->weights,
                           layer->bias);

    const IntegerLayer& integers = recipe.layers.at(index);
    pb::GraphProto& rounding = *set_attribute(branch, "then_branch", Attribute::GRAPH).mutable_g();
    Nodes& nodes = *rounding.mutable_node();
    const std::string x = writer.round_trip(nodes, layer->input(), recipe.scales.at(layer->input()));
    const std::string y = writer.fresh(layer->output + "_rounded");
    writer.add_float_layer(nodes, *layer, x, y, rounded_weights(*layer, integers), integers.bias);
    const bool is_result_rounded = recipe.plan.made_in_integers.contains(layer->output);
    rounding.add_output()->set_name(is_result_rounded ? writer.round_trip(nodes, y, recipe.scales.at(layer->output))
                                                      : y);
  });
  return writer.finish(outputs, {chosen});
}

}  // namespace kiln::quantize
