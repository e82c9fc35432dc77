#include "topi/variant.h"

#include <algorithm>

namespace dmlc {
DMLC_REGISTRY_ENABLE(kiln::topi::Variant);
}  // namespace dmlc

namespace kiln::topi {

Indices merged_position(Pipeline& pipeline, const Shape& shape, const Value& flat, bool axes_merge) {
  Indices at(shape.size(), 0);
  const auto outermost = std::ranges::find_if(shape, [](const Dim& size) { return !size.is(1); }) - shape.begin();
  Value rest = flat;
  for (auto axis = std::ssize(shape) - 1; axis >= outermost; --axis) {
    if (shape[axis].is(1)) continue;
    if (axes_merge || axis == outermost) {
      at[axis] = rest;
      break;
    }
    at[axis] = rest % pipeline.index(shape[axis]);
    rest = rest / pipeline.index(shape[axis]);
  }
  return at;
}

bool evenly_spaced(const Shape& shape, const Shape& strides, int first, int last) {
  std::optional<Dim> expected;
  for (int axis = last; axis >= first; --axis) {
    if (shape[axis].is(1)) continue;
    if (expected && *expected != strides[axis]) return false;
    expected = strides[axis] * shape[axis];
  }
  return true;
}

Variant& Variant::declare(const std::string& op, const std::string& name, int position,
                          std::function<bool(FusedCall&)> build) {
  Variant& variant = dmlc::Registry<Variant>::Get()->__REGISTER__(name).set_body(std::move(build));
  variant.op = op;
  variant.position = position;
  return variant;
}

std::vector<const Variant*> Variant::candidates(const Binding& call, bool is_on_gpu) {
  const auto is_empty = [](const Expr& value) { return volume(value.shape()).is(0); };
  // Empty tensors take the reference compute, since a variant's tiles assume at least one element.
  if (call.results.size() != 1 || is_empty(call.result()) || std::ranges::any_of(call.args, is_empty)) return {};
  std::vector<const Variant*> variants = dmlc::Registry<Variant>::List();
  std::erase_if(variants, [&](const Variant* variant) {
    return !call.is(variant->op) || variant->is_for_gpu != is_on_gpu ||
           (variant->is_for_float32_alone && call.result().dtype() != DType::kF32);
  });
  std::ranges::sort(variants, {}, &Variant::position);
  return variants;
}

const Variant* Variant::apply(FusedCall& call) {
  for (const Variant* variant : candidates(call.head(), call.is_on_gpu())) {
    if (call.is_named_by_trace() && variant->name != call.schedule().wanted().algorithm) continue;
    if (variant->body(call)) return variant;
  }
  return nullptr;
}

}  // namespace kiln::topi
