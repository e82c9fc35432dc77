// Shortens the float arithmetic between a kernel's integers and its 8-bit result:
//
//   quantize(relu(sum * m + b), s, 0)      =>  quantize(sum * (m / s) + b / s, 1, 0)
//   dequantize(quantize(x, 1, z), s, z)    =>  round(clamp(x, lowest - z, highest - z)) * s
//
// The first leaves one multiply-add before the rounding. As in every integer runtime, it may send a value that lies
// within a float's rounding error of halfway to the other neighbour. The second keeps a value in floats where it is
// quantized only to be read again, so it is for the inside of a kernel, and this pass runs after fusion.
#include "ir/rewrite.h"
#include "passes/integer/grid.h"
#include "passes/passes.h"

namespace kiln {
namespace {

Expr number(double value) { return Expr::scalar(DType::kF32, value); }

/// Multiplies values by a positive factor, in the constants that make them where it can.
class Scaler {
 public:
  Scaler(Rewriter& rewriter, double factor) : rewriter_(rewriter), factor_(factor) {}

  /// `x` scaled, without any relu, min or max that clamps no more than `grid` does, as relu before uint8 with zero 0.
  Expr onto(const Grid& grid, const Expr& x) {
    const Binding* call = rewriter_.producer(x);
    const std::optional<float> bound = call != nullptr ? bound_of(*call) : std::nullopt;
    if (!bound) return scaled(x);
    const double steps = *bound * factor_;
    const bool is_redundant = call->is("min") ? steps > grid.highest() - 0.5 : steps < grid.lowest() + 0.5;
    const Expr inner = onto(grid, call->args[0]);
    return is_redundant ? inner : rewriter_.call(call->is("min") ? "min" : "max", {inner, number(steps)});
  }

 private:
  static std::optional<float> bound_of(const Binding& call) {
    if (call.is("relu")) return 0;
    return call.is("min") || call.is("max") ? single_float(call.args[1]) : std::nullopt;
  }

  /// Whether `x` can be scaled with no more arithmetic than it takes now.
  [[nodiscard]] bool scales_for_free(const Expr& x) const {
    if (x.is_constant()) return true;
    const Binding* call = rewriter_.producer(x);
    if (call == nullptr || rewriter_.uses(x) > 1) return false;
    if (call->is("dequantize")) return call->args[1].is_constant();
    if (call->is("mul")) return scales_for_free(call->args[0]) || scales_for_free(call->args[1]);
    return (call->is("add") || call->is("sub")) && scales_for_free(call->args[0]) && scales_for_free(call->args[1]);
  }

  Expr scaled(const Expr& x) {
    if (factor_ == 1) return x;
    if (!scales_for_free(x)) return rewriter_.call("mul", {x, number(factor_)});
    if (x.is_constant()) {
      std::vector<float> values;
      for (const float value : x.elements<float>()) values.push_back(static_cast<float>(value * factor_));
      return Expr::constant(DType::kF32, to_ints(x.shape()), values);
    }
    Binding call = *rewriter_.producer(x);
    const bool is_product = call.is("mul") || call.is("dequantize");
    const bool takes_second = !is_product || scales_for_free(call.args[1]);
    if (!is_product || !takes_second) call.args[0] = scaled(call.args[0]);
    if (takes_second) call.args[1] = scaled(call.args[1]);
    Expr result = Expr::variable(x.type());
    call.results = {result};
    rewriter_.append(std::move(call));
    return result;
  }

  Rewriter& rewriter_;
  double factor_;
};

std::optional<std::vector<Expr>> shorten(const Binding& call, Rewriter& rewriter) {
  const std::optional<Grid> grid = call.is("quantize") || call.is("dequantize") ? Grid::of(&call) : std::nullopt;
  if (!grid) return std::nullopt;
  if (call.is("quantize")) {
    const Expr steps = Scaler(rewriter, 1.0 / grid->scale).onto(*grid, call.args[0]);
    return std::vector{rewriter.call("quantize", {steps, number(1), call.args[2]})};
  }
  const Binding* inner = rewriter.producer_if(call.args[0], "quantize");
  if (Grid::of(inner) != Grid{grid->dtype, 1, grid->zero}) return std::nullopt;
  const Expr raised = rewriter.call("max", {inner->args[0], number(grid->lowest())});
  const Expr steps = rewriter.call("round", {rewriter.call("min", {raised, number(grid->highest())})});
  return std::vector{rewriter.call("mul", {steps, call.args[1]})};
}

/// A kernel that only quantizes floats divides exactly as ONNX says.
bool starts_from_integers(const Function& body) {
  return std::ranges::any_of(body.params, [](const Expr& param) { return is_byte(param.dtype()); });
}

std::optional<std::vector<Expr>> fold_in_kernel(Binding call, Rewriter& rewriter) {
  if (!call.is("kernel") || !starts_from_integers(*call.bodies[0]) || !mentions(*call.bodies[0], "quantize")) {
    return std::nullopt;
  }
  call.bodies[0] = std::make_shared<const Function>(rewrite(*call.bodies[0], shorten));
  std::vector<Expr> results = call.results;
  rewriter.append(std::move(call));
  return results;
}

}  // namespace

Function fold_requantization(const Function& function, const Target& /*target*/) {
  return mentions(function, "quantize") ? rewrite(function, fold_in_kernel) : function;
}

}  // namespace kiln
