#pragma once

#include "ir/compose/elementwise.h"

namespace kiln::compose {

class Closure;

using Activation = std::function<Elementwise(const Elementwise&)>;

/// A recurrent layer, whose shapes the caller has checked.
struct Recurrent {
  /// A GRU's gates are in the order update, reset, candidate, and an LSTM's input, output, forget, candidate.
  enum class Kind : uint8_t { kPlain, kGru, kLstm } kind = Kind::kPlain;
  enum class Direction : uint8_t { kForward, kReverse, kBoth } direction = Direction::kForward;
  /// For each direction in turn: that of the gates, then any candidate's, then that of an LSTM's output.
  std::vector<Activation> activations;
  /// Limits what the gates and the candidate are activated from.
  std::optional<float> clip;
  /// A GRU resets after the recurrent product, not before. An LSTM's forget gate is 1 less its input gate.
  bool resets_product = false, couples_gates = false;
  /// Whether the results have the batch as their first axis, and whether there is one for every step.
  bool batch_first = false, wants_steps = true;

  Dim hidden;
  /// [steps, batch, input], [directions, gates * hidden, input] and [directions, gates * hidden, hidden].
  Expr x, w, r;
  /// Each may be null: [directions, 2 * gates * hidden], with the input's bias first, and [directions, 3 * hidden].
  Expr bias, peepholes;
  /// i64[batch, 1], or null. A row of length 0 gives zeros.
  Expr lengths;
  /// The first hidden state and an LSTM's first cell: [directions, batch, hidden].
  std::vector<Expr> states;
  /// If set, these give an LSTM's products in place of `w` and `r`: that of `x`, and in the loop that of the state.
  std::function<Expr(int direction)> multiply_input;
  std::function<Expr(Closure&, const Expr& state, int direction)> multiply_state;

  [[nodiscard]] int directions() const { return direction == Direction::kBoth ? 2 : 1; }
  [[nodiscard]] int gates() const { return kind == Kind::kLstm ? 4 : kind == Kind::kGru ? 3 : 1; }
};

/// Gives every step's output, [steps, directions, batch, hidden] or null, and then the last states.
std::vector<Expr> recurrent(Builder& b, const Recurrent& in);

}  // namespace kiln::compose
