#include <algorithm>

#include "frontends/onnx/converter.h"
#include "ir/compose/normalization.h"
#include "ir/ops/checks.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

float read_epsilon(const Node& node) { return node.real("epsilon", 1e-5F); }

Ints axes_from(int first, int rank) {
  Ints axes = identity_permutation(rank);
  axes.erase(axes.begin(), axes.begin() + first);
  return axes;
}

/// An input with one value for each channel of `x`, in the type of `x` and shaped to broadcast against it.
Expr per_channel(const Node& node, int index, std::string_view name, const Expr& x) {
  Builder& b = node.builder();
  const Expr values = node.input(index);
  // Up to opset 8, a BatchNormalization with spatial = 0 has a value for each position too.
  if (node.flag("spatial", true) || values.rank() != x.rank() - 1) expect_rank(values.type(), 1, name);
  Shape shape(x.rank(), 1);
  for (int axis = 0; axis < values.rank(); ++axis) {
    const Dim wanted = x.rank() > 1 ? x.dim(axis + 1) : 1;
    b.require(equal(values.dim(axis), wanted), fmt::format("{} has {{}} values for {{}} channels", name),
              {values.dim(axis), wanted}, "give one value for each channel, on axis 1 of the input");
    if (x.rank() > 1) shape[axis + 1] = values.dim(axis);
  }
  return op::reshape(b, op::cast(b, values, x.dtype()), shape);
}

Expr apply_statistics(const Node& node, const Expr& x, const Moments& statistics) {
  const Expr gamma = per_channel(node, 1, "scale", x);
  return batch_normalize(node.builder(), x, statistics, gamma, per_channel(node, 2, "B", x), read_epsilon(node));
}

std::vector<Expr> convert_batch_normalization(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  expect_float(x.type(), "the input");
  expect_rank_at_least(x.type(), 1, "the input");
  const Moments running = {per_channel(node, 3, "the mean", x), per_channel(node, 4, "the variance", x)};
  const bool training = node.opset() >= 14 ? node.flag("training_mode") : node.wants_output(1) || node.wants_output(2);
  if (!training) {
    if (node.wants_output(1) || node.wants_output(2)) {
      throw error("running statistics are outputs only in training mode").help("remove them, or set training_mode");
    }
    return {apply_statistics(node, x, running)};
  }

  Ints axes = {0};
  for (int axis = node.input(3).rank() + 1; axis < x.rank(); ++axis) axes.push_back(axis);
  const Moments current = moments(b, x, axes);
  const double momentum = node.real("momentum", 0.9F);
  const auto blend = [&](const Expr& old, const Expr& now) {
    const Elementwise kept = Elementwise(b, old) * momentum;
    return kept + Elementwise(b, now) * (1 - momentum);
  };
  std::vector<Expr> results = {apply_statistics(node, x, current), blend(running.mean, current.mean),
                               blend(running.variance, current.variance), current.mean, current.variance};
  results.resize(std::min<size_t>(results.size(), node.output_count()));
  const Expr model = node.input(3);
  for (size_t i = 1; i < results.size(); ++i) {
    results[i] = op::cast(b, op::reshape(b, results[i], model.shape()), model.dtype());
  }
  return results;
}

Expr broadcast_parameter(const Node& node, int index, std::string_view name, const Expr& x) {
  Expr values = node.input(index);
  if (values.rank() > x.rank()) {
    throw error("{} is {}, of a higher rank than the input {}", name, values.type(), x.type()).help("reshape it");
  }
  for (int axis = -values.rank(); axis < 0; ++axis) {
    node.builder().require(either(equal(values.dim(axis), 1), equal(values.dim(axis), x.dim(axis))),
                           fmt::format("{} has size {{}} where the input has {{}}", name),
                           {values.dim(axis), x.dim(axis)}, "give it the shape of the normalised axes");
  }
  return values;
}

/// Outside ONNX's own definition, the scale may have another float type than the input, and the result has the scale's.
Expr scale_normalized(const Node& node, const Expr& normalized) {
  const Expr scale = broadcast_parameter(node, 1, "Scale", normalized);
  return op::mul(node.builder(), op::cast(node.builder(), normalized, scale.dtype()), scale);
}

std::vector<Expr> convert_layer_normalization(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const int axis = node.axis(node.integer("axis", -1), x.rank());
  Expr y = scale_normalized(node, normalize_rows(b, x, flattened_from(x.shape(), axis), read_epsilon(node)));
  if (node.has_input(2)) y = op::add(b, y, broadcast_parameter(node, 2, "B", x));
  if (!node.wants_output(1) && !node.wants_output(2)) return {y};

  const DType stash = node.dtype("stash_type", DType::kF32);
  const Moments statistics = moments(b, x, axes_from(axis, x.rank()));
  const Expr inverse = Elementwise(b, x).number(1) / standard_deviation(b, statistics.variance, read_epsilon(node));
  std::vector<Expr> results = {y, op::cast(b, statistics.mean, stash), op::cast(b, inverse, stash)};
  results.resize(node.output_count());
  return results;
}

std::vector<Expr> convert_simplified_layer_normalization(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const int axis = node.axis(node.integer("axis", -1), x.rank());
  const Expr y = scale_normalized(node, normalize_rms(b, x, flattened_from(x.shape(), axis), read_epsilon(node)));
  if (!node.wants_output(1)) return {y};
  const Expr inverse = inverse_root_mean_square(b, x, axes_from(axis, x.rank()), read_epsilon(node));
  return {y, op::cast(b, inverse, node.dtype("stash_type", DType::kF32))};
}

/// The default takes in the batch, also before opset 9, and like ONNX Runtime leaves out the axes that `rank` lacks.
Ints mean_variance_axes(const Node& node, int rank) {
  Ints axes = node.flag("across_channels") ? Ints{0, 1, 2, 3} : Ints{0, 2, 3};
  std::erase_if(axes, [rank](int64_t axis) { return axis >= rank; });
  if (!node.has("axes")) return axes;
  axes = node.integers("axes");
  for (int64_t& axis : axes) axis = node.axis(axis, rank);
  return axes.empty() ? identity_permutation(rank) : axes;
}

/// ONNX's function takes the variance as E[x^2] - E[x]^2 before opset 29, which a large mean turns negative.
Expr convert_mean_variance_normalization(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const Moments statistics = moments(b, x, mean_variance_axes(node, x.rank()));
  Expr centered = op::sub(b, x, statistics.mean);
  if (!node.flag("normalize_variance", true)) return centered;
  return op::div(b, centered, Elementwise(b, statistics.variance).apply("sqrt") + node.real("epsilon", 1e-9F));
}

Expr convert_image_scaler(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  expect_rank_at_least(x.type(), 2, "the input");
  Expr scaled = Elementwise(b, x) * node.real("scale", 1.0F);
  const std::vector<float> bias = node.reals("bias");
  if (bias.empty()) return scaled;
  b.require(equal(x.dim(1), std::ssize(bias)), "bias has {} values for {} channels", {std::ssize(bias), x.dim(1)},
            "give one value for each channel, on axis 1 of the input");
  Ints shape(x.rank(), 1);
  shape[1] = std::ssize(bias);
  return op::add(b, scaled, op::cast(b, Expr::constant(DType::kF32, shape, bias), x.dtype()));
}

Expr convert_instance_normalization(Node& node) {
  const Expr x = node.input(0);
  expect_rank_at_least(x.type(), 2, "the input");
  const Expr scale = per_channel(node, 1, "scale", x);
  const Expr shift = per_channel(node, 2, "B", x);
  return normalize_rows(node.builder(), x, flattened_from(x.shape(), 2), read_epsilon(node)) * scale + shift;
}

Expr convert_group_normalization(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  expect_rank_at_least(x.type(), 2, "the input");
  const int64_t groups = node.integer("num_groups");
  b.require(both(less(0, groups), equal(floor_mod(x.dim(1), groups), 0)), "{} channels do not divide into {} groups",
            {x.dim(1), groups}, "choose a num_groups that divides the channels");
  const Shape rows = {x.dim(0), groups, floor_div(x.dim(1), groups) * flattened_from(x.shape(), 2).back()};
  // Opset 18 has a scale and a bias for each group, and opset 21 for each channel.
  const Expr scaled = node.opset() < 21 ? op::reshape(b, x, rows) : x;
  const Expr scale = per_channel(node, 1, "scale", scaled);
  const Expr shift = per_channel(node, 2, "bias", scaled);
  return op::reshape(b, normalize_rows(b, scaled, rows, read_epsilon(node)) * scale + shift, x.shape());
}

Expr convert_lrn(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  expect_float(x.type(), "the input");
  const int64_t size = node.integer("size");
  if (size < 1 || size > Dim::kMaxExtent / 2) {
    throw error("size is {}", size).help("give the number of channels to sum over");
  }
  const LocalResponse response = {size, node.real("alpha", 1e-4F), node.real("beta", 0.75F), node.real("bias", 1.0F)};
  return op::to_channels_first(b, normalize_locally(b, op::to_channels_last(b, x), response));
}

Expr convert_lp_normalization(Node& node) {
  const Expr x = node.input(0);
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) throw error("p is {}, but ONNX defines only 1 and 2", p).help("use one of them");
  return normalize_by_norm(node.builder(), x, node.axis(node.integer("axis", -1), x.rank()), static_cast<double>(p));
}

KILN_ONNX_CONVERTER("BatchNormalization", convert_batch_normalization);
KILN_ONNX_CONVERTER("LayerNormalization", convert_layer_normalization);
KILN_ONNX_CONVERTER("SimplifiedLayerNormalization", convert_simplified_layer_normalization);
KILN_ONNX_CONVERTER("MeanVarianceNormalization", convert_mean_variance_normalization);
KILN_ONNX_CONVERTER("ImageScaler", convert_image_scaler);
KILN_ONNX_CONVERTER("InstanceNormalization", convert_instance_normalization);
KILN_ONNX_CONVERTER("GroupNormalization", convert_group_normalization).since(18);
KILN_ONNX_CONVERTER("LRN", convert_lrn);
KILN_ONNX_CONVERTER("LpNormalization", convert_lp_normalization);

}  // namespace
}  // namespace kiln::onnx_frontend
