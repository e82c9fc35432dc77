// From a graph of handles to a Program. A reduction inside an expression becomes a stage before its reader, over the
// axes that it depends on:
//
//   C[i, j] = max(sum(A[i, k] * B[k, j], k), 0)   =>   C_sum[i, j] = sum(A[i, k] * B[k, j], k)
//                                                      C[i, j] = max(C_sum[i, j], 0)

#include "api/dsl/flatten.h"

#include <algorithm>
#include <tuple>

#include "ir/custom/scan.h"

namespace kiln::dsl {
namespace {

using custom::ScalarOp;
using Kind = ScalarOp::Kind;
using AxisNodes = std::vector<const Value::Node*>;

AxisNodes nodes_of(const Values& axes) {
  AxisNodes nodes;
  for (const Value& axis : axes) nodes.push_back(&axis.node());
  return nodes;
}

std::vector<custom::Axis> describe_axes(const AxisNodes& nodes) {
  std::vector<custom::Axis> axes;
  for (const Value::Node* node : nodes) axes.push_back({node->name, node->scalar.size});
  return axes;
}

/// A stage whose scalars are being listed.
struct Draft {
  const Tensor::Node* owner;
  /// Its own, and then those of its domain.
  AxisNodes axes;
  std::vector<ScalarOp> scalars;
  std::map<const Value::Node*, int> numbers;
  std::map<std::tuple<Kind, DType, int, std::string, std::vector<int>>, int> distinct;

  /// Equal scalars are one, which is how a condition is known to be about an index.
  int add(ScalarOp scalar) {
    const std::string detail = fmt::format("{} {} {}", scalar.function, scalar.size, scalar.real);
    const auto [entry, is_new] =
        distinct.try_emplace({scalar.kind, scalar.dtype, scalar.number, detail, scalar.operands}, scalars.size());
    if (is_new) scalars.push_back(std::move(scalar));
    return entry->second;
  }
  int position(const Value::Node* axis) {
    // From the end, because a reduction may use an axis again that its reader has.
    const auto found = std::find(axes.rbegin(), axes.rend(), axis);
    return add({.kind = Kind::kAxis, .number = static_cast<int>(axes.rend() - found) - 1});
  }
};

/// Inputs are numbered -1, -2 and so on until it is known how many there are.
class Flattener {
 public:
  explicit Flattener(Staging& staging) : staging_(staging) {}

  FlatCompute run(const Tensors& outputs) {
    std::vector<int> numbers;
    for (const Tensor& output : outputs) numbers.push_back(number_of(output));
    for (size_t k = 0; k < outputs.size(); ++k) {
      const bool needs_copy = stages()[numbers[k]].reducer || custom::scan_axis(stages()[numbers[k]]) ||
                              flat_.first_reads.contains(&outputs[k].node());
      flat_.program.outputs.push_back(needs_copy ? copy_out(outputs[k].node(), numbers[k]) : numbers[k]);
    }
    const auto inputs = static_cast<int>(flat_.inputs.size());
    for (custom::Stage& stage : stages()) {
      for (ScalarOp& scalar : stage.scalars) {
        if (scalar.kind == Kind::kRead) scalar.number = scalar.number < 0 ? -1 - scalar.number : scalar.number + inputs;
      }
    }
    return std::move(flat_);
  }

 private:
  std::vector<custom::Stage>& stages() { return flat_.program.stages; }

  std::string name_for(const void* node, const std::string& base, const std::string& suffix) {
    std::string& name = staging_.names[{node, suffix}];
    for (int count = 1; name.empty(); ++count) {
      const std::string wanted = count == 1 ? base + suffix : fmt::format("{}{}_{}", base, suffix, count);
      if (std::ranges::none_of(staging_.names, [&](const auto& given) { return given.second == wanted; }))
        name = wanted;
    }
    return name;
  }

  int number_of(const Tensor& tensor) {
    const Tensor::Node& node = tensor.node();
    if (const auto known = numbers_.find(&node); known != numbers_.end()) return known->second;
    if (!node.element || (staging_.is_stored && staging_.is_stored(tensor))) {
      flat_.inputs.push_back(tensor);
      flat_.program.inputs.push_back(node.name);
      return numbers_[&node] = -static_cast<int>(flat_.inputs.size());
    }
    const std::string& name = flat_.stages[&node] = name_for(&node, node.name, "");
    const bool reduces = node.element->node().reducer && !staging_.separate_sums.contains(&node);
    const int number = add_stage(name, node, nodes_of(node.axes), *node.element, reduces);
    return numbers_[&node] = number;
  }

  int add_stage(const std::string& name, const Tensor::Node& owner, const AxisNodes& axes, const Value& element,
                bool reduces) {
    custom::Stage stage{.name = name, .axes = describe_axes(axes)};
    Draft draft{&owner, axes};
    if (reduces) {
      const AxisNodes domain = nodes_of(element.node().domain);
      stage.reducer = element.node().reducer;
      stage.domain = describe_axes(domain);
      draft.axes.insert(draft.axes.end(), domain.begin(), domain.end());
    }
    list(reduces ? element.node().operands.front() : element, draft);
    stage.scalars = std::move(draft.scalars);
    stages().push_back(std::move(stage));
    return static_cast<int>(stages().size()) - 1;
  }

  int copy_out(const Tensor::Node& output, int source) {
    Draft draft{&output, nodes_of(output.axes)};
    draft.add(read_at(source, output.type.dtype, draft.axes, draft));
    stages().push_back({.name = name_for(&output, flat_.stages.at(&output), "_out"),
                        .axes = describe_axes(draft.axes),
                        .scalars = std::move(draft.scalars)});
    flat_.copied_out[stages().back().name] = flat_.stages.at(&output);
    return static_cast<int>(stages().size()) - 1;
  }

  static ScalarOp read_at(int tensor, DType dtype, const AxisNodes& axes, Draft& draft) {
    ScalarOp read{.kind = Kind::kRead, .dtype = dtype, .number = tensor};
    for (const Value::Node* axis : axes) read.operands.push_back(draft.position(axis));
    return read;
  }

  ScalarOp read_reduction(const Value& reduction, Draft& reader) {
    const Value::Node& node = reduction.node();
    if (!hoisted_.contains(&node)) {
      AxisNodes axes;
      for (const Value::Node* axis : reader.axes) {
        if (std::ranges::count(node.free_axes, axis) > std::ranges::count(axes, axis)) axes.push_back(axis);
      }
      const std::string name = name_for(&node, flat_.stages.at(reader.owner), "_sum");
      const int number = add_stage(name, *reader.owner, axes, reduction, /*reduces=*/true);
      hoisted_[&node] = {number, axes};
    }
    const auto& [number, axes] = hoisted_.at(&node);
    if (reader.axes.size() == reader.owner->axes.size())
      flat_.reductions[reader.owner].push_back(stages()[number].name);
    return read_at(number, node.scalar.dtype, axes, reader);
  }

  int list(const Value& value, Draft& draft) {
    const Value::Node& node = value.node();
    if (const auto known = draft.numbers.find(&node); known != draft.numbers.end()) return known->second;
    if (node.is(Kind::kAxis)) return draft.position(&node);
    ScalarOp scalar = node.reducer ? read_reduction(value, draft) : node.scalar;
    if (!node.reducer) {
      for (const Value& operand : node.operands) scalar.operands.push_back(list(operand, draft));
    }
    if (node.tensor) {
      flat_.first_reads.try_emplace(&node.tensor->node(), node.operands);
      const auto copy = staging_.copies.find(&node.tensor->node());
      const bool is_copied = copy != staging_.copies.end() && &copy->second.node() != draft.owner;
      scalar.number = number_of(is_copied ? copy->second : *node.tensor);
    }
    return draft.numbers[&node] = draft.add(std::move(scalar));
  }

  Staging& staging_;
  FlatCompute flat_;
  std::map<const Tensor::Node*, int> numbers_;
  std::map<const Value::Node*, std::pair<int, AxisNodes>> hoisted_;
};

}  // namespace

FlatCompute flatten(const Tensors& outputs, Staging& staging) { return Flattener(staging).run(outputs); }

std::vector<Dim> symbols_of(const custom::Program& program) {
  std::vector<Dim> symbols;
  const auto add = [&](const Dim& size) {
    for (const Dim& symbol : size.symbols()) {
      if (std::ranges::count(symbols, symbol) == 0) symbols.push_back(symbol);
    }
  };
  for (const custom::Stage& stage : program.stages) {
    for (const custom::Axis& axis : stage.axes) add(axis.extent);
    for (const custom::Axis& axis : stage.domain) add(axis.extent);
    for (const ScalarOp& scalar : stage.scalars) add(scalar.size);
  }
  return symbols;
}

}  // namespace kiln::dsl
