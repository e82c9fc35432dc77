// Normalisations that ONNX Runtime has fused with the sum or the embeddings before them.
#include "ir/compose/normalization.h"

#include "frontends/onnx/axes.h"
#include "frontends/onnx/operands.h"
#include "ir/ops/checks.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/quantized.h"
#include "ir/ops/reduce.h"

namespace kiln::onnx_frontend {
namespace {

constexpr float kDefaultEpsilon = 1e-12F;

/// One value for each index of the last axis of `x`; null if the input is left out.
Expr row_input(const Node& node, int index, const Expr& x) {
  return shaped_input(node, index, {x.dim(-1)}, "[hidden size]");
}

Elementwise plus(const Elementwise& x, const Expr& optional) { return optional ? x + optional : x; }

std::vector<Expr> normalize_with_skip(const Node& node, bool centres) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  expect_rank_at_least(x.type(), 1, "the input");
  const Expr skip = node.input(1);
  if (skip.rank() > x.rank())
    throw error("skip is {}, of a higher rank than the input {}", skip.type(), x.type()).help("reshape it");
  const Elementwise sum = plus(Elementwise(b, x) + op::expand(b, skip, x.shape()), row_input(node, centres ? 4 : 3, x));
  const float epsilon = node.real("epsilon", kDefaultEpsilon);
  const Elementwise scaled =
      (centres ? normalize_rows : normalize_rms)(b, sum, x.shape(), epsilon) * row_input(node, 2, x);
  std::vector<Expr> results = {centres ? plus(scaled, row_input(node, 3, x)) : scaled, {}, {}, sum};
  if (!node.wants_output(1) && !node.wants_output(2)) return results;

  const Ints last = {x.rank() - 1};
  const Moments statistics = moments(b, sum, last);
  const Elementwise inverse = centres ? sum.number(1) / standard_deviation(b, statistics.variance, epsilon)
                                      : inverse_root_mean_square(b, sum, last, epsilon);
  results[1] = centres ? op::cast(b, statistics.mean, DType::kF32) : op::zeros(b, {DType::kF32, inverse->shape()});
  results[2] = inverse.cast(DType::kF32);
  return results;
}

std::vector<Expr> convert_skip(Node& node) { return normalize_with_skip(node, /*centres=*/true); }
std::vector<Expr> convert_skip_simplified(Node& node) { return normalize_with_skip(node, /*centres=*/false); }

enum EmbedInput : uint8_t { kIds, kSegmentIds, kWords, kPositions, kSegments, kGamma, kBeta, kMask };
/// Gives floats for some of the stored elements of an input.
using Widen = std::function<Expr(const Expr& stored, EmbedInput input)>;

/// The number of ones in each row of the mask.
Expr count_tokens(const Node& node, const Shape& tokens) {
  Builder& b = node.builder();
  const Expr mask = shaped_input(node, kMask, tokens, "[batch, sequence]");
  if (!mask) return op::zeros(b, {DType::kI32, {tokens[0]}});
  const Expr ones = Elementwise(b, mask).apply("equal", 1).cast(DType::kI32);
  return op::reshape(b, op::reduce(b, ones, Reducer::kSum, {1}), {tokens[0]});
}

/// `positions` is null for 0, 1, 2...
std::vector<Expr> embed(const Node& node, const Expr& positions, const Widen& widen) {
  Builder& b = node.builder();
  const Expr ids = ranked_input(node, kIds, 2);
  const Expr words = stored_input(node, kWords);
  expect_rank(words.type(), 2, input_name(node, kWords));
  const Dim& width = words.dim(1);
  const auto table = [&](EmbedInput index) {
    const Expr rows = stored_input(node, index);
    require_shape(node, index, {rows.rank() > 0 ? rows.dim(0) : 0, width}, "[entries, hidden size]");
    return op::reshape(b, rows, {rows.dim(0), width});
  };
  const auto vector = [&](EmbedInput index) {
    require_shape(node, index, {width}, "[hidden size]");
    return widen(stored_input(node, index), index);
  };

  const Expr places = table(kPositions);
  if (!positions) {
    b.require(less_equal(ids.dim(1), places.dim(0)), "{} tokens are more than the {} positions that the model has",
              {ids.dim(1), places.dim(0)}, "cut the input to that length");
  }
  const Expr placed = positions ? op::gather(b, places, positions, 0) : op::slice_axis(b, places, 0, 0, ids.dim(1));
  Elementwise sum(b, widen(op::gather(b, words, ids, 0), kWords));
  sum = sum + widen(placed, kPositions);
  if (node.has_input(kSegmentIds) || node.has_input(kSegments)) {
    require_shape(node, kSegmentIds, ids.shape(), "[batch, sequence]");
    const Expr segments = op::reshape(b, node.input(kSegmentIds), ids.shape());
    sum = sum + widen(op::gather(b, table(kSegments), segments, 0), kSegments);
  }
  const Elementwise scaled =
      normalize_rows(b, sum, sum->shape(), node.real("epsilon", kDefaultEpsilon)) * vector(kGamma);
  return {scaled + vector(kBeta), node.wants_output(1) ? count_tokens(node, ids.shape()) : Expr(), sum};
}

/// mask_index_type only tells ONNX Runtime whether to infer a shape for the second output.
std::vector<Expr> convert_embed(Node& node) {
  constexpr int kPositionIds = 8;
  Builder& b = node.builder();
  Expr positions;
  if (node.has_input(kPositionIds)) {
    const Shape tokens = ranked_input(node, kIds, 2).shape();
    const Dim rows = ranked_input(node, kPositionIds, 2).dim(0);
    positions = op::expand(b, shaped_input(node, kPositionIds, {rows, tokens[1]}, "[batch or 1, sequence]"), tokens);
  }
  return embed(node, positions, [&](const Expr& stored, EmbedInput) {
    return is_storage_only(stored.dtype()) ? op::cast(b, stored, DType::kF32) : stored;
  });
}

/// The scales of the five quantized inputs follow the mask, and then their zero points.
std::vector<Expr> convert_quantized_embed(Node& node) {
  return embed(node, {}, [&](const Expr& stored, EmbedInput index) {
    const auto parameter = [&](int first) {
      return scalar_input(node, first + index - kWords, input_name(node, first + index - kWords));
    };
    const Expr scale = parameter(kMask + 1);
    return op::dequantize(node.builder(), stored, scale, parameter(kMask + 6));
  });
}

/// Normalises `x`, which has the layout of the node's input, and applies the activation.
Expr normalize_groups(const Node& node, const Expr& x) {
  Builder& b = node.builder();
  const bool channels_last = node.flag("channels_last", true);
  const Expr planes = channels_last ? op::to_channels_first(b, x) : x;
  const Dim& channels = planes.dim(1);
  const int64_t groups = node.integer("groups");
  b.require(both(less(0, groups), equal(floor_mod(channels, groups), 0)), "{} channels do not divide into {} groups",
            {channels, groups}, "choose a number of groups that divides the channels");
  const auto per_channel = [&](int index) {
    return along_axis(b, op::cast(b, shaped_input(node, index, {channels}, "[channels]"), x.dtype()), 1, 4);
  };
  const Shape rows = {x.dim(0), groups, floor_div(channels, groups) * planes.dim(2) * planes.dim(3)};
  const Elementwise scaled = normalize_rows(b, planes, rows, node.real("epsilon", 1e-5F)) * per_channel(1);
  Elementwise y = scaled + per_channel(2);
  const int64_t activation = node.integer("activation");
  if (activation != 0 && activation != 1)
    throw error("activation is {}", activation).help("give 0 for none or 1 for SiLU");
  if (activation == 1) y = y * y.apply("sigmoid");
  return channels_last ? op::to_channels_last(b, y) : Expr(y);
}

Expr convert_group_norm(Node& node) { return normalize_groups(node, ranked_input(node, 0, 4)); }

std::vector<Expr> convert_skip_group_norm(Node& node) {
  Builder& b = node.builder();
  const Expr x = ranked_input(node, 0, 4);
  const int axis = node.flag("channels_last", true) ? 3 : 1;
  Expr skip = node.input(3);
  if (skip.rank() == 2) {
    Shape shape = {x.dim(0), 1, 1, 1};
    shape[axis] = x.dim(axis);
    skip = op::reshape(b, shaped_input(node, 3, {x.dim(0), x.dim(axis)}, "[batch, channels]"), shape);
  }
  expect_rank(skip.type(), 4, "skip");
  Elementwise sum = Elementwise(b, x) + op::expand(b, skip, x.shape());
  if (const Expr bias = shaped_input(node, 4, {x.dim(axis)}, "[channels]")) sum = sum + along_axis(b, bias, axis, 4);
  return {normalize_groups(node, sum), sum};
}

KILN_ONNX_CONVERTER("com.microsoft::SkipLayerNormalization", convert_skip);
KILN_ONNX_CONVERTER("com.microsoft::SkipSimplifiedLayerNormalization", convert_skip_simplified);
KILN_ONNX_CONVERTER("com.microsoft::EmbedLayerNormalization", convert_embed);
KILN_ONNX_CONVERTER("com.microsoft::QEmbedLayerNormalization", convert_quantized_embed);
KILN_ONNX_CONVERTER("com.microsoft::GroupNorm", convert_group_norm);
KILN_ONNX_CONVERTER("com.microsoft::SkipGroupNorm", convert_skip_group_norm);

}  // namespace
}  // namespace kiln::onnx_frontend
