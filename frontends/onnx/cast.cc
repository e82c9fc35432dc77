// Changes of element type, with or without a scale.
#include "frontends/onnx/axes.h"
#include "frontends/onnx/blocks.h"
#include "frontends/onnx/graph/importer.h"
#include "ir/ops/movement.h"
#include "ir/ops/quantized.h"

namespace kiln::onnx_frontend {
namespace {

/// A cast that follows the node's `saturate` and `round_mode`.
Expr cast_as_asked(Node& node, const Expr& x, DType to) {
  CastAttrs attrs;
  attrs.to = to;
  attrs.saturate = node.flag("saturate", true);
  attrs.rounding = node.choice<ExponentRounding>(
      "round_mode",
      {{"up", ExponentRounding::kUp}, {"down", ExponentRounding::kDown}, {"nearest", ExponentRounding::kNearest}},
      ExponentRounding::kUp);
  return x.dtype() == to ? x : node.builder().call("cast", {x}, attrs);
}

/// Before opset 6 the type is given by name.
DType target_type(Node& node) {
  if (node.opset() >= 6 || !node.has("to")) return node.dtype("to");
  return node.choice<DType>("to",
                            {{"FLOAT", DType::kF32},
                             {"DOUBLE", DType::kF64},
                             {"FLOAT16", DType::kF16},
                             {"BOOL", DType::kBool},
                             {"INT8", DType::kI8},
                             {"INT16", DType::kI16},
                             {"INT32", DType::kI32},
                             {"INT64", DType::kI64},
                             {"UINT8", DType::kU8},
                             {"UINT16", DType::kU16},
                             {"UINT32", DType::kU32},
                             {"UINT64", DType::kU64}},
                            DType::kF32);
}

Expr cast_input(Node& node, DType to) {
  const Expr x = node.input(0);
  // ONNX's definitions cast values to the type that they have, without meaning to round them.
  if (x.dtype() == to && node.state().scope.frame.is_definition()) return x;
  return cast_as_asked(node, node.state().importer.unrounded(x), to);
}

Expr convert_cast(Node& node) { return cast_input(node, target_type(node)); }
KILN_ONNX_CONVERTER("Cast", convert_cast).keeps_narrow_floats().limits("No strings.");

Expr convert_cast_like(Node& node) { return cast_input(node, node.input(1).dtype()); }
KILN_ONNX_CONVERTER("CastLike", convert_cast_like).since(15).keeps_narrow_floats().limits("No strings.");

Expr convert_bit_cast(Node& node) {
  CastAttrs attrs;
  attrs.to = node.dtype("to");
  return node.builder().call("bitcast", {node.input(0)}, attrs);
}
KILN_ONNX_CONVERTER("BitCast", convert_bit_cast).since(26).keeps_narrow_floats().limits("No complex numbers.");

/// The scale or the zero point, shaped to broadcast over the first input.
Elementwise quantization_parameter(Node& node, int input, std::string_view name) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const Expr entries = node.input(input);
  const int64_t block_size = node.integer("block_size", 0);
  if (block_size < 0) throw error("block_size is {}", block_size).help("give a positive size, or 0 for no blocks");
  if (volume(entries.shape()).is(1)) return {b, op::reshape(b, entries, {})};
  const int axis = node.axis(node.integer("axis", 1), x.rank());
  if (block_size > 0) return {b, repeat_blocks(b, entries, x, {axis, block_size}, name)};
  if (entries.rank() != 1)
    throw error("the {} is {}", name, entries.type()).help("give a scalar or a vector, or set block_size");
  b.require(either(equal(entries.dim(0), x.dim(axis)), equal(entries.dim(0), 1)),
            fmt::format("the {} has {{}} entries, but axis {{}} of the input has size {{}}", name),
            {entries.dim(0), axis, x.dim(axis)}, "give one for each index of that axis, or set the attribute axis");
  return {b, along_axis(b, entries, axis, x.rank())};
}

/// An attribute that holds a type, with 0 for none.
DType optional_type(Node& node, std::string_view attribute, DType fallback) {
  return node.integer(attribute, 0) == 0 ? fallback : node.dtype(attribute);
}

/// The third input, or 0.
Expr zero_point(Node& node, DType dtype) {
  return node.has_input(2) ? Expr(quantization_parameter(node, 2, "zero point")) : Expr::scalar(dtype, 0);
}

Elementwise divide_by_scale(Node& node) {
  const Elementwise x(node.builder(), node.input(0));
  const Elementwise scale = quantization_parameter(node, 1, "scale");
  const bool share_a_float = x->dtype() == scale->dtype() && is_float(x->dtype());
  const DType precision = optional_type(node, "precision", share_a_float ? x->dtype() : DType::kF32);
  if (!is_float(precision)) throw error("precision is {}", precision).help("name a float type");
  const DType working = precision == DType::kF64 ? precision : DType::kF32;
  const auto rounded = [&](const Elementwise& term) { return term.cast(precision).cast(working); };
  const Elementwise dividend = rounded(x);
  return rounded(dividend / rounded(scale));
}

Expr convert_quantize_linear(Node& node) {
  const DType to = optional_type(node, "output_dtype", node.has_input(2) ? node.input(2).dtype() : DType::kU8);
  if (node.has_input(2) && node.input(2).dtype() != to)
    throw error("output_dtype is {}, but the zero point is {}", to, node.input(2).type()).help("make them agree");
  if (to == DType::kBool || bit_width(to) > 16)
    throw error("cannot quantize to {}", to).help("choose an integer or float type of at most 16 bits");
  const bool is_single = node.input(0).dtype() == DType::kF32 && node.input(1).dtype() == DType::kF32 &&
                         optional_type(node, "precision", DType::kF32) == DType::kF32;
  if (is_single && is_byte(to)) {
    const Expr scale = quantization_parameter(node, 1, "scale");
    return op::quantize(node.builder(), node.input(0), scale, zero_point(node, to));
  }
  Elementwise y = divide_by_scale(node);
  if (is_integer(to)) y = y.apply("round");
  if (node.has_input(2)) y = y + quantization_parameter(node, 2, "zero point").cast(y->dtype());
  if (is_integer(to)) {
    const int count = 1 << bit_width(to);
    const int lowest = is_signed_integer(to) ? -count / 2 : 0;
    y = y.clamp(lowest, lowest + count - 1);
  }
  return cast_as_asked(node, y, to);
}
KILN_ONNX_CONVERTER("QuantizeLinear", convert_quantize_linear).since(10).keeps_narrow_floats();

/// For integers of up to 8 bits.
Expr dequantize_integers(Node& node) {
  Builder& b = node.builder();
  const Expr q = node.input(0);
  const DType bytes = is_signed_integer(q.dtype()) ? DType::kI8 : DType::kU8;
  const int64_t block_size = node.integer("block_size", 0);
  if (block_size <= 0 || !q.is_constant() || volume(node.input(1).shape()).is(1)) {
    const Expr scale = quantization_parameter(node, 1, "scale").cast(DType::kF32);
    return op::dequantize(b, as_bytes(b, q), scale, as_bytes(b, zero_point(node, bytes)));
  }
  const Expr zero = node.has_input(2) && !volume(node.input(2).shape()).is(1) ? node.input(2) : zero_point(node, bytes);
  return dequantize_blocks(b, q, op::cast(b, node.input(1), DType::kF32), zero,
                           {node.axis(node.integer("axis", 1), q.rank()), block_size});
}

Expr convert_dequantize_linear(Node& node) {
  const DType scale_type = node.input(1).dtype();
  const DType to = optional_type(node, "output_dtype", scale_type == DType::kF8E8M0 ? DType::kF32 : scale_type);
  const Expr q = node.input(0);
  const bool are_narrow_weights = q.is_constant() && is_integer(q.dtype()) && bit_width(q.dtype()) <= 8;
  if ((is_byte(q.dtype()) || are_narrow_weights) && (!node.has_input(2) || node.input(2).dtype() == q.dtype()))
    return op::cast(node.builder(), dequantize_integers(node), to);
  Elementwise y = Elementwise(node.builder(), q).cast(DType::kF32);
  if (node.has_input(2)) y = y - quantization_parameter(node, 2, "zero point").cast(DType::kF32);
  return (y * quantization_parameter(node, 1, "scale").cast(DType::kF32)).cast(to);
}
KILN_ONNX_CONVERTER("DequantizeLinear", convert_dequantize_linear).since(10).keeps_narrow_floats();

// ONNX Runtime's quantizer writes these for 4-bit and 16-bit types in opsets that lack them.
KILN_ONNX_CONVERTER("com.microsoft::QuantizeLinear", convert_quantize_linear).keeps_narrow_floats();
KILN_ONNX_CONVERTER("com.microsoft::DequantizeLinear", convert_dequantize_linear).keeps_narrow_floats();

}  // namespace
}  // namespace kiln::onnx_frontend
