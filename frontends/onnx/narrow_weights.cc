// ONNX Runtime's operators on weights of 2, 4 and 8 bits.
#include <numeric>

#include "frontends/onnx/blocks.h"
#include "frontends/onnx/operands.h"
#include "ir/ops/checks.h"
#include "ir/ops/indexing.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/narrow.h"

namespace kiln::onnx_frontend {
namespace {

int64_t positive(const Node& node, std::string_view attribute, std::optional<int64_t> fallback = {}) {
  const int64_t value = node.integer(attribute, fallback);
  if (value < 1 || value > Dim::kMaxExtent)
    throw error("{} is {}", attribute, value)
        .help(fmt::format("give a number from 1 to {}", with_separators(Dim::kMaxExtent)));
  return value;
}

Coding integer_coding(const Node& node) {
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    throw error("weights of {} bits are unsupported", bits).help("quantize the model to 2, 4 or 8 bits");
  return bits == 2 ? Coding::kU2 : bits == 4 ? Coding::kU4 : Coding::kU8;
}

int64_t bytes_for(int64_t count, Coding coding) { return (count * bit_width(coding) + 7) / 8; }

/// Exporters give these tensors several ranks, and only their sizes count.
Expr as_matrix(const Node& node, int input, std::string_view name, const Dim& rows, const Dim& columns,
               const NarrowAttrs& attrs) {
  const Expr x = node.input(input);
  node.builder().require(
      equal(volume(x.shape()), rows * columns),
      fmt::format("{} has {{}} elements, but {{}} rows of {{}} weights of {{}} bits in blocks of {{}} need {{}}", name),
      {volume(x.shape()), rows, attrs.depth, bit_width(attrs.coding), attrs.block, rows * columns},
      "check the node's attributes against its inputs, or quantize the model again");
  return op::reshape(node.builder(), x, {rows, columns});
}

/// `codes` and `scales` are the numbers of inputs. The zero points, if any, follow the scales.
NarrowWeights read_weights(const Node& node, int codes, int scales, const Dim& rows, int64_t row_bytes,
                           const NarrowAttrs& attrs) {
  expect_dtype(node.input(codes).type(), DType::kU8, "the packed weights");
  NarrowWeights weights{{as_matrix(node, codes, "the weight", rows, row_bytes, attrs),
                         as_matrix(node, scales, "the scale", rows, attrs.blocks(), attrs),
                         Expr::scalar(DType::kF32, 1 << (bit_width(attrs.coding) - 1))},
                        attrs};
  if (!node.has_input(scales + 1)) return weights;
  const bool is_packed = node.input(scales + 1).dtype() == DType::kU8;
  weights.operands[2] = as_matrix(node, scales + 1, "the zero point", rows,
                                  is_packed ? bytes_for(attrs.blocks(), attrs.coding) : attrs.blocks(), attrs);
  return weights;
}

/// Every code of a packed matrix, as a float.
Expr unpacked(Builder& b, const Expr& packed, Coding coding, int64_t count) {
  NarrowAttrs attrs;
  attrs.coding = coding;
  attrs.depth = attrs.block = count;
  const Expr ones = op::expand(b, Expr::scalar(DType::kF32, 1), {packed.dim(0), 1});
  return op::narrow_gather(b, op::iota(b, packed.dim(0)), {{packed, ones, Expr::scalar(DType::kF32, 0)}, attrs});
}

bool are_in_order(const Expr& groups, int64_t block) {
  if (!groups.is_constant()) return false;
  int64_t k = 0;
  return std::ranges::all_of(groups.to_doubles(),
                             [&](double group) { return static_cast<int64_t>(group) == k++ / block; });
}

/// GPTQ's `g_idx` names the block of each weight, so they have no order that a narrow kernel could use.
Expr product_by_groups(const Node& node, const NarrowWeights& weights) {
  Builder& b = node.builder();
  const NarrowAttrs& attrs = weights.attrs;
  expect_rank(node.input(4).type(), 1, "g_idx");
  b.require(less_equal(attrs.depth, node.input(4).dim(0)), "g_idx has {} elements, but K is {}",
            {node.input(4).dim(0), attrs.depth}, "give a block for each weight of a row");
  const Expr groups = op::slice_axis(b, node.input(4), 0, 0, attrs.depth);
  Expr zeros = weights.zeros();
  if (zeros.dtype() == DType::kU8) zeros = unpacked(b, zeros, attrs.coding, attrs.blocks());
  if (zeros.rank() > 0) zeros = op::gather(b, zeros, groups, 1);
  const Elementwise codes(b, unpacked(b, weights.codes(), attrs.coding, attrs.depth));
  return op::matmul(b, node.input(0),
                    op::transpose(b, (codes - zeros) * op::gather(b, weights.scales(), groups, 1), {1, 0}));
}

Expr convert_matmul_nbits(Node& node) {
  refuse_unless(node, "weight_prepacked", 0, "export the model for a CPU, whose weights are not packed for one GPU");
  Builder& b = node.builder();
  NarrowAttrs attrs;
  attrs.coding = integer_coding(node);
  attrs.depth = positive(node, "K");
  attrs.block = positive(node, "block_size");
  constexpr int64_t kInt8Level = 4;
  attrs.rounds_input = node.integer("accuracy_level", 0) == kInt8Level;
  if (attrs.block * bit_width(attrs.coding) % 8 != 0) {
    throw error("a block of {} weights of {} bits is not a whole number of bytes", attrs.block, bit_width(attrs.coding))
        .help("quantize the model with a block_size such as 32");
  }
  const int64_t rows = positive(node, "N");
  const NarrowWeights weights =
      read_weights(node, 1, 2, rows, bytes_for(attrs.blocks() * attrs.block, attrs.coding), attrs);
  const Expr y = !node.has_input(4) || are_in_order(node.input(4), attrs.block)
                     ? op::narrow_matmul(b, node.input(0), weights)
                     : product_by_groups(node, weights);
  if (!node.has_input(5)) return y;
  expect_rank(node.input(5).type(), 1, "the bias");
  b.require(equal(node.input(5).dim(0), rows), "the bias has {} elements, but N is {}", {node.input(5).dim(0), rows},
            "give one for each column");
  return op::add(b, y, node.input(5));
}

/// bitsandbytes packs the matrix as one vector, with the first of two codes in the high bits, and its blocks run on
/// from row to row.
Expr convert_matmul_bnb4(Node& node) {
  Builder& b = node.builder();
  const int64_t rows = positive(node, "N"), depth = positive(node, "K"), block = positive(node, "block_size");
  const int64_t type = node.integer("quant_type");
  if (type != 0 && type != 1) throw error("quant_type is {}", type).help("give 0 for FP4, or 1 for NF4");
  NarrowAttrs attrs;
  attrs.coding = type == 0 ? Coding::kFp4 : Coding::kNf4;
  attrs.depth = rows * depth;
  attrs.block = block;
  expect_dtype(node.input(1).type(), DType::kU8, "the packed weights");
  const Elementwise swapped(b, as_matrix(node, 1, "the weight", 1, bytes_for(attrs.depth, attrs.coding), attrs));
  const Expr codes = swapped * 16 + swapped / 16;
  const Expr scales = as_matrix(node, 2, "absmax", 1, attrs.blocks(), attrs);
  const Expr zero = Expr::scalar(DType::kF32, 0);

  const bool is_transposed = node.flag("transB", true);
  if (!is_transposed || depth % 2 != 0) {
    const Expr all = op::narrow_gather(b, Expr::scalar(DType::kI64, 0), {{codes, scales, zero}, attrs});
    const Expr matrix = op::reshape(b, all, {rows, depth});
    return op::matmul(b, node.input(0), is_transposed ? op::transpose(b, matrix, {1, 0}) : matrix);
  }
  attrs.depth = depth;
  attrs.block = std::gcd(depth, block);
  const Expr pieces = op::iota(b, rows * attrs.blocks());
  const int64_t in_block = block / attrs.block;
  const Expr own_scales = op::gather(b, scales, Elementwise(b, pieces) / static_cast<double>(in_block), 1);
  return op::narrow_matmul(
      b, node.input(0),
      {{op::reshape(b, codes, {rows, depth / 2}), op::reshape(b, own_scales, {rows, attrs.blocks()}), zero}, attrs});
}

Expr gather_packed_rows(const Node& node, int64_t block) {
  Builder& b = node.builder();
  const Expr data = node.input(0);
  if (!data.dim(-1).is_static() || data.dim(-1).is(0))
    throw error("the data is {}", data.type()).help("give its last axis a fixed size that is not 0");
  NarrowAttrs attrs;
  attrs.coding = integer_coding(node);
  attrs.depth = data.dim(-1).value() * 8 / bit_width(attrs.coding);
  attrs.block = block;
  Shape shape(data.shape().begin(), data.shape().end() - 1);
  const NarrowWeights weights = read_weights(node, 0, 2, volume(shape), data.dim(-1).value(), attrs);
  if (data.rank() == 2) {
    op::check_indices(b, node.input(1), {data.dim(0)}, 0);
    return op::narrow_gather(b, node.input(1), weights);
  }
  const Expr all_rows = op::reshape(b, op::iota(b, volume(shape)), shape);
  return op::narrow_gather(b, op::gather(b, all_rows, node.input(1), 0), weights);
}

Expr convert_gather_block_quantized(Node& node) {
  Builder& b = node.builder();
  const Expr data = node.input(0);
  expect_rank_at_least(data.type(), 2, "the data");
  const int axis = node.axis(node.integer("gather_axis", 0), data.rank());
  const Blocks blocks{node.axis(node.integer("quantize_axis", 1), data.rank()), positive(node, "block_size", 128)};
  if (data.dtype() == DType::kU8) {
    if (axis == 0 && blocks.axis == data.rank() - 1) return gather_packed_rows(node, blocks.size);
    throw error("uint8 data has gather_axis {} and quantize_axis {}", axis, blocks.axis)
        .help("gather along the first axis and quantize along the last, or store the data as int4 or uint4");
  }
  if (!is_integer(data.dtype()) || bit_width(data.dtype()) > 8)
    throw error("data of type {} is unsupported", data.dtype()).help("give int4, uint4 or uint8");
  if (node.has_input(3)) expect_dtype(node.input(3).type(), data.dtype(), "the zero point");
  const Expr zero =
      node.has_input(3) ? node.input(3) : Expr::scalar(is_signed_integer(data.dtype()) ? DType::kI8 : DType::kU8, 0);
  return op::gather(b, dequantize_blocks(b, data, node.input(2), zero, blocks), node.input(1), axis);
}

KILN_ONNX_CONVERTER("com.microsoft::MatMulNBits", convert_matmul_nbits)
    .limits("2, 4 or 8 bits. With a g_idx that reorders the blocks, the weights are stored as float32.");
KILN_ONNX_CONVERTER("com.microsoft::MatMulBnb4", convert_matmul_bnb4);
KILN_ONNX_CONVERTER("com.microsoft::GatherBlockQuantized", convert_gather_block_quantized);

}  // namespace
}  // namespace kiln::onnx_frontend
