#include "topi/accel/accept.h"

#include <algorithm>
#include <cmath>

#include "ir/op.h"
#include "ir/ops/linear.h"
#include "ir/ops/resize.h"

namespace kiln::topi {
namespace {

/// Why a layer misses a constraint, as in "groups = 1, but groups = 32". Empty if it meets them all.
using Miss = std::optional<std::string>;
using Quantities = std::vector<std::pair<std::string_view, Dim>>;

/// The copies of one tile of the input must fit a task's scratch memory.
constexpr float kLargestScale = 16;

Quantities quantities(const Binding& call) {
  const Expr &x = call.args[0], &result = call.result();
  if (call.is("upsampling")) {
    return {{"channels", x.dim(-1)},
            {"scale", static_cast<int64_t>(std::ceil(call.attrs.as<UpsamplingAttrs>().scale))}};
  }
  const Expr& w = call.args[1];
  if (described_name(call) == "matmul") {
    const auto first_row_axis = w.rank() == 2 ? result.shape().begin() : result.shape().end() - 2;
    return {{"batch", volume({result.shape().begin(), first_row_axis})},
            {"rows", volume({first_row_axis, result.shape().end() - 1})},
            {"columns", result.dim(-1)},
            {"depth", x.dim(-1)}};
  }
  const auto& attrs = call.attrs.as<ConvAttrs>();
  Quantities all{{"groups", attrs.groups}, {"channels", x.dim(-1)}, {"filters", w.dim(0)}, {"axes", x.rank() - 2}};
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    all.insert(all.end(),
               {{"window", w.dim(axis + 2)}, {"stride", attrs.strides[axis]}, {"dilation", attrs.dilations[axis]}});
  }
  return all;
}

Miss missed_bound(const Accelerator::Constraint& bound, const Dim& value) {
  std::string need;
  if (value.lower_bound() < bound.least || value.upper_bound() > bound.most) {
    need = bound.least == bound.most           ? fmt::format("= {}", bound.least)
           : value.lower_bound() < bound.least ? fmt::format(">= {}", bound.least)
                                               : fmt::format("<= {}", bound.most);
  } else if (!floor_mod(value, bound.multiple_of).is(0)) {
    need = fmt::format("to be a multiple of {}", bound.multiple_of);
  } else {
    return std::nullopt;
  }
  return fmt::format("{0} {1}, but {0} = {2}{3}", bound.quantity, need, value,
                     value.is_static() ? "" : ", which is known only at run time");
}

Miss missed_constraint(const Binding& call, const accel::Recipe& recipe) {
  for (const Accelerator::Constraint& bound : recipe.accepts.constraints) {
    for (const auto& [name, value] : quantities(call)) {
      if (name != bound.quantity) continue;
      if (Miss miss = missed_bound(bound, value)) return miss;
    }
  }
  return std::nullopt;
}

Miss missed_upsampling_limit(const Binding& call) {
  const auto& attrs = call.attrs.as<UpsamplingAttrs>();
  if (attrs.method != Interpolation::kNearest) return "the mode nearest, but the mode is " + to_string(attrs.method);
  if (attrs.scale != std::floor(attrs.scale) || attrs.scale < 1 || attrs.scale > kLargestScale) {
    return fmt::format("a whole scale from 1 to {}, but the scale is {}", kLargestScale, attrs.scale);
  }
  const auto scale = static_cast<int64_t>(attrs.scale);
  if (attrs.coordinates != Coordinates::kAsymmetric || attrs.nearest != NearestRule::kFloor ||
      attrs.height != call.args[0].dim(1) * scale || attrs.width != call.args[0].dim(2) * scale) {
    return fmt::format("each pixel repeated {} times, but the modes are {} and {}, and the result is {} by {}", scale,
                       to_string(attrs.coordinates), to_string(attrs.nearest), attrs.height, attrs.width);
  }
  return std::nullopt;
}

/// What the schedules in this folder need, whatever the description allows.
Miss missed_limit(const Binding& call) {
  for (const Expr& value : {call.args[0], call.result()}) {
    if (volume(value.shape()).is(0)) return fmt::format("tensors with elements, but one is {}", value.type());
  }
  if (call.is("upsampling")) return missed_upsampling_limit(call);
  const Expr& w = call.args[1];
  const bool is_conv = described_name(call) == "conv";
  if (is_conv && call.attrs.as<ConvAttrs>().groups != 1) {
    return fmt::format("groups = 1, but groups = {}", call.attrs.as<ConvAttrs>().groups);
  }
  if (is_conv && !is_static(w.shape())) return fmt::format("weights of a static shape, but they are {}", w.type());
  if (call.args.size() > 2 && (!w.is_constant() || (!is_conv && w.rank() != 2))) {
    return fmt::format("one constant matrix of integer weights, but they are {}{}", w.type(),
                       w.is_constant() ? "" : " and computed");
  }
  return std::nullopt;
}

/// The type of the IR's tensors that such a tile accepts. A bfloat16 tile takes float32, and rounds it.
DType stands_for(const accel::Tile& tile) { return tile.dtype == DType::kBF16 ? DType::kF32 : tile.dtype; }

std::string signature(const Binding& call) {
  if (call.is("upsampling")) return to_string(call.args[0].dtype());
  return fmt::format("{} x {} -> {}", call.args[0].dtype(), call.args[1].dtype(), call.result().dtype());
}

std::string signature(const accel::Recipe& recipe) {
  if (recipe.multiply == nullptr) return to_string(recipe.left.dtype);
  return fmt::format("{} x {} -> {}", stands_for(recipe.left), stands_for(recipe.right), recipe.result.dtype);
}

/// The accelerator's operator that is nearest to the call, as "upsampling" is to a general resize.
std::string_view family_of(const Binding& call) {
  if (call.is("conv_transpose")) return "conv";
  return call.is("resize") ? "upsampling" : described_name(call);
}

}  // namespace

std::string_view described_name(const Binding& call) {
  if (call.is("integer_conv")) return "conv";
  return call.is("integer_matmul") ? "matmul" : std::string_view(call.op->name);
}

Acceptance accept(const Binding& call, const accel::Device& device) {
  const std::string& name = device.description.name;
  const std::string_view op = described_name(call);
  Acceptance result{.is_eligible =
                        family_of(call) == "matmul" || family_of(call) == "conv" || call.is("narrow_matmul")};
  std::vector<std::string> operators, signatures;
  for (const accel::Recipe& recipe : device.recipes) {
    if (std::ranges::count(operators, recipe.accepts.name) == 0) operators.push_back(recipe.accepts.name);
    result.is_eligible |= recipe.accepts.name == family_of(call);
    if (recipe.accepts.name != op) continue;
    signatures.push_back(signature(recipe));
    if (signatures.back() != signature(call)) continue;
    Miss miss = missed_constraint(call, recipe);
    if (!miss) miss = missed_limit(call);
    if (!miss) return {.recipe = &recipe, .is_eligible = true};
    if (result.reason.empty()) result.reason = fmt::format("{} on {} needs {}", op, name, *miss);
  }
  if (call.is("copy")) {
    result.reason = "a copy or a change of layout, which the CPU does";
  } else if (signatures.empty()) {
    result.reason = fmt::format("{} takes {}, but not {}", name,
                                operators.empty() ? "nothing" : fmt::format("{}", fmt::join(operators, ", ")), op);
  } else if (result.reason.empty()) {
    result.reason = fmt::format("{} on {} needs the types {}, but they are {}", op, name, fmt::join(signatures, " or "),
                                signature(call));
    if (call.args.size() > 2 && call.args[1].dtype() == DType::kI16) {
      result.reason += ", since the weights less their zero point do not fit 8 bits; quantize them symmetrically";
    }
  }
  return result;
}

}  // namespace kiln::topi
