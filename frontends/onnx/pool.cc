#include "frontends/onnx/pool.h"

#include <algorithm>

#include "frontends/onnx/graph/cases.h"
#include "frontends/onnx/window.h"
#include "ir/compose/normalization.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"

namespace kiln::onnx_frontend {
namespace {

Shape image_sizes(const Expr& image) { return {image.shape().begin() + 1, image.shape().end() - 1}; }

/// The padding after an axis that lets in a partial last window, unless that would start past the input.
Dim ceil_mode_padding(const Window& window, int axis, const Dim& size) {
  const Dim& after = window.after[axis];
  const Dim enough = max(min(after + window.strides[axis] - 1, window.span(axis) - 1), after - 1);
  if (!size.is_static()) return enough;
  const Dim unread = floor_mod(size + window.before[axis] + enough - window.span(axis), window.strides[axis]);
  return max(enough - unread, 0);
}

/// One pooling node's input and window, as the IR wants them.
struct PoolSite {
  Expr image;
  /// With the node's own padding, to which `attrs` adds that of ceil_mode and of a window that overhangs.
  Window window;
  PoolAttrs attrs;
  /// For each spatial axis, whether the result is empty there, although the IR's pool makes one window.
  Shape is_empty;
};

/// Lets the first window on `axis` reach past the padded input. ONNX Runtime rounds the number of further windows
/// towards zero, so it makes one if the window overhangs by less than a stride, and none if by less than two.
void allow_overhang(const Node& node, PoolSite& site, int axis) {
  Builder& b = node.builder();
  Window& window = site.window;
  const Dim size = site.image.dim(axis + 1);
  // An empty axis is refused anyway, and leaving it out shows that the usual padded window always fits.
  const Dim needed = window.span(axis) - max(size, 1) - window.before[axis];
  Dim& after = site.attrs.after[axis];
  if (usually(node, less_equal(needed, after), "the window fits the padded input")) return;

  const Dim overhang = max(needed - window.after[axis], 0);
  b.require(less(overhang, 2 * window.strides[axis]),
            "a window that spans {} does not fit a size of {} with {} of padding",
            {window.span(axis), size, window.before[axis] + window.after[axis]}, "give a larger input");
  site.is_empty[axis] = less_equal(window.strides[axis], overhang);
  after = max(after, needed);
  // Here ONNX Runtime's count_include_pad divides by the whole window.
  if (node.opset() < 19 && !node.flag("ceil_mode")) window.after[axis] = after;
}

/// From what the IR's pool gives to the node's result, of `rank`.
Expr pool_result(Builder& b, const PoolSite& site, Expr pooled, int rank) {
  for (int i = 0; i < site.window.rank(); ++i) {
    pooled = op::slice_axis(b, pooled, i + 1, 0, select(site.is_empty[i], 0, pooled.dim(i + 1)));
  }
  return from_image(b, pooled, rank);
}

PoolSite read_pool(const Node& node, const Expr& x, Pooling pooling) {
  const Shape sizes = spatial_sizes(x);
  if (node.integers("kernel_shape").empty()) {
    throw error("the attribute kernel_shape is missing").help("give the window's size on each spatial axis");
  }
  const Shape taps = to_shape(read_window_list(node, "kernel_shape", sizes.size(), 1));
  PoolSite site = {to_image(node.builder(), x), read_window(node, taps, sizes).for_image(), {}};
  site.attrs.pooling = pooling;
  site.attrs.window = to_ints(site.window.taps);
  site.attrs.strides = site.window.strides;
  site.attrs.dilations = site.window.dilations;
  site.attrs.before = site.window.before;
  site.attrs.after = site.window.after;
  const AutoPad auto_pad = read_auto_pad(node);
  if (node.flag("ceil_mode") && (auto_pad == AutoPad::kNotSet || auto_pad == AutoPad::kValid)) {
    for (int i = 0; i < site.window.rank(); ++i) {
      site.attrs.after[i] = ceil_mode_padding(site.window, i, site.image.dim(i + 1));
    }
  }
  site.is_empty.resize(site.window.rank());
  for (int i = 0; i < site.window.rank(); ++i) allow_overhang(node, site, i);
  return site;
}

/// Where each window's maximum lies in the flattened [N, C, spatial...] input.
Expr max_pool_indices(const Node& node, const PoolSite& site) {
  Builder& b = node.builder();
  const int64_t storage_order = node.integer("storage_order", 0);
  if (storage_order != 0 && storage_order != 1) {
    throw error("storage_order is {}", storage_order).help("use 0 for row-major or 1 for column-major");
  }
  const Shape sizes = image_sizes(site.image);
  Ints order = identity_permutation(static_cast<int>(sizes.size()));
  if (storage_order == 1) std::ranges::reverse(order);
  const Expr labels = op::transpose(b, op::reshape(b, op::iota(b, volume(sizes)), permute(sizes, order)), order);

  Shape planes(site.image.rank(), 1);
  planes.front() = site.image.dim(0);
  planes.back() = site.image.dim(-1);
  const Expr plane_starts =
      op::mul(b, op::reshape(b, op::iota(b, volume(planes)), planes), b.from_dims({volume(sizes)}, {}));
  return op::add(b, b.call("pool_argmax", {site.image, labels}, site.attrs), plane_starts);
}

std::vector<Expr> convert_max_pool(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const PoolSite site = read_pool(node, x, Pooling::kMax);
  std::vector<Expr> results = {pool_result(b, site, b.call("pool", {site.image}, site.attrs), x.rank())};
  if (node.wants_output(1)) results.push_back(pool_result(b, site, max_pool_indices(node, site), x.rank()));
  return results;
}

/// How many elements each window averages: a pool over ones. The padding of ceil_mode never counts.
Expr averaged_counts(Builder& b, const PoolSite& site, bool count_padding) {
  PoolAttrs attrs = site.attrs;
  Shape counted = {1};
  bool all_full = true;
  for (int i = 0; i < site.window.rank(); ++i) {
    counted.push_back(site.image.dim(i + 1));
    if (count_padding) {
      const Dim after = min(site.window.after[i], attrs.after[i]);
      counted.back() = counted.back() + attrs.before[i] + after;
      attrs.before[i] = 0;
      attrs.after[i] = attrs.after[i] == site.window.after[i] ? 0 : attrs.after[i] - after;
    }
    all_full = all_full && attrs.before[i].is(0) && attrs.after[i].is(0);
  }
  counted.emplace_back(1);
  const DType dtype = site.image.dtype();
  if (all_full) return Expr::scalar(dtype, static_cast<double>(volume(site.window.taps).value()));
  return b.call("pool", {op::expand(b, Expr::scalar(dtype, 1), counted)}, attrs);
}

Expr convert_average_pool(Node& node) { return average_pool(node, node.input(0)); }

double read_exponent(const Node& node) {
  return node.opset() < 2 ? node.real("p", 2.0F) : static_cast<double>(node.integer("p", 2));
}

Expr convert_lp_pool(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const double p = read_exponent(node);
  const PoolSite site = read_pool(node, x, Pooling::kSum);
  return pool_result(b, site, norm_root(b, b.call("pool", {norm_terms(b, site.image, p)}, site.attrs), p), x.rank());
}

Expr global_pool(Builder& b, const Expr& x, Reducer reducer) {
  const Expr image = op::to_channels_last(b, x);
  Ints spatial;
  for (int axis = 1; axis < x.rank() - 1; ++axis) spatial.push_back(axis);
  return spatial.empty() ? x : op::to_channels_first(b, op::reduce(b, image, reducer, spatial));
}

Expr convert_global_average_pool(Node& node) { return global_pool(node.builder(), node.input(0), Reducer::kMean); }
Expr convert_global_max_pool(Node& node) { return global_pool(node.builder(), node.input(0), Reducer::kMax); }

Expr convert_global_lp_pool(Node& node) {
  Builder& b = node.builder();
  const double p = read_exponent(node);
  return norm_root(b, global_pool(b, norm_terms(b, node.input(0), p), Reducer::kSum), p);
}

KILN_ONNX_CONVERTER("MaxPool", convert_max_pool);
KILN_ONNX_CONVERTER("AveragePool", convert_average_pool);
KILN_ONNX_CONVERTER("LpPool", convert_lp_pool);
KILN_ONNX_CONVERTER("GlobalAveragePool", convert_global_average_pool);
KILN_ONNX_CONVERTER("GlobalMaxPool", convert_global_max_pool);
KILN_ONNX_CONVERTER("GlobalLpPool", convert_global_lp_pool);

}  // namespace

Expr average_pool(const Node& node, const Expr& x) {
  Builder& b = node.builder();
  const PoolSite site = read_pool(node, x, Pooling::kSum);
  const Expr counts = averaged_counts(b, site, node.flag("count_include_pad"));
  return pool_result(b, site, op::div(b, b.call("pool", {site.image}, site.attrs), counts), x.rank());
}

}  // namespace kiln::onnx_frontend
