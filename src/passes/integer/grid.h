#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "ir/elements.h"
#include "ir/ops/quantized.h"

namespace kiln {

/// The value of a float32 constant of one element.
inline std::optional<float> single_float(const Expr& value) {
  if (!value.is_constant() || value.dtype() != DType::kF32 || element_count(value) != 1) return std::nullopt;
  return value.elements<float>()[0];
}

/// The values that a `quantize` or `dequantize` with one constant, positive scale and one zero point can stand for.
struct Grid {
  DType dtype;
  float scale;
  int zero;

  bool operator==(const Grid&) const = default;
  /// The ends of the grid, in steps from zero.
  [[nodiscard]] int lowest() const { return lowest_byte(dtype) - zero; }
  [[nodiscard]] int highest() const { return lowest() + 255; }

  static std::optional<Grid> of(const Binding* call) {
    if (call == nullptr || call->args[1].rank() != 0 || call->args[2].rank() != 0) return std::nullopt;
    const std::optional<float> scale = single_float(call->args[1]);
    // Within these bounds no product or quotient of a few scales leaves the normal floats.
    if (!scale || !(*scale > 1e-12F && *scale < 1e12F) || !call->args[2].is_constant()) return std::nullopt;
    return Grid{call->args[2].dtype(), *scale, static_cast<int>(call->args[2].to_doubles()[0])};
  }
};

/// Whether the function or a body of its control flow calls `op`. It lets a float model skip a pass.
inline bool mentions(const Function& function, std::string_view op) {
  return std::ranges::any_of(function.bindings, [&](const Binding& call) {
    return call.is(op) ||
           std::ranges::any_of(call.bodies, [&](const FunctionPtr& body) { return mentions(*body, op); });
  });
}

}  // namespace kiln
