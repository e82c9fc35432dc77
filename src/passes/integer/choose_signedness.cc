// Stores activations in the bytes that the CPU's dot product takes: unsigned on x86, and signed on ARM.
//
//   dequantize(quantize(x, s, i8 z), s, i8 z)  =>  dequantize(quantize(x, s, u8 z + 128), s, u8 z + 128)
//
// Every float is exactly as before, and no product has to flip the top bits in a copy of its input.
#include <unordered_map>
#include <unordered_set>

#include "ir/rewrite.h"
#include "passes/integer/bytes.h"
#include "passes/integer/grid.h"

namespace kiln {
namespace {

bool has_one_zero_point(const Binding& call) { return call.args[2].is_constant() && call.args[2].rank() == 0; }

/// Results of `quantize` that are not of type `wanted`, and that nothing sees but `dequantize`.
std::unordered_set<Expr> private_bytes(const Function& function, DType wanted) {
  std::unordered_set<Expr> found;
  for (const Binding& call : function.bindings) {
    if (!call.is("dequantize") || !has_one_zero_point(call)) {
      for (const Expr& arg : call.args) found.erase(arg);
    }
    // Weights keep their type.
    if (call.is("quantize") && has_one_zero_point(call) && call.result().dtype() != wanted &&
        !call.args[0].is_constant()) {
      found.insert(call.result());
    }
  }
  for (const Expr& result : function.results) found.erase(result);
  return found;
}

}  // namespace

Function choose_signedness(const Function& function, const Target& target) {
  if (target.has_gpu() || !target.accelerator.empty() || !mentions(function, "quantize")) return function;
  const DType wanted = target.is_arm() ? DType::kI8 : DType::kU8;
  // A zero point that calls share stays shared, which is part of a kernel's workload.
  std::unordered_map<Expr, Expr> zeros;
  const auto moved = [&](const Expr& zero) {
    const double value = zero.to_doubles()[0] - lowest_byte(zero.dtype()) + lowest_byte(wanted);
    return zeros.try_emplace(zero, Expr::scalar(wanted, value)).first->second;
  };
  std::unordered_map<Expr, Expr> flipped;
  for (const Expr& bytes : private_bytes(function, wanted)) flipped[bytes] = Expr::variable({wanted, bytes.shape()});
  Function result = function;
  for (Binding& call : result.bindings) {
    if (!call.is("quantize") && !call.is("dequantize")) continue;
    Expr& bytes = call.is("quantize") ? call.results[0] : call.args[0];
    if (!flipped.contains(bytes)) continue;
    bytes = flipped.at(bytes);
    call.args[2] = moved(call.args[2]);
  }
  return result;
}

}  // namespace kiln
