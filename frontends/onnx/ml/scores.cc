#include "frontends/onnx/ml/scores.h"

#include <numbers>

#include "frontends/onnx/operands.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"

namespace kiln::onnx_frontend::ml {
namespace {

/// The normal distribution's quantile, by Winitzki's approximation to the inverse of erf, as ONNX's reference has it.
Expr probit(const Elementwise& p) {
  constexpr double kShape = 0.147;
  const Elementwise x = p * 2 - 1;
  const Elementwise logarithm = ((x.number(1) - x) * (x + 1)).apply("log");
  const Elementwise middle = logarithm * 0.5 + 2 / (std::numbers::pi * kShape);
  const Elementwise square = (middle * middle - logarithm / kShape).apply("sqrt") - middle;
  return x.apply("sign") * square.apply("max", 0).apply("sqrt") * std::numbers::sqrt2;
}

/// A softmax in which scores of 0 take no part.
Expr softmax_zero(Builder& b, const Elementwise& x) {
  constexpr double kZero = 1e-7;
  const Elementwise powers = (x - op::reduce(b, x, Reducer::kMax, {1})).apply("exp");
  const Elementwise kept = powers.when(x.apply("abs") > kZero, x * powers);
  return kept / op::reduce(b, kept, Reducer::kSum, {1});
}

Expr labels_at(Builder& b, const Ints& labels, const Expr& positions) {
  return op::gather(b, Expr::constant(DType::kI64, {std::ssize(labels)}, labels), positions, 0);
}

}  // namespace

Transform post_transform(const Node& node) {
  using enum Transform;
  return node.choice<Transform>("post_transform",
                                {{"NONE", kNone},
                                 {"SOFTMAX", kSoftmax},
                                 {"LOGISTIC", kLogistic},
                                 {"SOFTMAX_ZERO", kSoftmaxZero},
                                 {"PROBIT", kProbit}},
                                kNone);
}

Expr transformed(Builder& b, const Expr& scores, Transform transform) {
  if (scores.dim(1).is(1) && transform != Transform::kProbit) return scores;
  const Elementwise x(b, scores);
  SoftmaxAttrs along_rows;
  along_rows.axis = 1;
  switch (transform) {
    case Transform::kNone:
      break;
    case Transform::kSoftmax:
      return b.call("softmax", {scores}, along_rows);
    case Transform::kLogistic:
      return x.apply("sigmoid");
    case Transform::kSoftmaxZero:
      return softmax_zero(b, x);
    case Transform::kProbit:
      return probit(x);
  }
  return scores;
}

Expr samples(const Node& node, DType dtype) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  if (x.rank() != 1 && x.rank() != 2) {
    throw error("{} takes [samples, features] or [features], and its input has rank {}", node.op_type(), x.rank())
        .help("reshape the input to a row for each sample");
  }
  return op::cast(b, x.rank() == 1 ? op::unsqueeze(b, x, 0) : x, dtype);
}

Expr floats(DType dtype, const Ints& shape, const std::vector<double>& values) {
  if (dtype == DType::kF64) return Expr::constant(dtype, shape, values);
  return Expr::constant(DType::kF32, shape, std::vector<float>(values.begin(), values.end()));
}

std::vector<double> numbers(const Node& node, const std::string& name) {
  if (node.has(name + "_as_tensor")) {
    const Expr tensor = node.tensor(name + "_as_tensor");
    if (is_storage_only(tensor.dtype()))
      throw error("{}_as_tensor has the type {}", name, tensor.dtype()).help("store it as float or double");
    return tensor.to_doubles();
  }
  const std::vector<float> values = node.reals(name);
  return {values.begin(), values.end()};
}

void require_length(std::string_view attribute, size_t size, int64_t wanted, std::string_view what) {
  if (std::cmp_equal(size, wanted)) return;
  throw error("{} has {} entries, and must have {}: one for each {}", attribute, size, wanted, what)
      .help("export the model again");
}

void refuse_strings(const Node& node, std::initializer_list<std::string_view> attributes) {
  for (const std::string_view attribute : attributes) {
    if (node.texts(attribute).empty()) continue;
    throw error("{} has strings in {}, and a library cannot compute with strings", node.op_type(), attribute)
        .help("number the categories before training, and export the model again")
        .help("or cut the graph with --inputs or --outputs, and do that part outside the model");
  }
}

Ints class_labels(const Node& node, std::string_view attribute) {
  refuse_strings(node, {"classlabels_strings"});
  Ints labels = node.integers(attribute);
  if (labels.empty()) throw error("{} has no labels in {}", node.op_type(), attribute).help("export the model again");
  return labels;
}

Expr best_label(const Node& node, const Ints& labels, const Expr& scores) {
  Builder& b = node.builder();
  const Expr best = convert_step(node, {"ArgMax", {op::transpose(b, scores, {1, 0})}});
  return labels_at(b, labels, op::squeeze(b, best, 0));
}

std::vector<Expr> classify_by_one_score(const Node& node, const Ints& labels, const Expr& score, bool is_probability) {
  Builder& b = node.builder();
  const Elementwise second(b, score);
  const Elementwise wins(b, op::squeeze(b, second > (is_probability ? 0.5 : 0), 1));
  const Expr both = op::concat(b, {is_probability ? second.number(1) - second : second.apply("neg"), second}, 1);
  return {labels_at(b, labels, wins.cast(DType::kI64)),
          op::cast(b, transformed(b, both, post_transform(node)), DType::kF32)};
}

}  // namespace kiln::onnx_frontend::ml
