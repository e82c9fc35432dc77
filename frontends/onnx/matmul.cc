#include <cmath>

#include "frontends/onnx/converter.h"
#include "ir/compose/einsum.h"
#include "ir/ops/checks.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

Expr convert_matmul(Node& node) { return op::matmul(node.builder(), node.input(0), node.input(1)); }

Expr gemm_factor(const Node& node, int index, std::string_view name, std::string_view transposed) {
  const Expr matrix = node.input(index);
  // From opset 29 on, A may be a vector or have leading axes.
  if (index == 1 || node.opset() < 29) expect_rank(matrix.type(), 2, name);
  if (!node.flag(transposed) || matrix.rank() < 2) return matrix;
  Ints perm = identity_permutation(matrix.rank());
  std::swap(perm[matrix.rank() - 2], perm.back());
  return op::transpose(node.builder(), matrix, std::move(perm));
}

Expr scaled(Builder& b, const Expr& x, float factor) {
  return factor == 1 ? x : op::mul(b, x, Expr::scalar(x.dtype(), factor));
}

Expr convert_gemm(Node& node) {
  Builder& b = node.builder();
  const float alpha = node.real("alpha", 1.0F);
  const float beta = node.real("beta", 1.0F);
  const Expr left = gemm_factor(node, 0, "A", "transA");
  const Expr product = op::matmul(b, left, gemm_factor(node, 1, "B", "transB"));
  const bool fractional = alpha != std::floor(alpha) || beta != std::floor(beta);
  const DType working = is_integer(product.dtype()) && fractional ? DType::kF64 : product.dtype();

  Expr y = scaled(b, op::cast(b, product, working), alpha);
  if (node.has_input(2) && beta != 0) {
    const Expr addend = node.input(2);
    expect_dtype(addend.type(), product.dtype(), "C");
    if (addend.rank() > y.rank()) {
      throw error("C is {}, but may have at most rank {}", addend.type(), y.rank()).help("reshape it");
    }
    for (int axis = -addend.rank(); axis < 0; ++axis) {
      b.require(either(equal(addend.dim(axis), 1), equal(addend.dim(axis), y.dim(axis))),
                "C has size {} where the product has {}", {addend.dim(axis), y.dim(axis)},
                "give C the product's size or 1 on each axis");
    }
    y = op::add(b, y, scaled(b, op::cast(b, addend, working), beta));
  }
  return op::cast(b, y, product.dtype());
}

Expr convert_einsum(Node& node) { return einsum(node.builder(), node.text("equation"), node.inputs()); }

Expr convert_det(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  return op::cast(b, b.call("determinant", {op::cast(b, x, DType::kF64)}), x.dtype());
}

KILN_ONNX_CONVERTER("MatMul", convert_matmul);
KILN_ONNX_CONVERTER("Gemm", convert_gemm);
KILN_ONNX_CONVERTER("Einsum", convert_einsum).since(12);
KILN_ONNX_CONVERTER("Det", convert_det).since(11);

}  // namespace
}  // namespace kiln::onnx_frontend
