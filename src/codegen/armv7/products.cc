#include "codegen/armv7/products.h"

#include <algorithm>

#include "ir/op.h"
#include "ir/ops/custom.h"
#include "topi/denormals.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;

bool adds_up_products(const StageDefinition& stage) {
  const hi::Add* sum = stage.update ? stage.update->value.as<hi::Add>() : nullptr;
  const hi::Mul* product = sum != nullptr ? sum->b.as<hi::Mul>() : nullptr;
  return product != nullptr && !hi::equal(product->a, product->b);
}

}  // namespace

bool sums_products(const Function& body, const Pipeline& pipeline) {
  return std::ranges::any_of(body.bindings, [&](const Binding& call) {
    if (is_custom(call)) return std::ranges::any_of(pipeline.stages(), adds_up_products);
    if (call.is("conv") || call.is("conv_transpose") || call.is("matmul")) {
      return std::ranges::none_of(std::span(call.args).first(2), [](const Expr& factor) {
        return factor.is_constant() && factor.dtype() == DType::kF32 && topi::are_all_tiny(factor.elements<float>());
      });
    }
    return call.is("attention") || call.is("narrow_matmul") || call.op->name.starts_with("integer_");
  });
}

}  // namespace kiln
