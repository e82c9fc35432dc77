#include <xxhash.h>

#include <unordered_map>

#include "codegen/kernel.h"
#include "codegen/twin_workload.h"
#include "ir/op.h"
#include "ir/ops/quantized.h"

namespace kiln {
namespace {

TensorType own_type(const Expr& value) { return value.type(); }

TensorType twin_type(const Expr& value) {
  const bool is_weights = value.is_constant() && value.rank() > 0;
  if (!is_byte(value.dtype()) || is_weights) return value.type();
  return {value.dtype() == DType::kU8 ? DType::kI8 : DType::kU8, value.shape()};
}

std::string hash_of(const Binding& call, const Placements& placements, const Target& target,
                    TensorType (*type_of)(const Expr&)) {
  const Function& body = *call.bodies.at(0);
  std::unordered_map<Expr, size_t> numbers;
  // The best schedule without templates would usually be a step back with them.
  std::string text = target.uses_templates ? "" : "no templates";
  const auto add_value = [&](const Expr& value) {
    text += fmt::format(" {}{}:{}", value.is_constant() ? "c" : "v",
                        numbers.try_emplace(value, numbers.size()).first->second, type_of(value));
  };
  const auto add_buffer = [&](const Expr& inner, const Expr& outer) {
    add_value(inner);
    const auto placed = placements.find(outer);
    const Shape strides = placed == placements.end() ? dense_strides(outer.shape()) : placed->second.view.strides;
    for (int axis = 0; axis < outer.rank(); ++axis)
      text += fmt::format("/{}", outer.dim(axis).is(1) ? 0 : strides[axis]);
  };
  for (const auto& [name, value] : call.attrs.fields()) text += fmt::format(" {}={}", name, value);  // If offloaded.
  for (size_t i = 0; i < body.params.size(); ++i) add_buffer(body.params[i], call.args.at(i));
  for (const Binding& inner : body.bindings) {
    text += "\n" + inner.op->name;
    for (const Expr& arg : inner.args) add_value(arg);
    for (const auto& [name, value] : inner.attrs.fields()) {
      // "flushes" only permits flushing denormals, and changes no stage. So one trace serves with it and without.
      if (name != "flushes") text += fmt::format(" {}={}", name, value);
    }
    for (const Expr& result : inner.results) add_value(result);
  }
  text += "\n";
  for (size_t i = 0; i < body.results.size(); ++i) add_buffer(body.results[i], call.results.at(i));
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

}  // namespace

std::string workload_of(const Binding& call, const Placements& placements, const Target& target) {
  return hash_of(call, placements, target, own_type);
}

std::string twin_workload_of(const Binding& call, const Placements& placements, const Target& target) {
  return hash_of(call, placements, target, twin_type);
}

}  // namespace kiln
