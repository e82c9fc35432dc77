#include "ir/ops/selection.h"

#include <algorithm>

#include "frontends/onnx/axes.h"
#include "ir/ops/checks.h"
#include "ir/ops/movement.h"
#include "ir/ops/sizes.h"

namespace kiln::onnx_frontend {
namespace {

Expr flattened(Builder& b, const Expr& x) { return op::reshape(b, x, {volume(x.shape())}); }

Expr convert_nonzero(Node& node) {
  Builder& b = node.builder();
  return b.call("nonzero", {op::cast(b, node.input(0), DType::kBool)});
}

Expr convert_compress(Node& node) {
  Builder& b = node.builder();
  const Expr condition = node.input(1);
  expect_rank(condition.type(), 1, "the condition");
  const Expr positions = flattened(b, b.call("nonzero", {condition}));
  const Expr x = node.input(0);
  if (!node.has("axis")) return op::gather(b, flattened(b, x), positions, 0);
  return op::gather(b, x, positions, node.axis(node.integer("axis"), x.rank()));
}

std::vector<Expr> convert_top_k(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  TopKAttrs attrs;
  attrs.axis = node.axis(node.integer("axis", -1), x.rank());
  attrs.k = checked_size(b, node.opset() < 10 ? Dim(node.integer("k")) : single_integer(node, 1, "K"), "k");
  attrs.largest = node.flag("largest", true);
  return b.call_multi("top_k", {x}, attrs);
}

std::vector<Expr> convert_unique(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.has("axis") ? node.input(0) : flattened(b, node.input(0));
  const int axis = node.axis(node.integer("axis", 0), x.rank());
  Ints perm = identity_permutation(x.rank());
  std::rotate(perm.begin(), perm.begin() + axis, perm.begin() + axis + 1);
  const Expr slices = op::transpose(b, x, perm);
  const Expr rows = op::reshape(b, slices, {x.dim(axis), volume(axes_between(slices.shape(), 1, x.rank()))});
  UniqueAttrs attrs;
  attrs.sorted = node.flag("sorted", true);
  std::vector<Expr> results = b.call_multi("unique", {rows}, attrs);
  results.insert(results.begin(), op::gather(b, x, results[0], axis));
  results.resize(node.output_count());
  return results;
}

Expr convert_non_max_suppression(Node& node) {
  const int64_t format = node.integer("center_point_box", 0);
  if (format != 0 && format != 1) {
    throw error("center_point_box is {}", format).help("use 0 for two corners, or 1 for a centre and a size");
  }
  SuppressionAttrs attrs;
  attrs.centered = format == 1;
  std::vector<Expr> args = {
      node.input(0), node.input(1),
      node.has_input(2) ? scalar_input(node, 2, "max_output_boxes_per_class") : Expr::scalar(DType::kI64, 0),
      node.has_input(3) ? scalar_input(node, 3, "iou_threshold") : Expr::scalar(DType::kF32, 0)};
  if (node.has_input(4)) args.push_back(scalar_input(node, 4, "score_threshold"));
  return node.builder().call("non_max_suppression", args, attrs);
}

KILN_ONNX_CONVERTER("NonZero", convert_nonzero).since(9);
KILN_ONNX_CONVERTER("Compress", convert_compress).since(9).keeps_narrow_floats();
KILN_ONNX_CONVERTER("TopK", convert_top_k);
KILN_ONNX_CONVERTER("Unique", convert_unique).since(11);
KILN_ONNX_CONVERTER("NonMaxSuppression", convert_non_max_suppression).since(10);

}  // namespace
}  // namespace kiln::onnx_frontend
