// Operators that take pieces of a tensor, join pieces, or add borders.
#include <algorithm>

#include "frontends/tflite/converter.h"
#include "ir/ops/checks.h"
#include "ir/ops/indexing.h"
#include "ir/ops/movement.h"
#include "ir/ops/sizes.h"

namespace kiln::tflite_frontend {
namespace {

constexpr const char* kCheckShapes = "give inputs of the shapes that the model declares";

Expr checked_slice(Builder& b, const Expr& x, int axis, const Dim& start, const Dim& size) {
  b.require(both(both(less_equal(0, start), less_equal(0, size)), less_equal(start + size, x.dim(axis))),
            "{} elements from {} do not fit axis {}, which has {}", {size, start, axis, x.dim(axis)}, kCheckShapes);
  return op::slice_axis(b, x, axis, start, size);
}

Expr convert_slice(const Node& node) {
  Expr x = node.input(0);
  const Shape starts = node.dims(1, x.rank()), sizes = node.dims(2, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim size = select(equal(sizes[axis], -1), x.dim(axis) - starts[axis], sizes[axis]);
    x = checked_slice(node.builder(), x, axis, starts[axis], size);
  }
  return x;
}

/// As Python's x[begin:end:step] along `axis`.
Expr python_slice(Builder& b, const Expr& x, int axis, const std::optional<Dim>& begin, const std::optional<Dim>& end,
                  int64_t step) {
  if (step == 0) throw error("the stride on axis {} is 0", axis).help("give a positive or negative stride");
  const Dim& size = x.dim(axis);
  const Dim lowest = step > 0 ? 0 : -1, highest = size + lowest;
  const auto position = [&](const Dim& index) {
    return select(less(index, 0), max(index + size, lowest), min(index, highest));
  };
  const Dim first = begin ? position(*begin) : step > 0 ? lowest : highest;
  const Dim stop = end ? position(*end) : step > 0 ? highest : lowest;
  const Dim span = step > 0 ? stop - first : first - stop;
  const Dim count = ceil_div(span == size ? size : max(span, 0), std::abs(step));
  return op::slice_axis(b, x, axis, count.is(0) ? 0 : first, count, count.upper_bound() <= 1 ? 1 : step);
}

Expr convert_strided_slice(const Node& node) {
  Builder& b = node.builder();
  const auto& options = node.options<fb::StridedSliceOptions>();
  Expr x = node.input(0);
  const Shape begins = node.dims(1);
  const int count = static_cast<int>(begins.size());
  const Shape ends = node.dims(2, count);
  const Ints steps = node.integers(3, count);
  const auto has = [](int32_t mask, int entry) {
    return entry < 32 && (static_cast<uint32_t>(mask) >> entry & 1) != 0;
  };
  for (int entry = 0, axis = 0; entry < count; ++entry) {
    if (has(options.ellipsis_mask(), entry)) {
      int later = 0;
      for (int other = entry + 1; other < count; ++other) later += has(options.new_axis_mask(), other) ? 0 : 1;
      axis = std::max(axis, x.rank() - later);
      continue;
    }
    if (has(options.new_axis_mask(), entry)) {
      x = op::unsqueeze(b, x, axis++);
      continue;
    }
    checked_axis(axis, x.rank());
    std::optional<Dim> begin, end;
    if (!has(options.begin_mask(), entry)) begin = begins[entry];
    if (!has(options.end_mask(), entry)) end = options.offset() ? begins[entry] + ends[entry] : ends[entry];
    if (has(options.shrink_axis_mask(), entry)) {
      const Dim index = begin.value_or(0);
      x = op::squeeze(b, checked_slice(b, x, axis, select(less(index, 0), index + x.dim(axis), index), 1), axis);
    } else {
      x = python_slice(b, x, axis++, begin, end, steps[entry]);
    }
  }
  return x;
}

Expr convert_reverse(const Node& node) {
  Expr x = node.input(0);
  for (const int64_t axis : node.integers(1))
    x = python_slice(node.builder(), x, checked_axis(axis, x.rank()), {}, {}, -1);
  return x;
}

std::vector<Expr> split(Builder& b, const Expr& x, int axis, const Shape& sizes) {
  std::vector<Expr> parts;
  Dim start;
  for (const Dim& size : sizes) {
    parts.push_back(checked_slice(b, x, axis, start, size));
    start = start + size;
  }
  b.require(equal(start, x.dim(axis)), "the parts have {} elements on axis {}, and the input {}",
            {start, axis, x.dim(axis)}, kCheckShapes);
  return parts;
}

std::vector<Expr> convert_split(const Node& node) {
  const Expr x = node.input(1);
  const int axis = checked_axis(node.integers(0, 1)[0], x.rank());
  return split(node.builder(), x, axis, Shape(node.output_count(), floor_div(x.dim(axis), node.output_count())));
}

std::vector<Expr> convert_split_v(const Node& node) {
  const Expr x = node.input(0);
  const int axis = checked_axis(node.integers(2, 1)[0], x.rank());
  Shape sizes = node.dims(1, node.output_count());
  if (const auto open = std::ranges::find(sizes, Dim(-1)); open != sizes.end()) {
    Dim rest = x.dim(axis) - 1;
    for (const Dim& size : sizes) rest = rest - size;
    *open = rest;
  }
  return split(node.builder(), x, axis, sizes);
}

std::vector<Expr> convert_unpack(const Node& node) {
  const Expr x = node.input(0);
  const int axis = checked_axis(node.options<fb::UnpackOptions>().axis(), x.rank());
  std::vector<Expr> parts = split(node.builder(), x, axis, Shape(node.output_count(), 1));
  for (Expr& part : parts) part = op::squeeze(node.builder(), part, axis);
  return parts;
}

Expr convert_concatenation(const Node& node) {
  const auto& options = node.options<fb::ConcatenationOptions>();
  const std::vector<Expr> parts = node.inputs();
  return activate(node, op::concat(node.builder(), parts, checked_axis(options.axis(), parts[0].rank())),
                  options.activation());
}

Expr convert_pack(const Node& node) {
  std::vector<Expr> parts = node.inputs();
  const int rank = parts[0].rank();
  const int axis = checked_axis(node.options<fb::PackOptions>().axis(), rank + 1);
  for (Expr& part : parts) {
    expect_rank(part.type(), rank, "each part");
    part = op::unsqueeze(node.builder(), part, axis);
  }
  return op::concat(node.builder(), parts, axis);
}

std::pair<Shape, Shape> read_margins(const Node& node, int rank) {
  Shape sides[2];
  for (int i = 0; const Dim& amount : node.dims(1, 2 * rank))
    sides[i++ % 2].push_back(checked_size(node.builder(), amount, "a padding"));
  return {sides[0], sides[1]};
}

Expr convert_pad(const Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const auto [before, after] = read_margins(node, x.rank());
  return op::pad(b, x, before, after,
                 node.has_input(2) ? op::reshape(b, node.input(2), {}) : Expr::scalar(x.dtype(), 0));
}

Expr convert_mirror_pad(const Node& node) {
  Builder& b = node.builder();
  Expr x = node.input(0);
  const auto [before, after] = read_margins(node, x.rank());
  if (node.options<fb::MirrorPadOptions>().mode() == fb::MirrorMode::REFLECT)
    return op::pad(b, x, before, after, Expr::scalar(x.dtype(), 0), PadMode::kReflect);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto mirrored = [&](const Dim& start, const Dim& size) {
      return python_slice(b, checked_slice(b, x, axis, start, size), axis, {}, {}, -1);
    };
    std::vector<Expr> parts = {x};
    if (!before[axis].is(0)) parts.insert(parts.begin(), mirrored(0, before[axis]));
    if (!after[axis].is(0)) parts.push_back(mirrored(x.dim(axis) - after[axis], after[axis]));
    x = op::concat(b, parts, axis);
  }
  return x;
}

Expr read_indices(const Node& node, int index) {
  const Expr indices = node.stored(index);
  if (!is_integer(indices.dtype())) expect_dtype(indices.type(), DType::kI32, "the indices");
  return indices.dtype() == DType::kI32 ? indices : op::cast(node.builder(), indices, DType::kI64);
}

Expr convert_gather(const Node& node) {
  Builder& b = node.builder();
  const auto& options = node.options<fb::GatherOptions>();
  const Expr x = node.input(0), indices = read_indices(node, 1);
  const int axis = checked_axis(options.axis(), x.rank());
  const int batch =
      options.batch_dims() < 0 ? checked_axis(options.batch_dims(), indices.rank()) : options.batch_dims();
  if (batch == 0) return op::gather(b, x, indices, axis);
  if (batch != axis) {
    throw error("a gather along axis {} with {} batch axes is not supported", axis, batch)
        .help("transpose the input, so that the axis comes straight after the batch");
  }
  return op::gather_nd(b, x, op::unsqueeze(b, indices, indices.rank()), batch);
}

Expr convert_gather_nd(const Node& node) {
  const Expr x = node.input(0);
  return op::gather_nd(node.builder(), x, read_indices(node, 1), 0);
}

Expr convert_embedding_lookup(const Node& node) {
  const Expr table = node.input(1);
  return op::gather(node.builder(), table, read_indices(node, 0), checked_axis(0, table.rank()));
}

Expr convert_scatter_nd(const Node& node) {
  Builder& b = node.builder();
  const Expr updates = node.input(1);
  Shape shape = node.dims(2);
  for (Dim& size : shape) size = checked_size(b, size, "a size");
  const Expr zeros = op::zeros(b, {updates.dtype(), shape});
  return op::scatter_nd(b, zeros, read_indices(node, 0), updates, Combiner::kAdd);
}

KILN_TFLITE_CONVERTER("SLICE", convert_slice);
KILN_TFLITE_CONVERTER("STRIDED_SLICE", convert_strided_slice);
KILN_TFLITE_CONVERTER("REVERSE_V2", convert_reverse);
KILN_TFLITE_CONVERTER("SPLIT", convert_split);
KILN_TFLITE_CONVERTER("SPLIT_V", convert_split_v);
KILN_TFLITE_CONVERTER("UNPACK", convert_unpack);
KILN_TFLITE_CONVERTER("CONCATENATION", convert_concatenation);
KILN_TFLITE_CONVERTER("PACK", convert_pack);
KILN_TFLITE_CONVERTER("PAD", convert_pad);
KILN_TFLITE_CONVERTER("PADV2", convert_pad);
KILN_TFLITE_CONVERTER("MIRROR_PAD", convert_mirror_pad);
KILN_TFLITE_CONVERTER("GATHER", convert_gather);
KILN_TFLITE_CONVERTER("GATHER_ND", convert_gather_nd);
KILN_TFLITE_CONVERTER("EMBEDDING_LOOKUP", convert_embedding_lookup);
KILN_TFLITE_CONVERTER("SCATTER_ND", convert_scatter_nd);

}  // namespace
}  // namespace kiln::tflite_frontend
