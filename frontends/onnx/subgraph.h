#pragma once
// What the converters of If, Loop and Scan share.

#include "frontends/onnx/graph/importer.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {

/// A condition or a count, with rank 0. `role` names it in an error.
inline Expr single_element(Builder& b, const Expr& tensor, DType dtype, std::string_view role) {
  if (!tensor || tensor.dtype() != dtype) throw error("{} must be a tensor of type {}", role, dtype);
  const Dim count = volume(tensor.shape());
  b.require(equal(count, 1), fmt::format("{} must have one element, and has {{}}", role), {count},
            "reduce it to one value first");
  return op::reshape(b, tensor, {});
}

/// Stands for `outer` inside a closure that a converter puts around a subgraph. It has the names that the subgraph
/// reads.
inline Scope scope_inside(Closure& closure, const Scope& outer, const Plan& subgraph) {
  Scope inner{closure.builder(), outer.frame};
  for (const FreeName& free : subgraph.free_names) {
    const auto found = outer.values.find(free.name);
    if (found != outer.values.end()) inner.values.emplace(free.name, closure.capture(found->second));
  }
  return inner;
}

}  // namespace kiln::onnx_frontend
