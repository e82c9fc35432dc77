#include "tools/quantize/weights/uses.h"

#include <optional>
#include <unordered_map>

namespace kiln::quantize {
namespace {

/// A constant with fewer elements is not worth a line of the report.
constexpr double kFewestReported = 256;

std::optional<DType> float_type(int64_t code) {
  const std::optional<DType> dtype = dtype_from_code(code);
  const bool fits = dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16 || dtype == DType::kF64;
  return fits ? dtype : std::nullopt;
}

std::optional<Use> stored(const pb::TensorProto& tensor) {
  const std::optional<DType> dtype = float_type(tensor.data_type());
  if (!dtype || tensor.dims_size() < 2) return std::nullopt;
  return Use{.tensor = &tensor, .dtype = *dtype};
}

/// A bias that is shaped to broadcast has only one axis that counts.
bool is_worth_reporting(const pb::TensorProto& tensor) {
  double elements = 1;
  for (const int64_t size : tensor.dims()) elements *= static_cast<double>(size);
  return elements >= kFewestReported && std::ranges::count(tensor.dims(), 1) + 2 <= tensor.dims_size();
}

std::string find_obstacle(const Use& use, int operand) {
  const Node& node = *use.node;
  if (!is(node, {"MatMul", "Gemm", "Gather"}) || node.input_size() < 2 || node.output_size() != 1)
    return "the operator takes no blocks";
  if (use.tensor->dims_size() != 2) return "the weights are not one matrix";
  if (use.dtype == DType::kF64 || use.tensor->data_type() == pb::TensorProto::DOUBLE) return "float64";
  if (!use.is_lookup()) return operand == 1 ? "" : "the constant is not the second operand";
  const int64_t axis = int_attribute(node, "axis", 0);
  return operand == 0 && (axis == 0 || axis == -2) ? "" : "it does not gather rows";
}

/// The names of one graph. Those that are no constants are kept too, since they hide an outer graph's.
class Scope {
 public:
  Scope(const Scope* outer, std::vector<Use>& uses) : outer_(outer), uses_(uses) {}

  void visit(const pb::GraphProto& graph) {
    for (const pb::TensorProto& tensor : graph.initializer()) names_[tensor.name()] = stored(tensor);
    for (const auto& tensor : graph.sparse_initializer()) names_[tensor.values().name()] = std::nullopt;
    // The main graph's initializers count as constants even if it lists them as inputs, as they do when compiling.
    if (outer_ != nullptr) {
      for (const pb::ValueInfoProto& input : graph.input()) names_[input.name()] = std::nullopt;
    }
    for (const Node& node : graph.node()) {
      const std::optional<Use> constant = passed_on(node);
      if (!constant) add_uses(node);
      for (const pb::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) Scope(this, uses_).visit(attribute.g());
      }
      for (const std::string& name : node.output()) {
        if (!name.empty()) names_[name] = constant;
      }
    }
  }

 private:
  [[nodiscard]] std::optional<Use> find(const std::string& name) const {
    if (const auto found = names_.find(name); found != names_.end()) return found->second;
    return outer_ != nullptr ? outer_->find(name) : std::nullopt;
  }

  /// The constant that the node's result is, if any.
  [[nodiscard]] std::optional<Use> passed_on(const Node& node) const {
    if (const pb::AttributeProto* value = find_attribute(node, "value"); value != nullptr && is(node, {"Constant"}))
      return stored(value->t());
    std::optional<Use> use = find(input_of(node, 0));
    if (!use || is(node, {"Identity"})) return use;
    if (is(node, {"Transpose"})) {
      use->is_transposed ^= ints_attribute(node, "perm", {1, 0}) == Ints{1, 0};
      return use;
    }
    const std::optional<DType> dtype = float_type(int_attribute(node, "to", 0));
    if (!dtype || !is(node, {"Cast"})) return std::nullopt;
    use->dtype = *dtype;
    return use;
  }

  void add_uses(const Node& node) {
    for (int operand = 0; operand < node.input_size(); ++operand) {
      std::optional<Use> use = find(node.input(operand));
      if (!use) continue;
      use->node = &node;
      use->obstacle = find_obstacle(*use, operand);
      use->is_transposed ^= !use->is_lookup() && int_attribute(node, "transB", 0) == 0;
      if (use->obstacle.empty() || is_worth_reporting(*use->tensor)) uses_.push_back(*use);
    }
  }

  const Scope* outer_;
  std::vector<Use>& uses_;
  std::unordered_map<std::string, std::optional<Use>> names_;
};

}  // namespace

std::vector<Use> find_uses(const pb::GraphProto& graph) {
  std::vector<Use> uses;
  Scope(nullptr, uses).visit(graph);
  return uses;
}

}  // namespace kiln::quantize
