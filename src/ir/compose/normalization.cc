#include "ir/compose/normalization.h"

#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"

namespace kiln::compose {

Moments moments(Builder& b, const Expr& x, const Ints& axes) {
  const Expr mean = op::reduce(b, x, Reducer::kMean, axes);
  const Expr deviation = op::sub(b, x, mean);
  return {mean, op::reduce(b, op::mul(b, deviation, deviation), Reducer::kMean, axes)};
}

Elementwise standard_deviation(Builder& b, const Expr& variance, double epsilon) {
  return (Elementwise(b, variance) + epsilon).apply("sqrt");
}

Elementwise inverse_root_mean_square(Builder& b, const Expr& x, const Ints& axes, double epsilon) {
  return Elementwise(b, x).number(1) /
         standard_deviation(b, op::reduce(b, op::mul(b, x, x), Reducer::kMean, axes), epsilon);
}

Shape flattened_from(const Shape& shape, int axis) {
  Shape rows(shape.begin(), shape.begin() + axis);
  rows.push_back(volume(Shape(shape.begin() + axis, shape.end())));
  return rows;
}

Elementwise normalize_rows(Builder& b, const Expr& x, const Shape& rows, float epsilon) {
  NormalizeAttrs attrs;
  attrs.epsilon = epsilon;
  return {b, op::reshape(b, b.call("normalize", {op::reshape(b, x, rows)}, attrs), x.shape())};
}

Elementwise normalize_rms(Builder& b, const Expr& x, const Shape& rows, float epsilon) {
  NormalizeAttrs attrs;
  attrs.epsilon = epsilon;
  return {b, op::reshape(b, b.call("normalize_rms", {op::reshape(b, x, rows)}, attrs), x.shape())};
}

Elementwise batch_normalize(Builder& b, const Expr& x, const Moments& statistics, const Expr& gamma, const Expr& beta,
                            double epsilon) {
  const Expr scale = op::div(b, gamma, standard_deviation(b, statistics.variance, epsilon));
  const Expr shift = op::sub(b, beta, op::mul(b, statistics.mean, scale));
  return Elementwise(b, x) * scale + shift;
}

Expr normalize_locally(Builder& b, const Expr& image, const LocalResponse& response) {
  const auto [size, alpha, beta, bias] = response;
  // The sum over neighbouring channels is a pool over an image whose rows are the pixels.
  const Dim pixels = volume(Shape(image.shape().begin(), image.shape().end() - 1));
  PoolAttrs attrs;
  attrs.pooling = Pooling::kSum;
  attrs.window = {size};
  attrs.strides = attrs.dilations = {1};
  attrs.before = {Dim((size - 1) / 2)};
  attrs.after = {Dim(size / 2)};
  const Expr squares = op::reshape(b, op::mul(b, image, image), {pixels, image.dim(-1), 1});
  const Expr sum = op::reshape(b, b.call("pool", {squares}, attrs), image.shape());
  return op::div(b, image, (Elementwise(b, sum) * (alpha / static_cast<double>(size)) + bias).apply("pow", beta));
}

Expr norm_terms(Builder& b, const Expr& x, double p) {
  if (!(p > 0)) throw error("p is {}, but a norm needs a positive one", p).help("use 1 or 2");
  if (p == 2) return op::mul(b, x, x);
  const Expr magnitude = op::elementwise(b, "abs", {x});
  return p == 1 ? magnitude : op::elementwise(b, "pow", {magnitude, Expr::scalar(x.dtype(), p)});
}

Expr norm_root(Builder& b, const Expr& sum, double p) {
  if (p == 2) return op::elementwise(b, "sqrt", {sum});
  return p == 1 ? sum : op::elementwise(b, "pow", {sum, Expr::scalar(sum.dtype(), 1 / p)});
}

Expr normalize_by_norm(Builder& b, const Expr& x, int axis, double p) {
  const Elementwise norm(b, norm_root(b, op::reduce(b, norm_terms(b, x, p), Reducer::kSum, {axis}), p));
  const Elementwise zero = norm.number(0);
  return zero.when(norm.apply("equal", zero), op::div(b, x, norm));
}

}  // namespace kiln::compose
