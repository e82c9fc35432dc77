#include "frontends/onnx/graph/importer.h"

namespace kiln::onnx_frontend {
namespace {

template <typename T>
Expr vector_constant(DType dtype, const std::vector<T>& values) {
  return Expr::constant(dtype, {std::ssize(values)}, values);
}

Expr convert_constant(Node& node) {
  const auto is_value = [](const auto& entry) { return !entry.first.starts_with('_'); };
  if (const auto count = std::ranges::count_if(node.state().attributes, is_value); count != 1) {
    throw error("Constant needs exactly one value attribute, and has {}", count);
  }
  if (node.has("value")) return node.tensor("value");
  if (node.has("sparse_value")) return node.tensor("sparse_value");
  if (node.has("value_int")) return Expr::constant<int64_t>(DType::kI64, {}, {node.integer("value_int")});
  if (node.has("value_float")) return Expr::constant<float>(DType::kF32, {}, {node.real("value_float")});
  if (node.has("value_ints")) return vector_constant(DType::kI64, node.integers("value_ints"));
  if (node.has("value_floats")) return vector_constant(DType::kF32, node.reals("value_floats"));
  throw error("string tensors are not supported");
}
KILN_ONNX_CONVERTER("Constant", convert_constant).keeps_narrow_floats().limits("No strings.");

std::vector<Value> convert_identity(Node& node) { return {node.state().value(0)}; }
KILN_ONNX_STRUCTURED_CONVERTER("Identity", convert_identity);
// ONNX Runtime leaves these in a model that it optimised for a GPU.
KILN_ONNX_STRUCTURED_CONVERTER("MemcpyFromHost", convert_identity);
KILN_ONNX_STRUCTURED_CONVERTER("MemcpyToHost", convert_identity);

}  // namespace
}  // namespace kiln::onnx_frontend
