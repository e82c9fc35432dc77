// Takes apart a convolution whose dilation is so wide that most of its taps fall in the padding:
//
//   conv(x, w)  =>  the sum over the taps of pad(matmul(the part of x that the tap reaches, w[tap]))
//
// Each product runs on the dense kernel and multiplies no padding, and a tap that never meets the image is dropped.
#include "ir/compose/conv.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "ir/ops/quantized.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace kiln {
namespace {

/// With fewer channels, adding up the products would cost more than the padding does.
constexpr int64_t kFewestChannels = 64;
constexpr int64_t kMostTaps = 25;
/// Above this share of taps inside the image, Winograd's method saves more.
constexpr double kMostInside = 0.6;
/// Stands for an open size. Wide dilations are meant to span a network's smallest maps.
constexpr int64_t kLikelySize = 32;

std::vector<compose::Overlap> overlaps_along(const Binding& conv, int axis, const Dim& input) {
  const auto& attrs = conv.attrs.as<ConvAttrs>();
  const int64_t taps = conv.args[1].dim(axis + 2).value();
  const Dim output = input + attrs.before[axis] + attrs.after[axis] - (taps - 1) * attrs.dilations[axis];
  std::vector<compose::Overlap> overlaps;
  overlaps.reserve(taps);
  for (int64_t tap = 0; tap < taps; ++tap) {
    overlaps.emplace_back(input, input == conv.args[0].dim(axis + 1) ? conv.result().dim(axis + 1) : max(output, 1),
                          tap * attrs.dilations[axis] - attrs.before[axis]);
  }
  return overlaps;
}

bool is_mostly_padding(const Binding& conv) {
  const auto& attrs = conv.attrs.as<ConvAttrs>();
  const Expr &x = conv.args[0], &w = conv.args[1];
  if (x.rank() != 4 || !w.is_constant() || attrs.groups != 1 || attrs.strides != Ints{1, 1} ||
      attrs.dilations == Ints{1, 1} || !is_static(attrs.before) || !is_static(attrs.after))
    return false;
  if (w.dim(1).value() < kFewestChannels || (w.dim(2) * w.dim(3)).value() > kMostTaps) return false;
  // A signal of open length is apt to be long.
  if (w.dim(2).is(1) && !x.dim(2).is_static()) return false;
  double inside = 1;
  for (const int axis : {0, 1}) {
    Dim reached, all;
    for (const compose::Overlap& overlap : overlaps_along(conv, axis, x.dim(axis + 1).value_or(kLikelySize))) {
      reached = reached + overlap.count;
      all = all + overlap.before + overlap.count + overlap.after;
    }
    inside *= static_cast<double>(reached.value()) / static_cast<double>(all.value());
  }
  return inside > 0 && inside < kMostInside;
}

std::optional<std::vector<Expr>> split(const Binding& conv, Rewriter& b) {
  if ((!conv.is("conv") && !conv.is("integer_conv")) || !is_mostly_padding(conv)) return std::nullopt;
  const Expr &x = conv.args[0], &w = conv.args[1];
  const Expr zero = Expr::scalar(conv.result().dtype(), 0);
  const std::vector<compose::Overlap> rows = overlaps_along(conv, 0, x.dim(1));
  const std::vector<compose::Overlap> columns = overlaps_along(conv, 1, x.dim(2));
  Expr sum;
  for (int64_t ky = 0; ky < std::ssize(rows); ++ky) {
    for (int64_t kx = 0; kx < std::ssize(columns); ++kx) {
      const compose::Overlap &row = rows[ky], &column = columns[kx];
      if (row.count.is(0) || column.count.is(0)) continue;
      const Expr part =
          op::slice(b, x, {0, row.start, column.start, 0}, Shape(4, 1), {x.dim(0), row.count, column.count, x.dim(3)});
      const Expr tap = op::slice(b, w, {0, 0, ky, kx}, Shape(4, 1), {w.dim(0), w.dim(1), 1, 1});
      const Expr matrix = op::transpose(b, op::reshape(b, tap, {w.dim(0), w.dim(1)}), {1, 0});
      const Expr product =
          conv.is("conv") ? op::matmul(b, part, matrix) : op::integer_matmul(b, part, matrix, conv.args[2]);
      const Expr term = op::pad(b, product, {0, row.before, column.before, 0}, {0, row.after, column.after, 0}, zero);
      sum = sum ? op::add(b, sum, term) : term;
    }
  }
  return std::vector{sum};
}

}  // namespace

Function split_taps(const Function& function, const Target& target) {
  return target.has_gpu() || !target.accelerator.empty() ? function : fold_constants(rewrite(function, split), target);
}

}  // namespace kiln
