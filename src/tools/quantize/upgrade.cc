// ONNX's own version converter (1.24) is not used because it changes results: an opset-10 nearest Resize that shrinks
// comes out picking other pixels. It also refuses tf_half_pixel_for_nn, which converters from TensorFlow write.
#include "tools/quantize/upgrade.h"

#include "frontends/onnx/graph/plan.h"
#include "support/diagnostic.h"

namespace kiln::quantize {
namespace {

using Attribute = pb::AttributeProto;

/// Before it, broadcasting had other rules. ONNX Runtime starts there too.
constexpr int kOldestOpset = 7;
constexpr const char* kExportAgain = "export the model with opset 13 or later";

/// Rewrites the nodes of one graph.
class Upgrader {
 public:
  Upgrader(int opset, const Tensors& tensors, Names& names) : opset_(opset), tensors_(tensors), names_(names) {}

  void run(pb::GraphProto& graph) {
    for (Node& node : *graph.mutable_node()) {
      for_each_subgraph(node, [&](pb::GraphProto& inner) { Upgrader(opset_, {}, names_).run(inner); });
      upgrade(node);
      *nodes_.Add() = std::move(node);
    }
    graph.mutable_node()->Swap(&nodes_);
  }

 private:
  [[nodiscard]] Expr known(const std::string& name) const {
    const auto found = tensors_.find(name);
    return found == tensors_.end() ? Expr() : found->second.value;
  }

  Node& add(const Node& owner, const std::string& op_type, const std::vector<std::string>& inputs) {
    return add_node(nodes_, op_type, inputs, names_.fresh(onnx_frontend::node_name(owner) + "_" + op_type));
  }

  std::string constant(const Node& owner, pb::TensorProto value) {
    Node& node = add(owner, "Constant", {});
    *set_attribute(node, "value", Attribute::TENSOR).mutable_t() = std::move(value);
    return node.output(0);
  }

  static void set_input(Node& node, int index, const std::string& name) {
    while (node.input_size() <= index) node.add_input("");
    node.set_input(index, name);
  }

  void move_ints_to_input(Node& node, std::string_view attribute, int index) {
    const Ints values =
        attribute == "k" ? Ints{int_attribute(node, attribute, 0)} : ints_attribute(node, attribute, {});
    remove_attribute(node, attribute);
    if (!values.empty()) set_input(node, index, constant(node, make_tensor(DType::kI64, {std::ssize(values)}, values)));
  }

  /// The new input has the type of the first.
  void move_float_to_input(Node& node, std::string_view attribute, int index) {
    if (find_attribute(node, attribute) == nullptr) return;
    std::string value = constant(node, make_tensor<float>(DType::kF32, {}, {float_attribute(node, attribute, 0)}));
    if (const Expr x = known(node.input(0)); x && x.dtype() != DType::kF32) {
      Node& cast = add(node, "Cast", {value});
      set_attribute(cast, "to", Attribute::INT).set_i(static_cast<int>(x.dtype()));
      value = cast.output(0);
    }
    remove_attribute(node, attribute);
    set_input(node, index, value);
  }

  /// It used to work on all the axes from `axis` on, as one.
  void upgrade_softmax(Node& node) {
    const int64_t axis = int_attribute(node, "axis", 1);
    set_attribute(node, "axis", Attribute::INT).set_i(-1);
    if (const Expr x = known(node.input(0)); axis == -1 || (x && axis == x.rank() - 1)) return;
    const std::string shape = add(node, "Shape", {node.input(0)}).output(0);
    Node& flatten = add(node, "Flatten", {node.input(0)});
    set_attribute(flatten, "axis", Attribute::INT).set_i(axis);
    Node& inner = add(node, node.op_type(), {flatten.output(0)});
    node.set_op_type("Reshape");
    node.clear_attribute();
    node.set_input(0, inner.output(0));
    node.add_input(shape);
  }

  static void make_resize(Node& node, const std::string& x, const std::string& scales, const std::string& mode,
                          const std::string& rounding) {
    node.set_op_type("Resize");
    node.clear_attribute();
    set_input(node, 0, x);
    set_input(node, 1, "");
    set_input(node, 2, scales);
    set_attribute(node, "mode", Attribute::STRING).set_s(mode == "nearest" ? mode : "linear");
    set_attribute(node, "coordinate_transformation_mode", Attribute::STRING).set_s("asymmetric");
    set_attribute(node, "nearest_mode", Attribute::STRING).set_s(rounding);
  }

  void upgrade_early_resize(Node& node) {
    const std::string mode = string_attribute(node, "mode", "nearest");
    std::string x = node.input(0), scales = input_of(node, 1);
    if (const Attribute* listed = find_attribute(node, "scales")) {
      scales = constant(node, make_tensor<float>(DType::kF32, {listed->floats_size()},
                                                 {listed->floats().begin(), listed->floats().end()}));
    }
    const Expr values = known(scales);
    const bool only_grows =
        is(node, {"Upsample"}) || (values && values.is_constant() && std::ranges::min(values.to_doubles()) >= 1);
    if (mode == "nearest" && !only_grows) {
      // Opset 10 rounds up along the axes that shrink, and down along the others.
      const std::string one = constant(node, make_tensor<float>(DType::kF32, {}, {1}));
      const std::string shrinking = add(node, "Min", {scales, one}).output(0);
      Node& shrink = add(node, "Resize", {});
      make_resize(shrink, x, shrinking, mode, "ceil");
      x = shrink.output(0);
      scales = add(node, "Max", {scales, one}).output(0);
    }
    make_resize(node, x, scales, mode, "floor");
  }

  /// Opset 11 has empty tensors where 13 leaves inputs out.
  void upgrade_resize(Node& node) const {
    const std::string coordinates = string_attribute(node, "coordinate_transformation_mode", "");
    if (coordinates == "tf_half_pixel_for_nn") {
      // Rounding x down is rounding x - 1/2 to the nearest, with ties going up.
      if (string_attribute(node, "mode", "nearest") != "nearest" ||
          string_attribute(node, "nearest_mode", "") != "floor")
        refuse(node);
      set_attribute(node, "coordinate_transformation_mode", Attribute::STRING).set_s("half_pixel");
      set_attribute(node, "nearest_mode", Attribute::STRING).set_s("round_prefer_ceil");
    }
    if (coordinates != "tf_crop_and_resize") set_input(node, 1, "");
    if (const Expr sizes = known(input_of(node, 3)); sizes && volume(sizes.shape()).is(0))
      node.mutable_input()->RemoveLast();
    if (!input_of(node, 3).empty()) node.set_input(2, "");
  }

  [[noreturn]] void refuse(const Node& node) const {
    throw error("this use of {} has no equal in opset {}, which per-channel weights need", node.op_type(),
                kPerChannelOpset)
        .at(onnx_frontend::describe(node))
        .note(fmt::format("the model has opset {}", opset_))
        .help(kExportAgain);
  }

  void upgrade(Node& node) {
    if (is(node, {"Squeeze", "Unsqueeze", "ReduceSum"})) move_ints_to_input(node, "axes", 1);
    if (is(node, {"Split"})) move_ints_to_input(node, "split", 1);
    if (is(node, {"Softmax", "LogSoftmax", "Hardmax"})) upgrade_softmax(node);
    if (is(node, {"Dropout"})) remove_attribute(node, "ratio");
    if (is(node, {"Scatter"})) node.set_op_type("ScatterElements");
    if (is(node, {"Resize"}) && opset_ >= 11) upgrade_resize(node);
    if (is(node, {"Resize", "Upsample"}) && opset_ < 11) upgrade_early_resize(node);
    if (is(node, {"Clip"}) && opset_ < 11) {
      move_float_to_input(node, "min", 1);
      move_float_to_input(node, "max", 2);
    }
    if (is(node, {"Pad"}) && opset_ < 11) {
      move_ints_to_input(node, "pads", 1);
      move_float_to_input(node, "value", 2);
    }
    if (is(node, {"TopK"}) && opset_ < 10) move_ints_to_input(node, "k", 1);
    if (is(node, {"Slice"}) && opset_ < 10) {
      move_ints_to_input(node, "starts", 1);
      move_ints_to_input(node, "ends", 2);
      move_ints_to_input(node, "axes", 3);
    }
    if (is(node, {"Scan"}) && opset_ < 9) refuse(node);
    if (is(node, {"BatchNormalization"})) {
      if (int_attribute(node, "spatial", 1) == 0) refuse(node);
      remove_attribute(node, "spatial");
    }
  }

  int opset_;
  const Tensors& tensors_;
  Names& names_;
  Nodes nodes_;
};

}  // namespace

int default_opset(const pb::ModelProto& model) {
  for (const pb::OperatorSetIdProto& set : model.opset_import()) {
    if (onnx_frontend::canonical_domain(set.domain()).empty()) return static_cast<int>(set.version());
  }
  return 1;
}

void require_usable_opset(const pb::ModelProto& model) {
  const int opset = default_opset(model);
  if (opset < kOldestOpset) {
    throw error("the model has opset {}, and quantizing needs {} or later", opset, kOldestOpset).help(kExportAgain);
  }
}

void upgrade_opset(pb::ModelProto& model, const Tensors& tensors) {
  require_usable_opset(model);
  Names names(model.graph());
  Upgrader(default_opset(model), tensors, names).run(*model.mutable_graph());
  for (pb::OperatorSetIdProto& set : *model.mutable_opset_import()) {
    if (onnx_frontend::canonical_domain(set.domain()).empty()) set.set_version(kPerChannelOpset);
  }
}

}  // namespace kiln::quantize
