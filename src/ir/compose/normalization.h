#pragma once

#include "ir/compose/elementwise.h"

namespace kiln::compose {

struct Moments {
  Expr mean, variance;
};
/// Each has size 1 on `axes`.
Moments moments(Builder& b, const Expr& x, const Ints& axes);
Elementwise standard_deviation(Builder& b, const Expr& variance, double epsilon);
/// 1 / sqrt(mean(x * x) + epsilon), by which RMS normalisation multiplies.
Elementwise inverse_root_mean_square(Builder& b, const Expr& x, const Ints& axes, double epsilon);

/// `shape` with the axes from `axis` on as one: the rows of a layer normalisation, or from 2 those of an instance's.
Shape flattened_from(const Shape& shape, int axis);
/// Gives mean 0 and variance 1 to each row of `x`, seen as having the shape `rows`.
Elementwise normalize_rows(Builder& b, const Expr& x, const Shape& rows, float epsilon);
/// Gives those rows a mean square of 1.
Elementwise normalize_rms(Builder& b, const Expr& x, const Shape& rows, float epsilon);
/// One multiplication and one addition of `x`, so that constant statistics fold into a convolution's weights.
Elementwise batch_normalize(Builder& b, const Expr& x, const Moments& statistics, const Expr& gamma, const Expr& beta,
                            double epsilon);

/// x / (bias + alpha * s) ^ beta, where s is the mean of x * x over `size` neighbouring channels of a channels-last x.
struct LocalResponse {
  int64_t size;
  double alpha, beta, bias;
};
Expr normalize_locally(Builder& b, const Expr& image, const LocalResponse& response);

/// The two halves of a p-norm, |x| ^ p and sum ^ (1 / p), between which the terms are summed.
Expr norm_terms(Builder& b, const Expr& x, double p);
Expr norm_root(Builder& b, const Expr& sum, double p);
/// Divides by the p-norm along `axis`, and gives 0 where that is 0.
Expr normalize_by_norm(Builder& b, const Expr& x, int axis, double p);

}  // namespace kiln::compose
