#include "frontends/onnx/recurrent_activation.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include "ir/ops/elementwise.h"

namespace kiln::onnx_frontend {
namespace {

/// The argument of an activation, and shorthand for computing on it.
struct Argument {
  Builder& b;
  Expr x;
  double alpha, beta;

  [[nodiscard]] Expr number(double value) const { return Expr::scalar(x.dtype(), value); }
  [[nodiscard]] Expr apply(std::string_view name, const Expr& value) const { return op::elementwise(b, name, {value}); }
  [[nodiscard]] Expr times(double factor, const Expr& value) const { return op::mul(b, value, number(factor)); }
  [[nodiscard]] Expr affine() const { return op::add(b, times(alpha, x), number(beta)); }
  [[nodiscard]] Expr x_above(double threshold, const Expr& otherwise) const {
    return op::where(b, op::elementwise(b, "less", {number(threshold), x}), x, otherwise);
  }
};

struct Definition {
  std::string_view name;
  /// The defaults of the parameters that it takes.
  std::optional<float> alpha, beta;
  Expr (*compute)(const Argument&);
};

constexpr Definition kDefinitions[] = {
    {"Relu", {}, {}, [](const Argument& a) { return a.apply("relu", a.x); }},
    {"Tanh", {}, {}, [](const Argument& a) { return a.apply("tanh", a.x); }},
    {"Sigmoid", {}, {}, [](const Argument& a) { return a.apply("sigmoid", a.x); }},
    {"Affine", 1.0F, 0.0F, [](const Argument& a) { return a.affine(); }},
    {"LeakyRelu", 0.01F, {}, [](const Argument& a) { return a.x_above(0, a.times(a.alpha, a.x)); }},
    {"ThresholdedRelu", 1.0F, {}, [](const Argument& a) { return a.x_above(a.alpha, a.number(0)); }},
    {"ScaledTanh", 1.0F, 1.0F,
     [](const Argument& a) { return a.times(a.alpha, a.apply("tanh", a.times(a.beta, a.x))); }},
    {"HardSigmoid", 0.2F, 0.5F, [](const Argument& a) { return clip_to(a.b, a.affine(), 0, 1); }},
    {"Elu", 1.0F, {}, [](const Argument& a) { return a.x_above(0, a.times(a.alpha, a.apply("expm1", a.x))); }},
    {"Softsign",
     {},
     {},
     [](const Argument& a) { return op::div(a.b, a.x, op::add(a.b, a.apply("abs", a.x), a.number(1))); }},
    {"Softplus",
     {},
     {},
     [](const Argument& a) {
       const Expr tail = a.apply("log1p", a.apply("exp", a.apply("neg", a.apply("abs", a.x))));
       return op::add(a.b, a.apply("relu", a.x), tail);
     }},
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

}  // namespace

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
        [compute = definition.compute, alpha = alphas.next(definition.alpha), beta = betas.next(definition.beta)](
            Builder& b, const Expr& x) { return compute({b, x, alpha, beta}); });
  }
  return activations;
}

Expr clip_to(Builder& b, const Expr& x, double low, double high) {
  const Expr raised = op::elementwise(b, "max", {x, Expr::scalar(x.dtype(), low)});
  return op::elementwise(b, "min", {raised, Expr::scalar(x.dtype(), high)});
}

}  // namespace kiln::onnx_frontend
