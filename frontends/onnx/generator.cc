// Operators whose elements follow from their positions.
#include <cmath>

#include "frontends/onnx/axes.h"
#include "frontends/onnx/converter.h"
#include "ir/ops/movement.h"
#include "ir/ops/sizes.h"

namespace kiln::onnx_frontend {
namespace {

Expr convert_constant_of_shape(Node& node) {
  Builder& b = node.builder();
  const Expr value = node.has("value") ? node.tensor("value") : Expr::scalar(DType::kF32, 0);
  if (!volume(value.shape()).is(1)) throw error("value is {}", value.type()).help("give a tensor of one element");
  Shape shape = node.input_dims(0);
  for (Dim& size : shape) size = checked_size(b, size, "a size in the shape");
  const Expr element = Expr::constant({value.dtype(), Shape(shape.size(), 1)}, value.bytes());
  return op::expand(b, element, std::move(shape));
}
KILN_ONNX_CONVERTER("ConstantOfShape", convert_constant_of_shape).since(9).keeps_narrow_floats();

/// A float scalar that is known to be whole. PyTorch exports arange(size, dtype=float) with a Cast of the size.
std::optional<Dim> whole_number(Builder& b, const Expr& x) {
  constexpr int64_t kLargestExact = 1 << 24;
  if (x.is_constant() && !is_storage_only(x.dtype())) {
    const double value = x.to_doubles().front();
    if (!(std::abs(value) <= kLargestExact) || value != std::floor(value)) return std::nullopt;
    return static_cast<int64_t>(value);
  }
  const Binding* producer = b.producer(x);
  if (producer == nullptr || !producer->is("cast") || !producer->args[0].tracked()) return std::nullopt;
  const Dim value = producer->args[0].tracked()->front();
  if (x.dtype() != DType::kF64)
    b.require(less_equal(max(value, -value), kLargestExact), "{} is too large to count to exactly in {}-bit floats",
              {value, bit_width(x.dtype())}, "make the Range in int64, and cast its result");
  return value;
}

Dim range_count(Builder& b, const Dim& start, const Dim& limit, const Dim& delta) {
  b.require(negation(equal(delta, 0)), "delta is 0", {}, "give a positive or negative step");
  // At run time a Dim that overflows stays at its limit.
  const Dim span = limit - start;
  b.require(both(less(Dim::kLowest + 1, span), less(span, Dim::kHighest)),
            "the distance from {} to {} does not fit in 64 bits", {start, limit}, "give a shorter range");
  const Dim count = ceil_div(span, delta);
  return checked_size(b, max(count, 0), "the number of elements");
}

Dim float_range_count(Builder& b, const Expr& start, const Expr& limit, const Expr& delta) {
  const std::optional<Dim> first = whole_number(b, start);
  const std::optional<Dim> end = whole_number(b, limit);
  const std::optional<Dim> step = whole_number(b, delta);
  if (first && end && step) return range_count(b, *first, *end, *step);
  const auto wide = [&](const Expr& x) { return Elementwise(b, x).cast(DType::kF64); };
  b.require(b.to_dims(Elementwise(b, delta).cast(DType::kBool)).front(), "delta is 0", {},
            "give a positive or negative step");
  const Elementwise span = wide(Elementwise(b, limit) - start);
  const Elementwise count = (span / wide(delta)).apply("ceil").apply("relu").cast(DType::kI64);
  return checked_size(b, b.to_dims(count).front(), "the number of elements");
}

Expr convert_range(Node& node) {
  Builder& b = node.builder();
  const Expr start = scalar_input(node, 0, "start");
  const Expr limit = scalar_input(node, 1, "limit");
  const Expr delta = scalar_input(node, 2, "delta");
  if (start.dtype() != limit.dtype() || start.dtype() != delta.dtype())
    throw error("start, limit and delta are {}, {} and {}", start.dtype(), limit.dtype(), delta.dtype())
        .help("give them one type");
  const Dim count = is_float(start.dtype())
                        ? float_range_count(b, start, limit, delta)
                        : range_count(b, b.to_dims(start).front(), b.to_dims(limit).front(), b.to_dims(delta).front());
  return Elementwise(b, op::iota(b, count)).cast(start.dtype()) * delta + start;
}
KILN_ONNX_CONVERTER("Range", convert_range).since(11);

/// For each element of a matrix, how far to the right of the diagonal `k` it lies.
Elementwise diagonal_distance(Builder& b, const Expr& matrix, const Dim& k) {
  const Elementwise columns(b, op::iota(b, matrix.dim(-1)));
  const Elementwise rows(b, along_axis(b, op::iota(b, matrix.dim(-2)), 0, 2));
  return columns - (rows + b.from_dims({within_index_range(k)}, {}));
}

Expr convert_eye_like(Node& node) {
  const Expr x = node.input(0);
  if (x.rank() != 2) throw error("the input is {}", x.type()).help("give a matrix");
  const Elementwise distance = diagonal_distance(node.builder(), x, node.integer("k", 0));
  return distance.apply("equal", 0).cast(node.dtype("dtype", x.dtype()));
}
KILN_ONNX_CONVERTER("EyeLike", convert_eye_like).since(9).keeps_narrow_floats();

Expr convert_trilu(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  if (x.rank() < 2) throw error("the input is {}", x.type()).help("give a matrix, or a batch of them");
  const Elementwise distance = diagonal_distance(b, x, node.has_input(1) ? single_integer(node, 1, "k") : 0);
  const Elementwise cleared = node.flag("upper", true) ? distance < 0 : distance > 0;
  return op::where(b, cleared, op::zeros(b, {x.dtype(), {}}), x);
}
KILN_ONNX_CONVERTER("Trilu", convert_trilu).since(14).keeps_narrow_floats();

Expr convert_one_hot(Node& node) {
  Builder& b = node.builder();
  const int rank = node.input(0).rank() + 1;
  const int axis = node.axis(node.integer("axis", -1), rank);
  const Elementwise depth = Elementwise(b, scalar_input(node, 1, "depth")).cast(DType::kI64);
  const Dim classes = checked_size(b, b.to_dims(depth).front(), "depth");
  const Expr values = node.input(2);
  b.require(equal(volume(values.shape()), 2), "values has {} elements", {volume(values.shape())},
            "give two: the off value, then the on value");
  const auto value = [&](int k) { return op::reshape(b, op::slice_axis(b, op::reshape(b, values, {2}), 0, k, 1), {}); };

  Elementwise indices = Elementwise(b, op::unsqueeze(b, node.input(0), axis)).cast(DType::kI64);
  indices = (indices + depth).when(indices < 0, indices);
  const Elementwise is_on = indices.apply("equal", along_axis(b, op::iota(b, classes), axis, rank));
  const Expr off = value(0);
  return op::where(b, is_on, value(1), off);
}
KILN_ONNX_CONVERTER("OneHot", convert_one_hot).since(9).keeps_narrow_floats();

}  // namespace
}  // namespace kiln::onnx_frontend
