// Local rewrites that remove work and give exactly the same numbers:
//
//   reshape(reshape(x))            =>  reshape(x)
//   a call that changes nothing    =>  its operand
//   cast(cast(x)), if lossless     =>  x
//   x * 1, x / 1, x - 0, pow(x, 1) =>  x
//   pow(x, 2)                      =>  x * x
//   x / 2^k                        =>  x * 2^-k     (any other reciprocal would round)
//   conv(pad(x, 0), w)             =>  conv(x, w) with more padding

#include <algorithm>
#include <cmath>

#include "ir/elements.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace kiln {
namespace {

using Simpler = std::optional<Expr>;

bool keeps_type(const Binding& call, int operand) { return call.args[operand].type() == call.result().type(); }

bool has_only_zero_bits(const Expr& value) {
  return value.is_constant() && std::ranges::all_of(value.bytes().view, [](std::byte b) { return b == std::byte{0}; });
}

Simpler drop_identity(const Binding& call, Rewriter& /*rewriter*/) {
  if (call.args.empty() || !keeps_type(call, 0)) return std::nullopt;
  const Expr& x = call.args[0];
  if (call.is("copy") || call.is("cast") || (call.is("concat") && call.args.size() == 1)) return x;
  if (call.is("reshape") || call.is("expand")) return x;
  const View dense{0, dense_strides(x.shape())};
  return call.op->view_rule && call.op->view_rule(call, dense) == dense ? Simpler(x) : std::nullopt;
}

Simpler merge_reshapes(const Binding& call, Rewriter& rewriter) {
  const Binding* inner = call.is("reshape") ? rewriter.producer_if(call.args[0], "reshape") : nullptr;
  if (inner == nullptr) return std::nullopt;
  const Expr& x = inner->args[0];
  if (x.type() == call.result().type()) return x;
  // Appended as it is, because the guards of the two already imply its own.
  rewriter.append({call.op, {x}, call.attrs, call.results, {}, merge(inner->span, call.span)});
  return call.result();
}

/// Whether every value of `narrow` comes back from `wide` unchanged.
bool holds_all_of(DType wide, DType narrow) {
  if (narrow == DType::kBool) return wide == DType::kBool || !is_storage_only(wide);
  if (is_integer(narrow)) return is_integer(wide) && bit_width(wide) >= bit_width(narrow);
  // A float8 is left out because a saturating cast changes its infinities.
  return is_float(wide) && bit_width(narrow) >= 16 && bit_width(wide) > bit_width(narrow);
}

Simpler cancel_casts(const Binding& call, Rewriter& rewriter) {
  const Binding* inner = call.is("cast") ? rewriter.producer_if(call.args[0], "cast") : nullptr;
  if (inner == nullptr || inner->args[0].dtype() != call.result().dtype()) return std::nullopt;
  return holds_all_of(call.args[0].dtype(), call.result().dtype()) ? Simpler(inner->args[0]) : std::nullopt;
}

Simpler drop_neutral_operand(const Binding& call, Rewriter& /*rewriter*/) {
  if (call.args.size() != 2) return std::nullopt;
  for (const int kept : {0, 1}) {
    if (!keeps_type(call, kept)) continue;
    const Expr& other = call.args[1 - kept];
    const bool one_is_neutral = call.is("mul") || (kept == 0 && (call.is("div") || call.is("pow")));
    // For floats, -0 + 0 is +0.
    const bool zero_is_neutral = (call.is("add") && !is_float(other.dtype())) || (kept == 0 && call.is("sub"));
    if ((one_is_neutral && is_filled_with(other, 1)) || (zero_is_neutral && has_only_zero_bits(other))) {
      return call.args[kept];
    }
  }
  return std::nullopt;
}

Simpler square_by_multiplying(const Binding& call, Rewriter& rewriter) {
  if (!call.is("pow") || !keeps_type(call, 0) || !is_filled_with(call.args[1], 2)) return std::nullopt;
  return rewriter.call("mul", {call.args[0], call.args[0]});
}

Simpler multiply_by_exact_reciprocal(const Binding& call, Rewriter& rewriter) {
  if (!call.is("div") || call.result().dtype() != DType::kF32) return std::nullopt;
  const Expr& divisor = call.args[1];
  if (!divisor.is_constant() || element_count(divisor) != 1) return std::nullopt;
  const float value = divisor.elements<float>()[0];
  int exponent = 0;
  if (std::abs(std::frexp(value, &exponent)) != 0.5F || !std::isnormal(value) || !std::isnormal(1 / value)) {
    return std::nullopt;
  }
  return rewriter.call("mul",
                       {call.args[0], Expr::constant(DType::kF32, to_ints(divisor.shape()), std::vector{1 / value})});
}

/// Looks through the transpose that makes the padded image channels-last.
Simpler pad_inside_conv(const Binding& call, Rewriter& rewriter) {
  if (!call.is("conv") && !call.is("integer_conv")) return std::nullopt;
  const int rank = call.args[0].rank();
  const Binding* transpose = rewriter.producer_if(call.args[0], "transpose");
  const Binding* pad = rewriter.producer_if(transpose != nullptr ? transpose->args[0] : call.args[0], "pad");
  if (pad == nullptr || !(call.is("conv") ? has_only_zero_bits(pad->args[1]) : pad->args[1] == call.args[2])) {
    return std::nullopt;
  }
  const Ints perm =
      transpose != nullptr ? Ints(transpose->attrs.as<TransposeAttrs>().perm) : identity_permutation(rank);
  const auto& padding = pad->attrs.as<PadAttrs>();
  if (padding.mode != PadMode::kConstant) return std::nullopt;

  ConvAttrs attrs = call.attrs.as<ConvAttrs>();
  for (int axis = 0; axis < rank; ++axis) {
    const Dim& before = padding.before[perm[axis]];
    const Dim& after = padding.after[perm[axis]];
    if (before.is(0) && after.is(0)) continue;
    if (axis == 0 || axis == rank - 1) return std::nullopt;
    const auto crops = [](const Dim& amount) { return amount.lower_bound() < 0; };
    if (crops(before) || crops(after) || crops(attrs.before[axis - 1]) || crops(attrs.after[axis - 1])) {
      return std::nullopt;
    }
    attrs.before[axis - 1] = attrs.before[axis - 1] + before;
    attrs.after[axis - 1] = attrs.after[axis - 1] + after;
    // A convolution needs an image that is not empty, even where a window fits the padding alone.
    const Dim span = (call.args[1].dim(axis + 1) - 1) * attrs.dilations[axis - 1] + 1;
    const bool may_be_empty = pad->args[0].dim(static_cast<int>(perm[axis])).lower_bound() < 1;
    if (may_be_empty && less_equal(span, attrs.before[axis - 1] + attrs.after[axis - 1]).is(1)) return std::nullopt;
  }
  std::vector<Expr> args = call.args;
  args[0] = op::transpose(rewriter, pad->args[0], perm);
  rewriter.append({call.op, std::move(args), attrs, call.results, {}, merge(pad->span, call.span)});
  return call.result();
}

std::optional<std::vector<Expr>> apply_rules(const Binding& call, Rewriter& rewriter) {
  if (call.results.size() != 1) return std::nullopt;
  for (const auto rule : {merge_reshapes, drop_identity, cancel_casts, drop_neutral_operand, square_by_multiplying,
                          multiply_by_exact_reciprocal, pad_inside_conv}) {
    if (Simpler value = rule(call, rewriter)) return std::vector<Expr>{std::move(*value)};
  }
  return std::nullopt;
}

}  // namespace

Function simplify(const Function& function, const Target& /*target*/) { return rewrite(function, apply_rules); }

}  // namespace kiln
