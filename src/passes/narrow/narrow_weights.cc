// Has products and embeddings read quantized and 16-bit weights as they are:
//
//   matmul(x, dequantize(w, scale, zero))     =>  narrow_matmul(x, codes, scales, zeros)
//   matmul(x, cast(w as f16))                 =>  narrow_matmul(x, codes)
//   gather(dequantize(w, scale, zero), ids)   =>  narrow_gather(ids, codes, scales, zeros)
//
// Blocks of scales are a `dequantize` of rank 3, reshaped to a matrix and perhaps cut short. Runs before constant
// folding, which would turn the weights into float32.

#include "fold/evaluate.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "ir/rewrite.h"
#include "passes/narrow/encode.h"
#include "passes/passes.h"

namespace kiln {
namespace {

constexpr int kMostSteps = 6;

/// The constant that `value` would be folded to, or null.
Expr folded(const Expr& value, const Rewriter& rewriter, int steps = 0) {
  const Binding* producer = rewriter.producer(value);
  if (producer == nullptr || steps > kMostSteps) return value.is_constant() ? value : Expr();
  Binding call = *producer;
  for (Expr& arg : call.args) {
    arg = folded(arg, rewriter, steps + 1);
    if (!arg) return {};
  }
  const auto results = call.results.size() == 1 ? evaluate_constants(call) : std::nullopt;
  return results ? results->front() : Expr();
}

std::optional<NarrowWeights> find_integers(Expr matrix, int depth_axis, const Rewriter& rewriter) {
  const Shape wanted = matrix.shape();
  if (const Binding* cut = rewriter.producer_if(matrix, "slice")) {
    const auto& attrs = cut->attrs.as<SliceAttrs>();
    if (attrs.starts != Shape{0, 0} || attrs.steps != Shape{1, 1}) return std::nullopt;
    matrix = cut->args[0];
  }
  const Binding* merge = rewriter.producer_if(matrix, "reshape");
  const Binding* dequantize = rewriter.producer_if(merge != nullptr ? merge->args[0] : matrix, "dequantize");
  if (dequantize == nullptr) return std::nullopt;
  const Expr& values = dequantize->args[0];
  if (values.shape() != dequantize->result().shape() || values.rank() != (merge != nullptr ? 3 : 2) ||
      values.dim(depth_axis == 0 ? -1 : 0) != wanted[1 - depth_axis]) {
    return std::nullopt;
  }
  if (matrix.dim(1 - depth_axis) != wanted[1 - depth_axis]) return std::nullopt;
  std::vector<Expr> operands;
  for (const Expr& arg : dequantize->args) {
    operands.push_back(folded(arg, rewriter));
    if (!operands.back()) return std::nullopt;
  }
  return encode_integers(operands, depth_axis, wanted[depth_axis].value());
}

std::optional<NarrowWeights> find_weights(const Expr& matrix, int depth_axis, const Rewriter& rewriter) {
  if (matrix.is_constant()) return is_16_bit_float(matrix.dtype()) ? encode_floats(matrix, depth_axis) : std::nullopt;
  if (const Binding* transpose = rewriter.producer_if(matrix, "transpose"))
    return find_weights(transpose->args[0], static_cast<int>(transpose->attrs.as<TransposeAttrs>().perm[depth_axis]),
                        rewriter);
  // With float16 scales the product is cast to float16 and back, which only loses accuracy.
  const Binding* cast = rewriter.producer_if(matrix, "cast");
  if (cast != nullptr && (matrix.dtype() == DType::kF32 || is_16_bit_float(matrix.dtype()))) {
    const DType source = cast->args[0].dtype();
    const bool widens = is_16_bit_float(source) && matrix.dtype() == DType::kF32;
    if (widens) return find_weights(cast->args[0], depth_axis, rewriter);
    return source == DType::kF32 ? find_integers(cast->args[0], depth_axis, rewriter) : std::nullopt;
  }
  return find_integers(matrix, depth_axis, rewriter);
}

class Narrower {
 public:
  std::optional<std::vector<Expr>> operator()(const Binding& call, Rewriter& rewriter) {
    if (call.is("matmul") && call.result().dtype() == DType::kF32) {
      const auto& weights = weights_of(call.args[1], 0, rewriter);
      if (weights) return std::vector{op::narrow_matmul(rewriter, call.args[0], *weights)};
    }
    if (call.is("gather") && call.attrs.as<AxisAttrs>().axis == 0 && !call.args[0].is_constant()) {
      const auto& weights = weights_of(call.args[0], 1, rewriter);
      if (weights)
        return std::vector{
            op::cast(rewriter, op::narrow_gather(rewriter, call.args[1], *weights), call.result().dtype())};
    }
    return std::nullopt;
  }

 private:
  const std::optional<NarrowWeights>& weights_of(const Expr& matrix, int depth_axis, const Rewriter& rewriter) {
    const auto [entry, is_new] = found_[depth_axis].try_emplace(matrix);
    if (is_new && is_large_matrix(matrix)) entry->second = find_weights(matrix, depth_axis, rewriter);
    return entry->second;
  }

  std::unordered_map<Expr, std::optional<NarrowWeights>> found_[2];
};

}  // namespace

Function find_narrow_weights(const Function& function, const Target& target) {
  return reads_narrow_weights(target) ? rewrite(function, Narrower()) : function;
}

}  // namespace kiln
