// Linear models, and support vector machines, which are linear in their kernel's values.
#include "ir/ops/linear.h"

#include <algorithm>
#include <numeric>

#include "frontends/onnx/ml/scores.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"

namespace kiln::onnx_frontend::ml {
namespace {

/// The list in an attribute, as a matrix of so many rows.
Expr matrix(const Node& node, const std::string& attribute, int64_t rows) {
  const std::vector<double> values = numbers(node, attribute);
  if (rows < 1 || values.empty() || std::ssize(values) % rows != 0) {
    throw error("the {} entries of {} do not make {} equal rows", values.size(), attribute, rows)
        .help("export the model again");
  }
  return floats(DType::kF32, {rows, std::ssize(values) / rows}, values);
}

Expr row(const Node& node, const std::string& attribute, int64_t length, std::string_view what) {
  const std::vector<double> values = numbers(node, attribute);
  require_length(attribute, values.size(), length, what);
  return floats(DType::kF32, {length}, values);
}

/// The samples, which must be as long as the rows of `vectors`.
Expr samples_like(const Node& node, const Expr& vectors) {
  Builder& b = node.builder();
  const Expr x = samples(node, DType::kF32);
  b.require(equal(x.dim(1), vectors.dim(1)), "the input has {} features, and the model takes {}",
            {x.dim(1), vectors.dim(1)}, "give the features that the model was trained on");
  return op::reshape(b, x, {x.dim(0), vectors.dim(1)});
}

Elementwise products(const Node& node, const Expr& vectors) {
  Builder& b = node.builder();
  return {b, op::matmul(b, samples_like(node, vectors), op::transpose(b, vectors, {1, 0}))};
}

Expr linear_scores(const Node& node, int64_t count) {
  const Elementwise scores = products(node, matrix(node, "coefficients", count));
  return node.reals("intercepts").empty() ? scores : scores + row(node, "intercepts", count, "score");
}

Expr convert_linear_regressor(Node& node) {
  return transformed(node.builder(), linear_scores(node, node.integer("targets", 1)), post_transform(node));
}

std::vector<Expr> convert_linear_classifier(Node& node) {
  const Ints labels = class_labels(node, "classlabels_ints");
  if (labels.size() == 2 && node.reals("intercepts").size() == 1) {
    const Expr score = linear_scores(node, 1);
    // ONNX Runtime decides by the sign, yet gives the other class 1 - score.
    const bool is_plain = post_transform(node) == Transform::kNone;
    return {classify_by_one_score(node, labels, score, false)[0],
            classify_by_one_score(node, labels, score, is_plain)[1]};
  }
  const Expr scores = linear_scores(node, std::ssize(labels));
  return {best_label(node, labels, scores), transformed(node.builder(), scores, post_transform(node))};
}

/// [samples, support vectors].
Expr kernel_values(const Node& node, int64_t count) {
  enum class Kind : uint8_t { kLinear, kPolynomial, kRadial, kSigmoid };
  using enum Kind;
  const auto kind = node.choice<Kind>(
      "kernel_type", {{"LINEAR", kLinear}, {"POLY", kPolynomial}, {"RBF", kRadial}, {"SIGMOID", kSigmoid}}, kLinear);
  const Expr vectors = matrix(node, "support_vectors", count);
  if (kind == kLinear) return products(node, vectors);
  const std::vector<double> parameters = numbers(node, "kernel_params");
  require_length("kernel_params", parameters.size(), 3, "of gamma, coef0 and degree");
  const double gamma = parameters[0], offset = parameters[1], degree = parameters[2];
  if (kind == kPolynomial) return (products(node, vectors) * gamma + offset).apply("pow", degree);
  if (kind == kSigmoid) return (products(node, vectors) * gamma + offset).apply("tanh");
  // Not by a product of the two: that cancels badly for features far from 0.
  Builder& b = node.builder();
  const Elementwise gaps =
      Elementwise(b, op::unsqueeze(b, samples_like(node, vectors), 2)) - op::transpose(b, vectors, {1, 0});
  return (Elementwise(b, op::squeeze(b, op::reduce(b, gaps * gaps, Reducer::kSum, {1}), 1)) * -gamma).apply("exp");
}

Expr convert_svm_regressor(Node& node) {
  Builder& b = node.builder();
  const int64_t count = node.integer("n_supports", 0);
  const auto weighted = [&] {
    if (count == 0) return products(node, matrix(node, "coefficients", 1));
    const Expr weights = op::unsqueeze(b, row(node, "coefficients", count, "support vector"), 1);
    return Elementwise(b, op::matmul(b, kernel_values(node, count), weights));
  };
  const Elementwise score = weighted() + row(node, "rho", 1, "score");
  if (node.flag("one_class")) return score.number(1).when(score > 0, -1);
  return transformed(b, score, post_transform(node));
}

/// A machine has a contest for each pair of classes, in the order (0, 1), (0, 2), ..., (1, 2), ...
struct Contests {
  /// [support vectors, contests]: gives each contest's margin, which is positive where its first class wins.
  Expr weights;
  /// [contests, classes]: 1 for the first class and -1 for the second.
  Expr sides;
};

Contests contests_of(const Node& node, const Ints& counts, int64_t vectors) {
  constexpr int64_t kMostEntries = int64_t{1} << 28;
  const int64_t classes = std::ssize(counts), pairs = classes * (classes - 1) / 2;
  if (pairs > kMostEntries / std::max(vectors, classes)) {
    throw error("{} classes and {} support vectors need a table of over {} entries", classes, vectors, kMostEntries)
        .help("train a linear model, or one against the rest");
  }
  const std::vector<double> coefficients = numbers(node, "coefficients");
  require_length("coefficients", coefficients.size(), (classes - 1) * vectors, "support vector and other class");
  Ints starts = {0};
  std::partial_sum(counts.begin(), counts.end(), std::back_inserter(starts));
  std::vector<double> weights(vectors * pairs), sides(pairs * classes);
  for (int64_t first = 0, pair = 0; first < classes; ++first) {
    for (int64_t second = first + 1; second < classes; ++second, ++pair) {
      // A vector's coefficients are for the other classes, in order.
      for (const auto& [own, other] : {std::pair(first, second - 1), std::pair(second, first)}) {
        for (int64_t v = starts[own]; v < starts[own + 1]; ++v)
          weights[v * pairs + pair] = coefficients[other * vectors + v];
      }
      sides[pair * classes + first] = 1;
      sides[pair * classes + second] = -1;
    }
  }
  return {floats(DType::kF32, {vectors, pairs}, weights), floats(DType::kF32, {pairs, classes}, sides)};
}

std::vector<Expr> convert_svm_classifier(Node& node) {
  Builder& b = node.builder();
  const Ints labels = class_labels(node, "classlabels_ints"), counts = node.integers("vectors_per_class");
  const int64_t classes = std::ssize(labels), pairs = classes * (classes - 1) / 2;
  if (counts.empty()) {
    const Expr scores = products(node, matrix(node, "coefficients", classes)) + row(node, "rho", 1, "machine");
    return {best_label(node, labels, scores), transformed(b, scores, post_transform(node))};
  }
  require_length("vectors_per_class", counts.size(), classes, "class");
  if (classes < 2 || std::ranges::any_of(counts, [](int64_t count) { return count < 0 || count > INT32_MAX; }))
    throw error("vectors_per_class is [{}]", fmt::join(counts, ", ")).help("give a count for each of several classes");
  const int64_t vectors = std::accumulate(counts.begin(), counts.end(), int64_t{0});
  const Contests contests = contests_of(node, counts, vectors);
  const Elementwise margins = Elementwise(b, op::matmul(b, kernel_values(node, vectors), contests.weights)) +
                              row(node, "rho", pairs, "pair of classes");
  const Expr wins_less_losses = op::matmul(b, margins.number(1).when(margins > 0, -1), contests.sides);

  Expr scores = margins;
  if (!node.reals("prob_a").empty()) {
    constexpr double kLeast = 1e-7;
    const Elementwise against =
        margins * row(node, "prob_a", pairs, "pair of classes") + row(node, "prob_b", pairs, "pair of classes");
    scores = b.call("couple_pairs", {against.apply("neg").apply("sigmoid").clamp(kLeast, 1 - kLeast)});
  } else if (classes == 2) {
    scores = op::concat(b, {margins.apply("neg"), margins}, 1);
  }
  return {best_label(node, labels, wins_less_losses), transformed(b, scores, post_transform(node))};
}

KILN_ONNX_CONVERTER("ai.onnx.ml::LinearRegressor", convert_linear_regressor);
KILN_ONNX_CONVERTER("ai.onnx.ml::LinearClassifier", convert_linear_classifier).limits(kLabelLimits);
KILN_ONNX_CONVERTER("ai.onnx.ml::SVMRegressor", convert_svm_regressor);
KILN_ONNX_CONVERTER("ai.onnx.ml::SVMClassifier", convert_svm_classifier).limits(kLabelLimits);

}  // namespace
}  // namespace kiln::onnx_frontend::ml
