#include <algorithm>

#include "frontends/onnx/graph/importer.h"
#include "frontends/onnx/subgraph.h"
#include "ir/compose/packing.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

/// A tensor that is read one slice a trip.
struct Scanned {
  Expr tensor;
  int axis = 0;
  bool backwards = false;
};

Ints one_for_each(const Node& node, std::string_view attribute, size_t count) {
  const Ints values = node.has(attribute) ? node.integers(attribute) : Ints(count, 0);
  if (values.size() != count) throw error("{} has {} entries, and must have {}", attribute, values.size(), count);
  return values;
}

std::vector<bool> directions(const Node& node, std::string_view attribute, size_t count) {
  std::vector<bool> backwards;
  for (const int64_t value : one_for_each(node, attribute, count)) {
    if (value != 0 && value != 1) throw error("{} holds {}, and must hold only 0 and 1", attribute, value);
    backwards.push_back(value == 1);
  }
  return backwards;
}

Expr reverse(Builder& b, const Expr& x, int axis) {
  return op::slice_axis(b, x, axis, x.dim(axis) - 1, x.dim(axis), -1);
}

void require_same_size(Builder& b, const Dim& size, const Dim& first, std::string_view what) {
  b.require(equal(size, first), fmt::format("the inputs of Scan have different {}: {{}} and {{}}", what),
            {first, size});
}

/// `around` is the closure that `b` belongs to, if the loop lies inside another that the node makes.
LoopValues scan(const Node& node, Builder& b, Closure* around, const std::vector<Value>& states,
                std::vector<Scanned> inputs) {
  Node::State& state = node.state();
  const pb::GraphProto& graph = state.graph("body");
  if (graph.output_size() < std::ssize(states)) {
    throw error("the body has {} outputs for {} states", graph.output_size(), states.size());
  }
  std::optional<Scope> inner_scope;
  if (around != nullptr) inner_scope.emplace(scope_inside(*around, state.scope, state.importer.planner.plan(graph)));
  Scope& scope = inner_scope ? *inner_scope : state.scope;
  const Dim length = inputs.front().tensor.dim(inputs.front().axis);
  for (Scanned& input : inputs) {
    require_same_size(b, input.tensor.dim(input.axis), length, "lengths");
    if (input.backwards) input.tensor = reverse(b, input.tensor, input.axis);
  }

  return build_counted_loop(b, length, states, [&](Closure& closure, const Expr& trip, std::vector<Value> arguments) {
    for (const Scanned& input : inputs) {
      arguments.emplace_back(op::gather(closure.builder(), closure.capture(input.tensor), trip, input.axis));
    }
    const std::vector<Value> results = state.importer.convert_subgraph(graph, scope, &closure, arguments);
    LoopValues next;
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].tensor || results[i].present) throw error("output {} of the body must be a tensor", i);
      if (i < states.size()) {
        next.carried.push_back(results[i]);
      } else {
        next.scanned.push_back(results[i].tensor);
      }
    }
    return next;
  });
}

int count_scanned(const Node& node, int available) {
  const int64_t count = node.integer("num_scan_inputs");
  if (count < 1 || count > available) throw error("num_scan_inputs is {}, and must be from 1 to {}", count, available);
  return static_cast<int>(count);
}

/// In opset 8 every input has a batch axis, and each row is scanned by itself, for its own length.
std::vector<Value> convert_batched_scan(Node& node) {
  Builder& b = node.builder();
  const int scanned_count = count_scanned(node, node.input_count() - 1);
  const int first_scanned = node.input_count() - scanned_count;
  const std::vector<bool> backwards = directions(node, "directions", scanned_count);
  for (int i = 0; i < node.input_count(); ++i) {
    if (i == 0 && !node.has_input(0)) continue;
    const int least = i < first_scanned ? 1 : 2;
    if (node.input(i).rank() < least) throw error("input {} must have rank {} or more", i, least);
  }
  if (node.has_input(0) && node.input(0).rank() != 1) throw error("sequence_lens must have rank 1");
  const Dim batch = node.input(first_scanned).dim(0);
  const Dim longest = node.input(first_scanned).dim(1);
  for (int i = node.has_input(0) ? 0 : 1; i < node.input_count(); ++i) {
    require_same_size(b, node.input(i).dim(0), batch, "batch sizes");
    if (i >= first_scanned) require_same_size(b, node.input(i).dim(1), longest, "lengths");
  }

  const LoopValues rows = build_counted_loop(b, batch, {}, [&](Closure& closure, const Expr& trip, const auto&) {
    Builder& inner = closure.builder();
    const auto row = [&](int input) { return op::gather(inner, closure.capture(node.input(input)), trip, 0); };
    const Dim length = node.has_input(0) ? read_sizes(inner, row(0)).at(0) : longest;
    inner.require(less_equal(length, longest), "sequence_lens holds {}, past the length of {}", {length, longest});
    std::vector<Value> states;
    for (int i = 1; i < first_scanned; ++i) states.emplace_back(row(i));
    std::vector<Scanned> inputs;
    inputs.reserve(scanned_count);
    for (int i = 0; i < scanned_count; ++i) {
      inputs.push_back({op::slice_axis(inner, row(first_scanned + i), 0, 0, length), 0, backwards[i]});
    }
    const LoopValues one = scan(node, inner, &closure, states, std::move(inputs));

    LoopValues next;
    for (const Value& last : one.carried) next.scanned.push_back(last.tensor);
    for (const Expr& output : one.scanned) {
      Shape after(output.rank());
      after[0] = longest - length;
      next.scanned.push_back(
          op::pad(inner, output, Shape(output.rank()), after, op::zeros(inner, {output.dtype(), {}})));
    }
    return next;
  });
  return {rows.scanned.begin(), rows.scanned.end()};
}

std::vector<Value> convert_scan(Node& node) {
  if (node.opset() < 9) return convert_batched_scan(node);
  Builder& b = node.builder();
  const int scanned_count = count_scanned(node, node.input_count());
  const int state_count = node.input_count() - scanned_count;
  const Ints input_axes = one_for_each(node, "scan_input_axes", scanned_count);
  const std::vector<bool> input_backwards = directions(node, "scan_input_directions", scanned_count);
  std::vector<Value> states;
  states.reserve(state_count);
  for (int i = 0; i < state_count; ++i) states.emplace_back(node.input(i));
  std::vector<Scanned> inputs;
  for (int i = 0; i < scanned_count; ++i) {
    const Expr tensor = node.input(state_count + i);
    inputs.push_back({tensor, node.axis(input_axes[i], tensor.rank()), input_backwards[i]});
  }
  LoopValues loop = scan(node, b, nullptr, states, std::move(inputs));

  const Ints output_axes = one_for_each(node, "scan_output_axes", loop.scanned.size());
  const std::vector<bool> output_backwards = directions(node, "scan_output_directions", loop.scanned.size());
  for (size_t i = 0; i < loop.scanned.size(); ++i) {
    const Expr output = output_backwards[i] ? reverse(b, loop.scanned[i], 0) : loop.scanned[i];
    Ints perm = identity_permutation(output.rank());
    std::rotate(perm.begin(), perm.begin() + 1, perm.begin() + 1 + node.axis(output_axes[i], output.rank()));
    loop.carried.emplace_back(op::transpose(b, output, std::move(perm)));
  }
  return std::move(loop.carried);
}
KILN_ONNX_STRUCTURED_CONVERTER("Scan", convert_scan);

}  // namespace
}  // namespace kiln::onnx_frontend
