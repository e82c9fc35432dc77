#include "frontends/tflite/importer.h"

#include <algorithm>

#include "frontends/tflite/converter.h"
#include "ir/known_elements.h"
#include "ir/ops/quantized.h"

namespace kiln::tflite_frontend {
namespace {

Error unsupported(const Graph& graph, const std::vector<const Operator*>& operators) {
  std::vector<std::string> names;
  for (const Operator* op : operators) {
    constexpr size_t kMostShown = 12;
    const std::string name = op->is_custom ? "the custom operator " + quote(op->type) : "the operator " + op->type;
    if (names.size() < kMostShown && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  const Operator& first = *operators.front();
  Error fault = error("there is no converter for {}", fmt::join(names, ", nor for "))
                    .at(describe({std::make_shared<const SourceNode>(graph.node(first))}));
  if (first.is_custom && first.type.starts_with("Flex"))
    fault = std::move(fault).help("that is one of TensorFlow's own; convert the model without SELECT_TF_OPS");
  std::vector<std::string> flags;
  for (const int64_t index : first.inputs) {
    if (index != kAbsent && !is_constant(graph.tensors[index])) flags.push_back(fmt::format("--outputs '#{}'", index));
  }
  if (flags.empty()) return std::move(fault).help("leave that part of the model out with --inputs or --outputs");
  return std::move(fault).help(fmt::format("stop before it with {}", fmt::join(flags, " ")));
}

}  // namespace

void check_operators(const Part& part) {
  std::vector<const Operator*> missing;
  for (const Operator* op : part.operators) {
    if (find_converter(*op) == nullptr) missing.push_back(op);
  }
  if (!missing.empty()) throw unsupported(part.graph, missing);
}

Expr Scope::stored(int64_t tensor) {
  if (const auto found = values_.find(tensor); found != values_.end()) return found->second;
  const Tensor& declared = graph.tensors[tensor];
  if (declared.stored->external_buffer() != 0 || declared.stored->is_variable()) {
    throw error("the tensor {} {}, which is not supported", quote(declared.name),
                declared.stored->is_variable() ? "keeps a state between runs" : "has its weights in another file")
        .help("convert the model without that, or make the tensor an input with --inputs");
  }
  if (!is_constant(declared)) {
    throw error("the tensor {} is read, but it has no data and no earlier operator makes it", quote(declared.name))
        .help("download or convert the model again, or make the tensor an input with --inputs");
  }
  return values_[tensor] = read_constant(importer.file, declared);
}

Scope::Grid Scope::grid(const Quantization& quantization, DType dtype, const Shape& shape) {
  const int64_t count = std::ssize(quantization.scales);
  Ints sizes;
  if (count > 1) {
    const int axis = shape.size() == 1 ? 0 : quantization.axis;
    if (axis < 0 || axis >= std::ssize(shape) || !shape[axis].is(count)) {
      throw error("there are {} scales for axis {} of {}", count, axis, TensorType{dtype, shape})
          .help("download or convert the model again");
    }
    sizes.assign(shape.size(), 1);
    sizes[axis] = count;
  }
  const Expr scale = Expr::constant(DType::kF32, sizes, quantization.scales);
  const Ints& zeros = quantization.zeros;
  if (std::ranges::count(zeros, zeros[0]) == count) {
    const Expr zero = Expr::scalar(dtype, static_cast<double>(zeros[0]));
    return {scale, importer.zeros.try_emplace({dtype, zeros[0]}, zero).first->second};
  }
  return {scale, is_byte(dtype) ? Expr::constant(dtype, sizes, std::vector<uint8_t>(zeros.begin(), zeros.end()))
                                : Expr::constant(dtype, sizes, std::vector<uint16_t>(zeros.begin(), zeros.end()))};
}

Expr Scope::real(int64_t tensor) {
  const Expr value = stored(tensor);
  if (is_16_bit_float(value.dtype())) return op::cast(builder, value, DType::kF32);
  const std::optional<Quantization> quantization = quantization_of(graph.tensors[tensor]);
  if (!quantization) return value;
  const auto [scale, zero] = grid(*quantization, value.dtype(), value.shape());
  if (is_byte(value.dtype())) return op::dequantize(builder, value, scale, zero);
  return (Elementwise(builder, value).cast(DType::kF32) - op::cast(builder, zero, DType::kF32)) * scale;
}

Expr Scope::to_stored(const Expr& result, const Operator& op, int64_t tensor) {
  const DType dtype = dtype_of(graph.tensors[tensor]);
  if (result.dtype() != DType::kF32 || !is_integer(dtype)) return cast_keeping_sizes(builder, result, dtype);
  std::optional<Quantization> quantization = quantization_of(graph.tensors[tensor]);
  // An operator that only moves bytes need not repeat their scale.
  if (!quantization && !op.inputs.empty() && op.inputs[0] != kAbsent && dtype_of(graph.tensors[op.inputs[0]]) == dtype)
    quantization = quantization_of(graph.tensors[op.inputs[0]]);
  if (!quantization) return op::cast(builder, result, dtype);
  const auto [scale, zero] = grid(*quantization, dtype, result.shape());
  if (is_byte(dtype)) return op::quantize(builder, result, scale, zero);
  const Interval range = integer_range(dtype);
  const Elementwise steps =
      (Elementwise(builder, result) / scale).apply("round") + op::cast(builder, zero, DType::kF32);
  return steps.clamp(static_cast<double>(range.lower), static_cast<double>(range.upper)).cast(dtype);
}

void Scope::convert(const std::vector<const Operator*>& operators) {
  for (const Operator* op : operators) {
    const Span span = {std::make_shared<const SourceNode>(graph.node(*op))};
    builder.set_span(span);
    try {
      const Converter* converter = find_converter(*op);
      if (converter == nullptr) throw unsupported(graph, {op});
      const std::vector<Expr> results = (*converter)(Node(*this, *op));
      if (results.size() != op->outputs.size()) {
        throw error("{} gives {} results here, but the file has {}", op->type, results.size(), op->outputs.size())
            .help("download or convert the model again");
      }
      builder.set_span(span);
      for (size_t i = 0; i < results.size(); ++i) define(op->outputs[i], to_stored(results[i], *op, op->outputs[i]));
    } catch (Error& fault) {
      throw std::move(fault).at(describe(span));
    }
  }
}

}  // namespace kiln::tflite_frontend
