#include "frontends/onnx/blocks.h"

#include "ir/ops/movement.h"
#include "ir/ops/quantized.h"

namespace kiln::onnx_frontend {
namespace {

void check_entries(Builder& b, const Expr& entries, const Expr& x, const Blocks& blocks, std::string_view name) {
  if (entries.rank() != x.rank())
    throw error("the blocked {} {} must have the rank of the input {}", name, entries.type(), x.type())
        .help("give one for each block, or leave block_size out");
  for (int k = 0; k < x.rank(); ++k) {
    const Dim needed = k == blocks.axis ? ceil_div(x.dim(k), std::min(blocks.size, Dim::kMaxExtent)) : x.dim(k);
    b.require(equal(entries.dim(k), needed),
              fmt::format("the {} has size {{}} on axis {{}}, but blocks of {{}} along axis {{}} need {{}}", name),
              {entries.dim(k), k, blocks.size, blocks.axis, needed}, "give one for each block");
  }
}

}  // namespace

Expr repeat_blocks(Builder& b, const Expr& entries, const Expr& x, const Blocks& blocks, std::string_view name) {
  check_entries(b, entries, x, blocks, name);
  AxisAttrs attrs;
  attrs.axis = blocks.axis;
  const auto size = static_cast<double>(std::min(blocks.size, Dim::kMaxExtent));
  return b.call("gather", {entries, Elementwise(b, op::iota(b, x.dim(blocks.axis))) / size}, attrs);
}

Expr as_bytes(Builder& b, const Expr& integers) {
  return op::cast(b, integers, is_signed_integer(integers.dtype()) ? DType::kI8 : DType::kU8);
}

Expr dequantize_blocks(Builder& b, const Expr& q, const Expr& scale, const Expr& zero, const Blocks& blocks) {
  check_entries(b, scale, q, blocks, "scale");
  if (zero.rank() > 0) check_entries(b, zero, q, blocks, "zero point");
  const int axis = blocks.axis;
  const Dim length = q.dim(axis);
  const int64_t size = std::clamp<int64_t>(length.upper_bound(), 1, blocks.size);
  const Dim count = ceil_div(length, size);

  const Expr bytes = as_bytes(b, q);
  Shape after(q.rank(), 0);
  after[axis] = count * size - length;
  const Expr whole = op::pad(b, bytes, Shape(q.rank(), 0), after, Expr::scalar(bytes.dtype(), 0));
  Shape split = q.shape();
  split[axis] = size;
  split.insert(split.begin() + axis, count);
  const auto for_each_block = [&](const Expr& x) { return x.rank() == 0 ? x : op::unsqueeze(b, x, axis + 1); };
  const Expr y =
      op::dequantize(b, op::reshape(b, whole, split), for_each_block(scale), for_each_block(as_bytes(b, zero)));
  return op::slice_axis(b, op::reshape(b, y, whole.shape()), axis, 0, length);
}

}  // namespace kiln::onnx_frontend
