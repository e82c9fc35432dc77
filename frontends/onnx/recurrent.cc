// RNN, GRU and LSTM. Each direction is one matmul that projects every step's input, then a loop over the steps.
#include <span>

#include "frontends/onnx/converter.h"
#include "frontends/onnx/graph/control.h"
#include "frontends/onnx/graph/packing.h"
#include "frontends/onnx/recurrent_activation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

enum Input : uint8_t { kX, kW, kR, kBias, kLengths, kFirstState, kPeepholes = 7 };
enum class Direction : uint8_t { kForward, kReverse, kBoth };

/// The weights and settings of one direction.
struct Layer {
  Dim hidden;
  /// [hidden, gates * hidden].
  Expr recurrence;
  /// [gates * hidden], or null.
  Expr input_bias, recurrent_bias;
  /// [3 * hidden], or null.
  Expr peepholes;
  std::span<const Activation> activations;
  std::optional<float> clip;

  /// The columns of `count` gates from gate `first`.
  Expr gates(Builder& b, const Expr& x, int first, int count = 1) const {
    return op::slice_axis(b, x, x.rank() - 1, hidden * first, hidden * count);
  }
  Expr activate(Builder& b, int which, const Expr& x) const {
    return activations[which](b, clip ? clip_to(b, x, -*clip, *clip) : x);
  }
};

/// Gives the next states from one step's projected input and the present states. The first state is the output.
using Step = std::function<std::vector<Expr>(Closure&, const Expr& projected, const std::vector<Expr>& states)>;

/// A layer's step, and the bias that can be added to the projected input ahead of the loop.
struct Cell {
  Step step;
  Expr bias;
};

struct CellKind {
  int gates;
  int states;
  std::vector<std::string> default_activations;
  /// Does the work on weights outside the loop.
  Cell (*prepare)(const Node&, const Layer&);
};

Expr both_biases(Builder& b, const Layer& layer) {
  return layer.input_bias ? op::add(b, layer.input_bias, layer.recurrent_bias) : Expr();
}

Expr add_product(Closure& body, const Expr& sum, const Expr& state, const Expr& weights) {
  return op::add(body.builder(), op::matmul(body.builder(), state, body.capture(weights)), sum);
}

Expr complement(Builder& b, const Expr& gate) { return op::sub(b, Expr::scalar(gate.dtype(), 1), gate); }

Cell prepare_rnn(const Node& node, const Layer& layer) {
  const Step step = [layer](Closure& body, const Expr& projected, const std::vector<Expr>& states) {
    return std::vector{layer.activate(body.builder(), 0, add_product(body, projected, states[0], layer.recurrence))};
  };
  return {step, both_biases(node.builder(), layer)};
}

/// The gates are in the order update, reset, candidate.
Cell prepare_gru(const Node& node, const Layer& layer) {
  Builder& outer = node.builder();
  const bool resets_product = node.flag("linear_before_reset");
  const Expr first_weights = resets_product ? layer.recurrence : layer.gates(outer, layer.recurrence, 0, 2);
  const Expr candidate_weights = resets_product ? Expr() : layer.gates(outer, layer.recurrence, 2);
  const Step step = [=](Closure& body, const Expr& projected, const std::vector<Expr>& states) {
    Builder& b = body.builder();
    const Expr& state = states[0];
    Expr product = op::matmul(b, state, body.capture(first_weights));
    if (resets_product && layer.recurrent_bias) product = op::add(b, product, body.capture(layer.recurrent_bias));
    const auto gate = [&](int index) {
      return layer.activate(b, 0, op::add(b, layer.gates(b, projected, index), layer.gates(b, product, index)));
    };
    const Expr update = gate(0);
    const Expr reset = gate(1);
    const Expr fresh = layer.gates(b, projected, 2);
    const Expr candidate =
        layer.activate(b, 1,
                       resets_product ? op::add(b, fresh, op::mul(b, reset, layer.gates(b, product, 2)))
                                      : add_product(body, fresh, op::mul(b, reset, state), candidate_weights));
    return std::vector{op::add(b, op::mul(b, complement(b, update), candidate), op::mul(b, update, state))};
  };
  return {step, resets_product ? layer.input_bias : both_biases(outer, layer)};
}

Cell prepare_lstm(const Node& node, const Layer& layer) {
  enum Gate : uint8_t { kInput, kOutput, kForget, kCandidate };
  const bool couples_gates = node.flag("input_forget");
  const Step step = [=](Closure& body, const Expr& projected, const std::vector<Expr>& states) {
    Builder& b = body.builder();
    const Expr sums = add_product(body, projected, states[0], layer.recurrence);
    const auto gate = [&](Gate index, const Expr& cell) {
      Expr sum = layer.gates(b, sums, index);
      if (layer.peepholes)
        sum = op::add(b, sum, op::mul(b, cell, layer.gates(b, body.capture(layer.peepholes), index)));
      return layer.activate(b, 0, sum);
    };
    const Expr input = gate(kInput, states[1]);
    const Expr forget = couples_gates ? complement(b, input) : gate(kForget, states[1]);
    const Expr candidate = layer.activate(b, 1, layer.gates(b, sums, kCandidate));
    const Expr cell = op::add(b, op::mul(b, forget, states[1]), op::mul(b, input, candidate));
    return std::vector{op::mul(b, gate(kOutput, cell), layer.activations[2](b, cell)), cell};
  };
  return {step, both_biases(node.builder(), layer)};
}

/// Input `index`, checked to have `shape`; null if it is left out.
Expr shaped_input(const Node& node, int index, std::string_view name, const Shape& shape, std::string_view meaning) {
  if (!node.has_input(index)) return {};
  const Expr x = node.input(index);
  if (x.rank() != std::ssize(shape)) throw error("{} must have shape {}, and is {}", name, meaning, x.type());
  for (int axis = 0; axis < x.rank(); ++axis) {
    node.builder().require(
        equal(x.dim(axis), shape[axis]),
        fmt::format("{} must have shape {}, so size {{}} on axis {}, and has {{}}", name, meaning, axis),
        {shape[axis], x.dim(axis)});
  }
  return op::reshape(node.builder(), x, shape);
}

/// sequence_lens as i64[batch, 1], or null.
Expr read_lengths(const Node& node, const Dim& steps, const Dim& batch) {
  const Expr given = shaped_input(node, kLengths, "sequence_lens", {batch}, "[batch]");
  if (!given) return {};
  Builder& b = node.builder();
  const Expr lengths = op::reshape(b, op::cast(b, given, DType::kI64), {batch, 1});
  const Expr negative = op::elementwise(b, "less", {lengths, b.from_dims({0}, {})});
  const Expr too_long = op::elementwise(b, "less", {b.from_dims({steps}, {}), lengths});
  require_none(b, op::elementwise(b, "or", {negative, too_long}),
               "sequence_lens holds a length that is negative or longer than the input",
               "give lengths from 0 to the number of steps in X");
  return lengths;
}

Expr reverse_steps(Builder& b, const Expr& x) { return op::slice_axis(b, x, 0, x.dim(0) - 1, x.dim(0), -1); }

/// Gives the outputs of every step, [steps, batch, hidden], and then the last states.
std::vector<Expr> run_direction(Builder& b, const Step& step, const Expr& projected, const std::vector<Value>& initial,
                                const Expr& lengths, bool backwards, bool wants_steps) {
  const Dim steps = projected.dim(0);
  const Expr zero = Expr::scalar(projected.dtype(), 0);
  const LoopValues loop =
      build_counted_loop(b, steps, initial, [&](Closure& body, const Expr& trip, const auto& carried) {
        Builder& inner = body.builder();
        const Expr time = backwards ? op::sub(inner, inner.from_dims({steps - 1}, {}), trip) : trip;
        std::vector<Expr> before;
        for (const Value& state : carried) before.push_back(state.tensor);
        std::vector<Expr> after = step(body, op::gather(inner, body.capture(projected), time, 0), before);
        Expr output = after[0];
        if (lengths) {
          // A row keeps its state while the time is past its end, so going backwards it starts from its own last step.
          const Expr active = op::elementwise(inner, "less", {time, body.capture(lengths)});
          output = op::where(inner, active, output, zero);
          for (size_t i = 0; i < after.size(); ++i) after[i] = op::where(inner, active, after[i], before[i]);
        }
        return LoopValues{{after.begin(), after.end()}, wants_steps ? std::vector{output} : std::vector<Expr>()};
      });

  std::vector<Expr> results(1);
  if (wants_steps) results[0] = backwards ? reverse_steps(b, loop.scanned[0]) : loop.scanned[0];
  // ONNX leaves open what a row of length 0 gives. ONNX Runtime gives zeros.
  const Expr started = lengths ? op::elementwise(b, "less", {b.from_dims({0}, {}), lengths}) : Expr();
  for (const Value& last : loop.carried)
    results.push_back(started ? op::where(b, started, last.tensor, zero) : last.tensor);
  return results;
}

/// The inputs, checked, and with time and direction ahead of the batch whatever the layout.
struct Operands {
  Dim hidden;
  Expr x, w, r, bias, lengths, peepholes;
  std::vector<Expr> states;
};

Operands read_operands(const Node& node, const CellKind& kind, int directions, bool batch_first) {
  Builder& b = node.builder();
  const auto time_first = [&](const Expr& x) { return batch_first ? op::transpose(b, x, {1, 0, 2}) : x; };
  for (const Input index : {kX, kR}) {
    if (node.input(index).rank() != 3) throw error("{} must have rank 3", index == kX ? "X" : "R");
  }
  Operands in{.hidden = node.has("hidden_size") ? Dim(node.integer("hidden_size")) : node.input(kR).dim(2),
              .x = time_first(node.input(kX))};
  const Dim batch = in.x.dim(1);
  const Dim columns = in.hidden * kind.gates;
  const auto meaning = [&](int factor, std::string_view last) {
    return fmt::format("[directions, {} * hidden_size{}]", factor, last);
  };
  in.r = shaped_input(node, kR, "R", {directions, columns, in.hidden}, meaning(kind.gates, ", hidden_size"));
  in.w = shaped_input(node, kW, "W", {directions, columns, in.x.dim(2)}, meaning(kind.gates, ", input size"));
  in.bias = shaped_input(node, kBias, "B", {directions, columns * 2}, meaning(2 * kind.gates, ""));
  in.peepholes = shaped_input(node, kPeepholes, "P", {directions, in.hidden * 3}, meaning(3, ""));
  in.lengths = read_lengths(node, in.x.dim(0), batch);
  const Shape shape = batch_first ? Shape{batch, directions, in.hidden} : Shape{directions, batch, in.hidden};
  for (int i = 0; i < kind.states; ++i) {
    const Expr state =
        shaped_input(node, kFirstState + i, i == 0 ? "initial_h" : "initial_c", shape,
                     batch_first ? "[batch, directions, hidden_size]" : "[directions, batch, hidden_size]");
    in.states.push_back(time_first(state ? state : op::zeros(b, {in.x.dtype(), shape})));
  }
  return in;
}

std::vector<Expr> convert_recurrent(const Node& node, const CellKind& kind) {
  using enum Direction;
  Builder& b = node.builder();
  const auto direction = node.choice<Direction>(
      "direction", {{"forward", kForward}, {"reverse", kReverse}, {"bidirectional", kBoth}}, kForward);
  const int directions = direction == kBoth ? 2 : 1;
  const int64_t layout = node.integer("layout", 0);
  if (layout != 0 && layout != 1) throw error("layout is {}, and must be 0 or 1", layout);
  const std::optional<float> clip = node.has("clip") ? std::optional(node.real("clip")) : std::nullopt;
  if (clip && !(*clip > 0)) throw error("clip is {}, and must be positive", *clip);
  const std::vector<Activation> activations = read_activations(node, kind.default_activations, directions);
  const Operands in = read_operands(node, kind, directions, layout == 1);

  // Outputs after Y are the last states. Each gets a direction axis, and is joined along it.
  const int step_axis = layout == 1 ? 2 : 1;
  const int state_axis = layout == 1 ? 1 : 0;
  std::vector<std::vector<Expr>> parts(1 + kind.states);
  for (int d = 0; d < directions; ++d) {
    const auto own = [&](const Expr& x) { return x ? op::squeeze(b, op::slice_axis(b, x, 0, d, 1), 0) : x; };
    const size_t per_direction = kind.default_activations.size();
    Layer layer{.hidden = in.hidden,
                .recurrence = op::transpose(b, own(in.r), {1, 0}),
                .peepholes = own(in.peepholes),
                .activations = std::span(activations).subspan(d * per_direction, per_direction),
                .clip = clip};
    if (const Expr bias = own(in.bias)) {
      layer.input_bias = layer.gates(b, bias, 0, kind.gates);
      layer.recurrent_bias = layer.gates(b, bias, kind.gates, kind.gates);
    }
    const Cell cell = kind.prepare(node, layer);
    Expr projected = op::matmul(b, in.x, op::transpose(b, own(in.w), {1, 0}));
    if (cell.bias) projected = op::add(b, projected, cell.bias);
    std::vector<Value> initial;
    for (const Expr& state : in.states) initial.emplace_back(own(state));

    std::vector<Expr> results = run_direction(b, cell.step, projected, initial, in.lengths,
                                              direction == kReverse || d == 1, node.wants_output(0));
    if (results[0] && layout == 1) results[0] = op::transpose(b, results[0], {1, 0, 2});
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i]) parts[i].push_back(op::unsqueeze(b, results[i], i == 0 ? step_axis : state_axis));
    }
  }
  std::vector<Expr> outputs(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i].empty()) outputs[i] = op::concat(b, parts[i], i == 0 ? step_axis : state_axis);
  }
  return outputs;
}

std::vector<Expr> convert_rnn(Node& node) { return convert_recurrent(node, {1, 1, {"Tanh"}, prepare_rnn}); }
KILN_ONNX_CONVERTER("RNN", convert_rnn);

std::vector<Expr> convert_gru(Node& node) { return convert_recurrent(node, {3, 1, {"Sigmoid", "Tanh"}, prepare_gru}); }
KILN_ONNX_CONVERTER("GRU", convert_gru);

std::vector<Expr> convert_lstm(Node& node) {
  return convert_recurrent(node, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, prepare_lstm});
}
KILN_ONNX_CONVERTER("LSTM", convert_lstm);

}  // namespace
}  // namespace kiln::onnx_frontend
