// MatMul as a tiled product: with packed weights, or of two computed tensors with any strides.
#include "topi/gpu/product.h"

namespace kiln::topi::gpu {
namespace {

Shape leading(const Shape& shape, int dropped) { return {shape.begin(), shape.end() - dropped}; }

/// A dynamic batch axis is guessed to be 1, and any other dynamic axis kLikelyLength, as of a sentence in tokens.
int64_t likely_batches(const Shape& shape) {
  int64_t count = 1;
  for (const Dim& size : shape) count *= size.value_or(1);
  return count;
}
constexpr int64_t kLikelyLength = 128;

bool is_transposed(const Shape& strides) { return strides[strides.size() - 2].is(1) && !strides.back().is(1); }

bool matmul(FusedCall& call) {
  const Expr& weights = call.head().args[1];
  const TensorType& result = call.head().result().type();
  const Dim depth = call.head().args[0].dim(-1);
  // One matrix on the right serves the rows of every batch.
  const bool shares_right = weights.rank() == 2;
  const Shape batch_shape = shares_right ? Shape() : leading(result.shape, 2);
  const Shape row_shape = shares_right ? leading(result.shape, 1) : Shape{result[-2]};

  Product product{.groups = volume(batch_shape), .rows = volume(row_shape), .columns = result[-1], .depth = depth};
  // Matrices this small would leave most of a warp idle.
  constexpr int64_t kFewestProducts = 1024;
  if ((product.rows * product.columns * depth).value_or(kFewestProducts) < kFewestProducts && !call.is_named_by_trace())
    return false;

  // The rows of a 2D result are more often a batch than a sequence, so the guess is smaller.
  const int64_t likely_rows = result[-2].value_or(result.rank() == 2 ? 16 : kLikelyLength);
  product.profile = {.groups = likely_batches(batch_shape),
                     .rows = likely_batches(leading(row_shape, 1)) * likely_rows,
                     .columns = product.columns.value_or(kLikelyLength),
                     .depth = depth.value_or(kLikelyLength),
                     .has_open_size = !is_static(result.shape),
                     .left_cost = word_width(depth) == kQuad ? 4 : 16,
                     .left_is_transposed = is_transposed(call.operand_strides(0))};
  product.word_width = word_width(depth);

  Pipeline& pipeline = call.pipeline();
  // An axis of size 1 has no stride, so an operand broadcasts by itself.
  const auto position = [&](const Value& group, const Value& row, const Value& last, bool rows_merge) {
    Indices at = position_in(pipeline, batch_shape, group);
    for (const Value& index : position_in(pipeline, row_shape, row, rows_merge)) at.push_back(index);
    at.push_back(last);
    return at;
  };
  const int last_row_axis = result.rank() - 2;
  const Tensor left = centered_input(call);
  const bool left_merges = evenly_spaced(left.shape(), call.operand_strides(0), 0, last_row_axis);
  product.left = [&](const Value& group, const Value& row, const InWord& k) {
    return left(position(group, row, k.index(), left_merges));
  };
  product.position = [&](const Value& group, const Value& row, const Value& column) {
    return position(group, row, column, call.axes_merge(0, last_row_axis));
  };

  if (shares_right && weights.is_constant() && depth.is_static()) {
    product.weights = {0, 1, depth.value(), weights.dim(1).value()};
  } else {
    product.profile.right_is_transposed = is_transposed(call.operand_strides(1));
    product.profile.right_cost = product.profile.right_is_transposed || word_width(product.columns) == 1 ? 16 : 6;
    product.right = [&, right = call.operand(1)](const Value& group, const InWord& k, const Value& column) {
      Indices at = position_in(pipeline, batch_shape, group);
      at.insert(at.end(), {k.index(), column});
      return Halide::cast(halide_type(result.dtype), right(at));
    };
  }
  build_product(call, product);
  return true;
}

KILN_VARIANT("matmul", "gpu_matmul", 10, matmul).on_gpu();
KILN_VARIANT("integer_matmul", "gpu_integer_matmul", 10, matmul).on_gpu().of_any_type();

}  // namespace
}  // namespace kiln::topi::gpu
