#pragma once

#include "frontends/onnx/converter.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {

/// An input that holds one value, with rank 0. Exporters give such inputs rank 0 or rank 1.
inline Expr scalar_input(const Node& node, int index, std::string_view name) {
  const Expr value = node.input(index);
  const Dim count = volume(value.shape());
  node.builder().require(equal(count, 1), fmt::format("{} has {{}} values", name), {count}, "give exactly one");
  return op::reshape(node.builder(), value, {});
}

inline Dim integer_input(const Node& node, int index, std::string_view name) {
  return node.builder().to_dims(scalar_input(node, index, name)).at(0);
}

}  // namespace kiln::onnx_frontend
