#include "frontends/onnx/graph/provenance.h"

#include <algorithm>

#include "frontends/onnx/graph/origin.h"

namespace kiln::onnx_frontend {
namespace {

/// A longer chain loses its middle.
constexpr size_t kFirstSteps = 5, kLastSteps = 2;

const pb::AttributeProto* find_attribute(const pb::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find_if(node.attribute(), [&](const auto& entry) { return entry.name() == name; });
  return found == node.attribute().end() ? nullptr : &*found;
}

class Tracer {
 public:
  explicit Tracer(const Scope& scope) : scope_(scope) {
    for (const pb::NodeProto& node : scope.graph->node()) {
      for (const std::string& name : node.output()) producers_.emplace(name, &node);
    }
  }

  [[nodiscard]] std::vector<std::string> trace(Number number) const {
    std::vector<std::string> steps;
    for (bool is_first = true;; is_first = false) {
      const auto producer = producers_.find(number.tensor);
      if (producer == producers_.end()) {
        if (const std::string source = describe_source(number.tensor); !source.empty()) steps.push_back(source);
        return steps;
      }
      const pb::NodeProto& node = *producer->second;
      const std::optional<Number> next = number.axis ? before_size(node, number) : before_element(node, number);
      const bool passes_on = next && next->value == number.value && next->axis.has_value() == number.axis.has_value() &&
                             producers_.contains(next->tensor);
      if (is_first || !passes_on) steps.push_back(describe_step(node, number, next));
      if (!next) return steps;
      number = *next;
    }
  }

 private:
  /// Null for what has not been converted, as before a cut.
  [[nodiscard]] Expr tensor(std::string_view name) const {
    const auto found = scope_.values.find(name);
    return found == scope_.values.end() ? Expr() : found->second.tensor;
  }

  [[nodiscard]] std::optional<Number> size_of(const pb::NodeProto& node, int input, int64_t axis) const {
    const Expr operand = input < node.input_size() ? tensor(node.input(input)) : Expr();
    if (!operand || axis < 0 || axis >= operand.rank() || !operand.dim(axis).is_static()) return std::nullopt;
    return Number{node.input(input), operand.dim(axis).value(), static_cast<int>(axis)};
  }

  [[nodiscard]] std::optional<Number> any_size(const pb::NodeProto& node, int64_t value) const {
    for (const std::string& name : node.input()) {
      const Expr operand = tensor(name);
      for (int axis = 0; operand && axis < operand.rank(); ++axis) {
        if (operand.dim(axis).is(value)) return Number{name, value, axis};
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Number> any_element(const pb::NodeProto& node, int64_t value) const {
    for (const std::string& name : node.input()) {
      if (holds_element(tensor(name), value)) return Number{name, value};
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Number> before_size(const pb::NodeProto& node, const Number& size) const {
    const std::string& op = node.op_type();
    const int axis = *size.axis;
    const int rank = tensor(size.tensor).rank();
    if (op == "Conv" && axis == 1) return size_of(node, 1, 0);
    if (op == "ConvTranspose" && axis == 1) return size_of(node, 1, 1);
    if (op == "MatMul" && axis == rank - 1 && node.input_size() > 1 && tensor(node.input(1))) {
      return size_of(node, 1, tensor(node.input(1)).rank() - 1);
    }
    if (op == "Gemm") {
      const pb::AttributeProto* flipped = find_attribute(node, axis == 0 ? "transA" : "transB");
      return size_of(node, axis, flipped != nullptr && flipped->i() != 0 ? 1 - axis : axis);
    }
    if (op == "Transpose") {
      const pb::AttributeProto* order = find_attribute(node, "perm");
      return size_of(node, 0, order != nullptr && axis < order->ints_size() ? order->ints(axis) : rank - 1 - axis);
    }
    if (op == "Reshape" || op == "Expand" || op == "ConstantOfShape") {
      if (const auto element = any_element(node, size.value)) return element;
    }
    // Operands line up at their last axes, as in broadcasting.
    const bool has_window = op.starts_with("Conv");
    for (int input = 0; input < (has_window ? 1 : node.input_size()); ++input) {
      const Expr operand = tensor(node.input(input));
      const auto same = operand ? size_of(node, input, axis + operand.rank() - rank) : std::nullopt;
      if (same && same->value == size.value) return same;
    }
    const Expr first = node.input_size() > 0 ? tensor(node.input(0)) : Expr();
    if (first && first.rank() == rank && op != "Reshape") return size_of(node, 0, axis);
    return any_size(node, size.value);
  }

  [[nodiscard]] std::optional<Number> before_element(const pb::NodeProto& node, const Number& element) const {
    if (node.op_type() == "Shape") return any_size(node, element.value);
    if (const auto same = any_element(node, element.value)) return same;
    // It is computed here. Of the operands, one that is not a plain constant has more to tell.
    for (const std::string& name : node.input()) {
      const auto producer = producers_.find(name);
      const auto elements = tensor(name) ? tensor(name).tracked() : std::nullopt;
      if (producer == producers_.end() || producer->second->op_type() == "Constant" || !elements) continue;
      if (elements->size() == 1 && elements->front().is_static()) return Number{name, elements->front().value()};
    }
    return std::nullopt;
  }

  [[nodiscard]] std::string describe_step(const pb::NodeProto& node, const Number& number,
                                          const std::optional<Number>& next) const {
    std::string text = describe(node);
    if (const std::string line = origin_of(node).line; !line.empty()) text += " at " + line;
    if (next && next->value != number.value) {
      return text + fmt::format(", which makes {} of {}", number.value, next->value);
    }
    if (node.op_type() == "Constant") return text + ", a value that was fixed when the model was exported";
    const bool shows_operand = !next && node.input_size() > 0 && tensor(node.input(0));
    return text + ", which gives " + describe_value(tensor(number.tensor)) +
           (shows_operand ? " from " + describe_value(tensor(node.input(0))) : "");
  }

  [[nodiscard]] std::string describe_source(std::string_view name) const {
    const Expr value = tensor(name);
    if (!value) return {};
    const bool is_input = std::ranges::any_of(scope_.graph->input(), [&](const auto& in) { return in.name() == name; });
    const char* kind = value.is_constant() ? (is_float(value.dtype()) ? "weight" : "constant")
                       : is_input          ? "input"
                                           : "outer tensor";
    return fmt::format("the {} {}, {}", kind, quote(name), describe_value(value));
  }

  const Scope& scope_;
  std::unordered_map<std::string_view, const pb::NodeProto*> producers_;
};

}  // namespace

std::vector<std::string> trace_number(const Scope& scope, Number number) {
  if (scope.graph == nullptr) return {};
  std::vector<std::string> steps = Tracer(scope).trace(number);
  if (steps.size() > kFirstSteps + kLastSteps + 1) {
    const std::string rest = fmt::format("... {} more nodes", steps.size() - kFirstSteps - kLastSteps);
    *(steps.erase(steps.begin() + kFirstSteps + 1, steps.end() - kLastSteps) - 1) = rest;
  }
  return steps;
}

bool holds_element(const Expr& tensor, int64_t value) {
  const std::optional<std::vector<Dim>> elements = tensor ? tensor.tracked() : std::nullopt;
  return elements && std::ranges::find(*elements, Dim(value)) != elements->end();
}

std::string describe_value(const Value& value) {
  constexpr size_t kMostShown = 8;
  const auto elements = value.tensor && value.tensor.rank() <= 1 ? value.tensor.tracked() : std::nullopt;
  if (!elements || elements->size() > kMostShown) return to_string(value);
  return fmt::format("{} = [{}]", to_string(value), fmt::join(*elements, ", "));
}

}  // namespace kiln::onnx_frontend
