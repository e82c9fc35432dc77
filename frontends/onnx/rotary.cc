// RotaryEmbedding, as ONNX and as ONNX Runtime define it.
#include "frontends/onnx/rotary.h"

#include "frontends/onnx/axes.h"
#include "frontends/onnx/operands.h"
#include "ir/ops/checks.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {

RotaryTables::RotaryTables(const Node& node, int cos_input, bool interleaved)
    : b_(node.builder()),
      cos_(stored_input(node, cos_input)),
      sin_(stored_input(node, cos_input + 1)),
      interleaved_(interleaved) {
  expect_rank(cos_.type(), 2, "cos_cache");
  require_shape(node, cos_input + 1, cos_.shape(), "[positions, pairs], like cos_cache");
  sin_ = op::reshape(b_, sin_, cos_.shape());
}

void RotaryTables::require_positions(const Dim& least, const Dim& greatest) const {
  b_.require(less_equal(0, least), "position {} is negative", {least}, "count positions from 0");
  b_.require(less(greatest, rows()), "position {} is past the {} positions that the model's cos_cache has",
             {greatest, rows()}, "give fewer tokens, or export the model for a longer context");
}

Rotation RotaryTables::at(const Expr& positions) const {
  const auto take = [&](const Expr& table) { return b_.call("gather", {table, positions}, AxisAttrs()); };
  return {take(cos_), take(sin_), interleaved_};
}

Rotation RotaryTables::from(const Dim& first, const Dim& count) const {
  return {op::slice_axis(b_, cos_, 0, first, count), op::slice_axis(b_, sin_, 0, first, count), interleaved_};
}

namespace {

/// The first input as [batch, sequence, heads, size]. Without num_heads, a head is what the tables turn.
Expr read_heads(const Node& node, const Dim& pairs) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  if (x.rank() == 4) return op::transpose(b, x, {0, 2, 1, 3});
  if (x.rank() != 3) throw error("the input must have rank 3 or 4, but is {}", x.type()).help("reshape it");
  const int64_t stated = node.integer("num_heads", 0);
  if (stated < 0 || (stated == 0 && node.integer("rotary_embedding_dim", 0) != 0))
    throw error("num_heads is {}, and the input {} has its heads side by side", stated, x.type()).help("set num_heads");
  const Dim heads = stated > 0 ? stated : floor_div(x.dim(2), pairs * 2);
  const Dim size = stated > 0 ? floor_div(x.dim(2), heads) : pairs * 2;
  b.require(equal(heads * size, x.dim(2)), "a hidden size of {} is not {} heads of size {}", {x.dim(2), heads, size},
            "give a num_heads that divides it");
  return op::reshape(b, x, {x.dim(0), x.dim(1), heads, size});
}

Expr rotate_heads(const Node& node, const Expr& heads, const Rotation& rotation) {
  Builder& b = node.builder();
  const int64_t stated = node.integer("rotary_embedding_dim", 0);
  const Dim turned = stated != 0 ? stated : heads.dim(3);
  b.require(equal(rotation.cos.dim(-1) * 2, turned),
            "cos_cache is for {} pairs, and {} elements of each head are to turn", {rotation.cos.dim(-1), turned},
            "make the tables half as wide as rotary_embedding_dim, or else as a head");
  const Expr result = rotate(b, heads, rotation);
  const Shape shape = stored_input(node, 0).shape();
  return op::reshape(b, shape.size() == 4 ? op::transpose(b, result, {0, 2, 1, 3}) : result, shape);
}

/// `x` with the sequence of `heads` on axis 1, and its batch or 1 on axis 0.
Expr for_each_token(const Node& node, int index, const Expr& heads, int rank) {
  Builder& b = node.builder();
  const Expr x = ranked_input(node, index, rank);
  b.require(both(either(equal(x.dim(0), 1), equal(x.dim(0), heads.dim(0))), equal(x.dim(1), heads.dim(1))),
            input_name(node, index) + " is for {} by {} tokens, and the input has {} by {}",
            {x.dim(0), x.dim(1), heads.dim(0), heads.dim(1)}, "give an entry for each token");
  Shape shape = x.shape();
  shape[1] = heads.dim(1);
  return op::reshape(b, x, shape);
}

Rotation look_up(const Node& node, const RotaryTables& tables, int index, const Expr& heads) {
  const Expr positions = for_each_token(node, index, heads, 2);
  const auto [least, greatest] = extremes_of(node, node.input(index));
  tables.require_positions(least, greatest);
  return tables.at(positions);
}

Expr convert_official(Node& node) {
  const bool interleaved = node.flag("interleaved");
  expect_rank(stored_input(node, 1).type(), node.has_input(3) ? 2 : 3, "cos_cache");
  const Expr heads = read_heads(node, stored_input(node, 1).dim(-1));
  if (node.has_input(3)) return rotate_heads(node, heads, look_up(node, RotaryTables(node, 1, interleaved), 3, heads));
  require_shape(node, 2, node.input(1).shape(), "[batch, sequence, pairs], like cos_cache");
  return rotate_heads(node, heads, {for_each_token(node, 1, heads, 3), for_each_token(node, 2, heads, 3), interleaved});
}

/// Neither `scale` nor `is_packed_batching` changes ONNX Runtime's result.
Expr convert_microsoft(Node& node) {
  const RotaryTables tables(node, 2, node.flag("interleaved"));
  const Expr heads = read_heads(node, stored_input(node, 2).dim(1));
  if (node.input(1).rank() > 1) return rotate_heads(node, heads, look_up(node, tables, 1, heads));
  const Dim given = read_once(node, node.input(1), "value", [&] { return scalar_input(node, 1, "position_ids"); })[0];
  const Dim first = min(given, Dim::kMaxExtent);
  tables.require_positions(first, max(first, 0) + heads.dim(1) - 1);
  return rotate_heads(node, heads, tables.from(max(first, 0), heads.dim(1)));
}

KILN_ONNX_CONVERTER("RotaryEmbedding", convert_official).since(23);
KILN_ONNX_CONVERTER("com.microsoft::RotaryEmbedding", convert_microsoft);

}  // namespace
}  // namespace kiln::onnx_frontend
