// RNN, GRU and LSTM.
#include "frontends/onnx/recurrent.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include "frontends/onnx/operands.h"
#include "ir/compose/activation.h"
#include "ir/compose/packing.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

enum Input : uint8_t { kX, kW, kR, kBias, kLengths, kFirstState, kPeepholes = 7 };

Elementwise above(const Elementwise& x, double threshold, const Elementwise::Operand& otherwise) {
  return x.when(x > threshold, otherwise);
}

struct Definition {
  std::string_view name;
  /// The defaults of the parameters that it takes.
  std::optional<float> alpha, beta;
  Elementwise (*compute)(const Elementwise& x, double alpha, double beta);
};

constexpr Definition kDefinitions[] = {
    {"Relu", {}, {}, [](auto& x, double, double) { return x.apply("relu"); }},
    {"Tanh", {}, {}, [](auto& x, double, double) { return x.apply("tanh"); }},
    {"Sigmoid", {}, {}, [](auto& x, double, double) { return x.apply("sigmoid"); }},
    {"Affine", 1.0F, 0.0F, [](auto& x, double alpha, double beta) { return x * alpha + beta; }},
    {"LeakyRelu", 0.01F, {}, [](auto& x, double alpha, double) { return above(x, 0, x * alpha); }},
    {"ThresholdedRelu", 1.0F, {}, [](auto& x, double alpha, double) { return above(x, alpha, 0); }},
    {"ScaledTanh", 1.0F, 1.0F, [](auto& x, double alpha, double beta) { return (x * beta).apply("tanh") * alpha; }},
    {"HardSigmoid", 0.2F, 0.5F, hard_sigmoid},
    {"Elu", 1.0F, {}, [](auto& x, double alpha, double) { return above(x, 0, x.apply("expm1") * alpha); }},
    {"Softsign", {}, {}, [](auto& x, double, double) { return softsign(x); }},
    {"Softplus", {}, {}, [](auto& x, double, double) { return softplus(x); }},
};

const Definition& find_definition(const std::string& name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  std::vector<std::string_view> known;
  for (const Definition& definition : kDefinitions) {
    if (std::ranges::equal(definition.name, name, {}, lower, lower)) return definition;
    known.push_back(definition.name);
  }
  throw error("{} is not a known activation", quote(name)).help(fmt::format("use one of: {}", fmt::join(known, ", ")));
}

/// The values of activation_alpha or activation_beta, which go in order to the activations that take one.
class Parameters {
 public:
  explicit Parameters(std::vector<float> values) : values_(std::move(values)) {}

  float next(std::optional<float> fallback) {
    if (!fallback) return 0;
    return used_ < values_.size() ? values_[used_++] : *fallback;
  }

 private:
  std::vector<float> values_;
  size_t used_ = 0;
};

/// One for each of `defaults`, for each direction in turn.
std::vector<Activation> read_activations(const Node& node, const std::vector<std::string>& defaults, int directions) {
  const size_t count = defaults.size() * directions;
  std::vector<std::string> names = node.texts("activations");
  if (names.empty()) {
    for (int i = 0; i < directions; ++i) names.insert(names.end(), defaults.begin(), defaults.end());
  }
  // The default in RNN's schema names two, whatever the direction, and some exporters write it out.
  if (count == 1 && names.size() == 2) names.pop_back();
  if (names.size() != count) throw error("{} activations are given, and {} are needed", names.size(), count);

  Parameters alphas(node.reals("activation_alpha"));
  Parameters betas(node.reals("activation_beta"));
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    const Definition& definition = find_definition(name);
    activations.emplace_back(
        [compute = definition.compute, alpha = alphas.next(definition.alpha),
         beta = betas.next(definition.beta)](const Elementwise& x) { return compute(x, alpha, beta); });
  }
  return activations;
}

/// sequence_lens as i64[batch, 1], or null.
Expr read_lengths(const Node& node, const Dim& steps, const Dim& batch) {
  const Expr given = shaped_input(node, kLengths, {batch}, "[batch]");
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

/// Checks the inputs, and puts time and direction ahead of the batch whatever the layout.
void read_operands(const Node& node, Recurrent& in, bool gates_last) {
  const int directions = in.directions();
  Builder& b = node.builder();
  const auto time_first = [&](const Expr& x) { return in.batch_first ? op::transpose(b, x, {1, 0, 2}) : x; };
  for (const Input index : {kX, kR}) {
    if (node.input(index).rank() != 3) throw error("{} must have rank 3", index == kX ? "X" : "R");
  }
  in.hidden = node.has("hidden_size") ? Dim(node.integer("hidden_size")) : node.input(kR).dim(gates_last ? 1 : 2);
  in.x = time_first(node.input(kX));
  const Dim batch = in.x.dim(1);
  const Dim columns = in.hidden * in.gates();
  const auto meaning = [&](int factor, std::string_view last) {
    return fmt::format("[directions, {} * hidden_size{}]", factor, last);
  };
  const auto weights = [&](Input index, const Dim& depth, const std::string& name) {
    if (!gates_last) return shaped_input(node, index, {directions, columns, depth}, meaning(in.gates(), ", " + name));
    const std::string words = fmt::format("[directions, {}, {} * hidden_size]", name, in.gates());
    return op::transpose(b, shaped_input(node, index, {directions, depth, columns}, words), {0, 2, 1});
  };
  in.r = weights(kR, in.hidden, "hidden_size");
  in.w = weights(kW, in.x.dim(2), "input size");
  in.bias = shaped_input(node, kBias, {directions, columns * 2}, meaning(2 * in.gates(), ""));
  in.peepholes = shaped_input(node, kPeepholes, {directions, in.hidden * 3}, meaning(3, ""));
  in.lengths = read_lengths(node, in.x.dim(0), batch);
  const Shape shape = in.batch_first ? Shape{batch, directions, in.hidden} : Shape{directions, batch, in.hidden};
  for (int i = 0; i < (in.kind == Recurrent::Kind::kLstm ? 2 : 1); ++i) {
    const Expr state =
        shaped_input(node, kFirstState + i, shape,
                     in.batch_first ? "[batch, directions, hidden_size]" : "[directions, batch, hidden_size]");
    in.states.push_back(time_first(state ? state : op::zeros(b, {in.x.dtype(), shape})));
  }
}

Recurrent read_layer(const Node& node, Recurrent layer, const std::vector<std::string>& activations,
                     bool gates_last = false) {
  using enum Recurrent::Direction;
  layer.direction = node.choice<Recurrent::Direction>(
      "direction", {{"forward", kForward}, {"reverse", kReverse}, {"bidirectional", kBoth}}, kForward);
  const int64_t layout = node.integer("layout", 0);
  if (layout != 0 && layout != 1) throw error("layout is {}, and must be 0 or 1", layout);
  layer.batch_first = layout == 1;
  layer.wants_steps = node.wants_output(0);
  if (node.has("clip")) layer.clip = node.real("clip");
  if (layer.clip && !(*layer.clip > 0)) throw error("clip is {}, and must be positive", *layer.clip);
  layer.activations = read_activations(node, activations, layer.directions());
  read_operands(node, layer, gates_last);
  return layer;
}

std::vector<Expr> convert_rnn(Node& node) { return recurrent(node.builder(), read_layer(node, {}, {"Tanh"})); }
KILN_ONNX_CONVERTER("RNN", convert_rnn);

std::vector<Expr> convert_gru(Node& node) {
  const Recurrent layer{.kind = Recurrent::Kind::kGru, .resets_product = node.flag("linear_before_reset")};
  return recurrent(node.builder(), read_layer(node, layer, {"Sigmoid", "Tanh"}));
}
KILN_ONNX_CONVERTER("GRU", convert_gru);

std::vector<Expr> convert_lstm(Node& node) { return recurrent(node.builder(), read_lstm(node, /*gates_last=*/false)); }
KILN_ONNX_CONVERTER("LSTM", convert_lstm);

}  // namespace

Recurrent read_lstm(const Node& node, bool gates_last) {
  const Recurrent layer{.kind = Recurrent::Kind::kLstm, .couples_gates = node.flag("input_forget")};
  return read_layer(node, layer, {"Sigmoid", "Tanh", "Tanh"}, gates_last);
}

}  // namespace kiln::onnx_frontend
