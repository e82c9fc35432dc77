// Each direction is one matmul that projects every step's input, then a loop over the steps.
#include "ir/compose/recurrent.h"

#include <span>

#include "ir/compose/control.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"

namespace kiln::compose {
namespace {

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
    const Elementwise sum(b, x);
    return activations[which](clip ? sum.clamp(-*clip, *clip) : sum);
  }
};

/// Gives the next states from one step's projected input and the present states. The first state is the output.
using Step = std::function<std::vector<Expr>(Closure&, const Expr& projected, const std::vector<Expr>& states)>;

/// A layer's step, and the bias that can be added to the projected input ahead of the loop.
struct Cell {
  Step step;
  Expr bias;
};

Expr both_biases(Builder& b, const Layer& layer) {
  return layer.input_bias ? op::add(b, layer.input_bias, layer.recurrent_bias) : Expr();
}

Expr add_product(Closure& body, const Expr& sum, const Expr& state, const Expr& weights) {
  return op::add(body.builder(), op::matmul(body.builder(), state, body.capture(weights)), sum);
}

Expr complement(Builder& b, const Expr& gate) { return op::sub(b, Expr::scalar(gate.dtype(), 1), gate); }

Cell prepare_plain(Builder& outer, const Layer& layer) {
  const Step step = [layer](Closure& body, const Expr& projected, const std::vector<Expr>& states) {
    return std::vector{layer.activate(body.builder(), 0, add_product(body, projected, states[0], layer.recurrence))};
  };
  return {step, both_biases(outer, layer)};
}

Cell prepare_gru(Builder& outer, const Layer& layer, bool resets_product) {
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

Cell prepare_lstm(Builder& outer, const Layer& layer, const Recurrent& in, int direction) {
  enum Gate : uint8_t { kInput, kOutput, kForget, kCandidate };
  const Step step = [=, &in](Closure& body, const Expr& projected, const std::vector<Expr>& states) {
    Builder& b = body.builder();
    const Expr sums = in.multiply_state ? op::add(b, in.multiply_state(body, states[0], direction), projected)
                                        : add_product(body, projected, states[0], layer.recurrence);
    const auto gate = [&](Gate index, const Expr& cell) {
      Expr sum = layer.gates(b, sums, index);
      if (layer.peepholes)
        sum = op::add(b, sum, op::mul(b, cell, layer.gates(b, body.capture(layer.peepholes), index)));
      return layer.activate(b, 0, sum);
    };
    const Expr input = gate(kInput, states[1]);
    const Expr forget = in.couples_gates ? complement(b, input) : gate(kForget, states[1]);
    const Expr candidate = layer.activate(b, 1, layer.gates(b, sums, kCandidate));
    const Expr cell = op::add(b, op::mul(b, forget, states[1]), op::mul(b, input, candidate));
    return std::vector{op::mul(b, gate(kOutput, cell), layer.activations[2]({b, cell})), cell};
  };
  return {step, both_biases(outer, layer)};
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
  const Expr started = lengths ? op::elementwise(b, "less", {b.from_dims({0}, {}), lengths}) : Expr();
  for (const Value& last : loop.carried)
    results.push_back(started ? op::where(b, started, last.tensor, zero) : last.tensor);
  return results;
}

}  // namespace

std::vector<Expr> recurrent(Builder& b, const Recurrent& in) {
  using enum Recurrent::Kind;
  // Each result gets a direction axis, and is joined along it.
  const int step_axis = in.batch_first ? 2 : 1;
  const int state_axis = in.batch_first ? 1 : 0;
  std::vector<std::vector<Expr>> parts(1 + in.states.size());
  for (int d = 0; d < in.directions(); ++d) {
    const auto own = [&](const Expr& x) { return x ? op::squeeze(b, op::slice_axis(b, x, 0, d, 1), 0) : x; };
    const size_t per_direction = in.activations.size() / in.directions();
    Layer layer{.hidden = in.hidden,
                .recurrence = op::transpose(b, own(in.r), {1, 0}),
                .peepholes = own(in.peepholes),
                .activations = std::span(in.activations).subspan(d * per_direction, per_direction),
                .clip = in.clip};
    if (const Expr bias = own(in.bias)) {
      layer.input_bias = layer.gates(b, bias, 0, in.gates());
      layer.recurrent_bias = layer.gates(b, bias, in.gates(), in.gates());
    }
    const Cell cell = in.kind == kLstm  ? prepare_lstm(b, layer, in, d)
                      : in.kind == kGru ? prepare_gru(b, layer, in.resets_product)
                                        : prepare_plain(b, layer);
    Expr projected =
        in.multiply_input ? in.multiply_input(d) : op::matmul(b, in.x, op::transpose(b, own(in.w), {1, 0}));
    if (cell.bias) projected = op::add(b, projected, cell.bias);
    std::vector<Value> initial;
    for (const Expr& state : in.states) initial.emplace_back(own(state));

    std::vector<Expr> results = run_direction(b, cell.step, projected, initial, in.lengths,
                                              in.direction == Recurrent::Direction::kReverse || d == 1, in.wants_steps);
    if (results[0] && in.batch_first) results[0] = op::transpose(b, results[0], {1, 0, 2});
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

}  // namespace kiln::compose
