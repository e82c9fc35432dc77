#include "ir/ops/linear.h"

#include <algorithm>

#include "ir/ops/checks.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "ir/ops/quantized.h"
#include "ir/ops/result_shapes.h"
#include "ir/ops/sizes.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(ConvAttrs);
DMLC_REGISTER_PARAMETER(PoolAttrs);

namespace {

TensorType matmul_relation(Relation& rel) {
  require_operands(rel, 2);
  const TensorType& a = rel.tensor(0);
  const TensorType& b = rel.tensor(1);
  expect_number(a, "the first factor");
  expect_dtype(b, a.dtype, "the second factor");
  return {a.dtype, matmul_shape(rel)};
}

template <typename WindowAttrs>
void check_window(const TensorType& x, const WindowAttrs& attrs) {
  expect_number(x, "the input");
  expect_rank_at_least(x, 3, "the input");
  const size_t axes = x.shape.size() - 2;
  for (const size_t count : {attrs.strides.size(), attrs.dilations.size(), attrs.before.size(), attrs.after.size()}) {
    if (count != axes) throw error("an attribute has {} entries for {} spatial axes", count, axes);
  }
  for (size_t i = 0; i < axes; ++i) {
    if (attrs.strides[i] < 1 || attrs.dilations[i] < 1) throw error("strides and dilations must be at least 1");
  }
}

template <typename WindowAttrs>
Dim window_count(Relation& rel, const WindowAttrs& attrs, int i, const Dim& taps) {
  const Dim& size = rel.tensor(0)[i + 1];
  // A kernel clamps positions in the padding to the image, so there must be one.
  if (!size.is_static()) {
    rel.require(less(0, size), "spatial axis {} of the input has size {}", {i, size},
                "give an input that is not empty");
  }
  const Dim span = (taps - 1) * attrs.dilations[i] + 1;
  return count_windows(rel, size, attrs.before[i] + attrs.after[i], span, attrs.strides[i]);
}

const ConvAttrs& checked_conv_attrs(Relation& rel) {
  const auto& attrs = rel.attrs<ConvAttrs>();
  const TensorType& x = rel.tensor(0);
  const TensorType& w = rel.tensor(1);
  check_window(x, attrs);
  expect_rank(w, x.rank(), "the weight");
  if (attrs.groups < 1) throw error("there must be at least 1 group, not {}", attrs.groups);
  rel.require(equal(floor_mod(w[0], attrs.groups), 0), "the weight's {} filters do not divide into {} groups",
              {w[0], attrs.groups}, "choose a group that divides the channels");
  return attrs;
}

DType common_dtype(Relation& rel) {
  require_operands(rel, 2);
  expect_dtype(rel.tensor(1), rel.tensor(0).dtype, "the weight");
  return rel.tensor(0).dtype;
}

TensorType conv_relation(Relation& rel) { return {common_dtype(rel), conv_shape(rel)}; }

TensorType conv_transpose_relation(Relation& rel) {
  const DType dtype = common_dtype(rel);
  const ConvAttrs& attrs = checked_conv_attrs(rel);
  const TensorType& x = rel.tensor(0);
  const TensorType& w = rel.tensor(1);
  rel.require(equal(x[-1], w[0]), "the input has {} channels, but the weight is for {}", {x[-1], w[0]},
              "give an input with as many channels as the weight has, or export again with a weight that fits");
  Shape shape = {x[0]};
  for (int i = 0; i < x.rank() - 2; ++i) {
    const Dim whole = (x[i + 1] - 1) * attrs.strides[i] + (w[i + 2] - 1) * attrs.dilations[i] + 1;
    const Dim cut = attrs.before[i] + attrs.after[i];
    rel.require(less_equal(cut, whole), "the pads cut {} from a result of size {}", {cut, whole},
                "give a larger input, or smaller pads");
    shape.push_back(whole - cut);
  }
  shape.push_back(w[1] * attrs.groups);
  return {dtype, shape};
}

Shape pooled_shape(Relation& rel) {
  const auto& attrs = rel.attrs<PoolAttrs>();
  const TensorType& x = rel.tensor(0);
  check_window(x, attrs);
  if (attrs.window.size() != attrs.strides.size() || std::ranges::min(attrs.window) < 1) {
    throw error("the window needs a positive size for each of {} spatial axes", attrs.strides.size());
  }
  Shape shape = x.shape;
  for (int i = 0; i < x.rank() - 2; ++i) shape[i + 1] = window_count(rel, attrs, i, attrs.window[i]);
  return shape;
}

TensorType pool_relation(Relation& rel) {
  require_operands(rel, 1);
  return {rel.tensor(0).dtype, pooled_shape(rel)};
}

TensorType pool_argmax_relation(Relation& rel) {
  require_operands(rel, 2);
  const Shape shape = pooled_shape(rel);
  const TensorType& x = rel.tensor(0);
  const TensorType& labels = rel.tensor(1);
  expect_dtype(labels, DType::kI64, "the labels");
  expect_rank(labels, x.rank() - 2, "the labels");
  for (int i = 0; i < labels.rank(); ++i) {
    rel.require(equal(labels[i], x[i + 1]), "{} labels for {} positions", {labels[i], x[i + 1]});
  }
  return {DType::kI64, shape};
}

KILN_OP("matmul", matmul_relation)
    .fusion(Fusion::kAnchor)
    .describe(
        "matmul(a, b): The product of [batch..., M, K] and [batch..., K, N]. Either b has rank 2, or the ranks are "
        "equal and each batch axis has size 1 or the result's.");
KILN_OP("conv", conv_relation)
    .attrs<ConvAttrs>()
    .fusion(Fusion::kAnchor)
    .describe(
        "conv(x, w): Convolves x, [N, spatial..., C], with w, [O, C / groups, taps...]. A converter may add a bias "
        "operand.");
KILN_OP("conv_transpose", conv_transpose_relation)
    .attrs<ConvAttrs>()
    .fusion(Fusion::kAnchor)
    .describe(
        "conv_transpose(x, w): The transposed convolution of x, [N, spatial..., C], with w, [C, O / groups, taps...].");
KILN_OP("pool", pool_relation)
    .attrs<PoolAttrs>()
    .fusion(Fusion::kAnchor)
    .describe("pool(x): The maximum or sum of each window of x, [N, spatial..., C]. Padding takes no part.");
KILN_OP("pool_argmax", pool_argmax_relation)
    .attrs<PoolAttrs>()
    .describe(
        "pool_argmax(x, labels): Of non-negative labels, one for each spatial position, that of each window's first "
        "maximum.");

/// Gives `matrices` the rank of `batch` and two more, expanding only those axes that may be 1 at run time.
Expr align_batch(Builder& b, const Expr& matrices, const Shape& batch) {
  Shape shape = with_rank(matrices.shape(), batch.size() + 2);
  const Expr aligned = op::reshape(b, matrices, shape);
  for (size_t axis = 0; axis < batch.size(); ++axis) {
    if (!shape[axis].is(1)) shape[axis] = batch[axis];
  }
  return op::expand(b, aligned, shape);
}

Shape batch_of(const Expr& matrices) { return {matrices.shape().begin(), matrices.shape().end() - 2}; }

/// In integers, if there is a `zero` point.
Expr multiply(Builder& b, const Expr& x, const Expr& y, const Expr& zero) {
  expect_rank_at_least(x.type(), 1, "the first factor");
  expect_rank_at_least(y.type(), 1, "the second factor");
  Expr left = x.rank() == 1 ? op::unsqueeze(b, x, 0) : x;
  Expr right = y.rank() == 1 ? op::unsqueeze(b, y, 1) : y;
  if (right.rank() > 2) {
    const Shape batch = op::broadcast_shapes(b, batch_of(left), batch_of(right));
    left = align_batch(b, left, batch);
    right = volume(batch_of(right)).is(1) ? op::reshape(b, right, {right.dim(-2), right.dim(-1)})
                                          : align_batch(b, right, batch);
  }
  Expr product = zero ? b.call("integer_matmul", {left, right, zero}) : b.call("matmul", {left, right});
  if (x.rank() == 1) product = op::squeeze(b, product, product.rank() - 2);
  if (y.rank() == 1) product = op::squeeze(b, product, product.rank() - 1);
  return product;
}

}  // namespace

Shape matmul_shape(Relation& rel) {
  const TensorType& a = rel.tensor(0);
  const TensorType& b = rel.tensor(1);
  expect_rank_at_least(a, 2, "the first factor");
  if (b.rank() != 2) expect_rank(b, a.rank(), "the second factor");
  rel.require(
      equal(a[-1], b[-2]), "cannot multiply a matrix of {} columns by one of {} rows", {a[-1], b[-2]},
      "make the first factor's columns as many as the second's rows; check the input's size and the transposes");

  Shape shape = a.shape;
  shape.back() = b[-1];
  for (int axis = 0; axis < b.rank() - 2; ++axis) {
    if (a[axis].is(1)) {
      shape[axis] = b[axis];
    } else if (!b[axis].is(1)) {
      rel.require(equal(a[axis], b[axis]), "the factors hold {} and {} matrices on axis {}", {a[axis], b[axis], axis},
                  "make the two sizes equal, or one of them 1");
    }
  }
  return shape;
}

Shape conv_shape(Relation& rel) {
  const ConvAttrs& attrs = checked_conv_attrs(rel);
  const TensorType& x = rel.tensor(0);
  const TensorType& w = rel.tensor(1);
  rel.require(equal(x[-1], w[1] * attrs.groups), "the input has {} channels, but the weight is for {} (group is {})",
              {x[-1], w[1] * attrs.groups, attrs.groups},
              "give an input with as many channels as the weight has, or export again with a weight that fits");
  Shape shape = {x[0]};
  for (int i = 0; i < x.rank() - 2; ++i) shape.push_back(window_count(rel, attrs, i, w[i + 2]));
  shape.push_back(w[0]);
  return shape;
}

namespace op {

Expr matmul(Builder& b, const Expr& x, const Expr& y) { return multiply(b, x, y, {}); }

Expr integer_matmul(Builder& b, const Expr& x, const Expr& w, const Expr& zero) { return multiply(b, x, w, zero); }

Expr to_channels_last(Builder& b, const Expr& x) {
  expect_rank_at_least(x.type(), 2, "the input");
  Ints perm = identity_permutation(x.rank());
  std::rotate(perm.begin() + 1, perm.begin() + 2, perm.end());
  return transpose(b, x, perm);
}

Expr to_channels_first(Builder& b, const Expr& x) {
  expect_rank_at_least(x.type(), 2, "the input");
  Ints perm = identity_permutation(x.rank());
  std::rotate(perm.begin() + 1, perm.end() - 1, perm.end());
  return transpose(b, x, perm);
}

}  // namespace op
}  // namespace kiln
