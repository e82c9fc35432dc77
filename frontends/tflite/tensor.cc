#include "frontends/tflite/tensor.h"

#include <algorithm>
#include <cmath>

#include "ir/element_limit.h"
#include "ir/known_elements.h"

namespace kiln::tflite_frontend {
namespace {

Error damaged(const Tensor& tensor, const std::string& fault) {
  return error("the tensor {} {}", quote(tensor.name), fault).help("download or convert the model again");
}

int64_t count_elements(const Tensor& tensor) {
  int64_t count = 1, bound = 1;
  for (const int64_t size : tensor.shape()) {
    if (size < 0 || (bound *= std::max<int64_t>(size, 1)) > kMaxElements)
      throw damaged(tensor, fmt::format("is a constant of shape {}, which none can have", tensor.shape()));
    count *= size;
  }
  return count;
}

Ints index_vector(fb::IndexVector kind, const void* table) {
  if (table == nullptr) return {};
  if (kind == fb::IndexVector::Int32Vector) return integers_of(static_cast<const fb::Int32Vector*>(table)->values());
  if (kind == fb::IndexVector::Uint16Vector) return integers_of(static_cast<const fb::Uint16Vector*>(table)->values());
  if (kind == fb::IndexVector::Uint8Vector) return integers_of(static_cast<const fb::Uint8Vector*>(table)->values());
  return {};
}

/// A sparse tensor is a tree with a level for each axis, and then for each axis of its blocks. A level has all its
/// indices, or else those that it lists for each node above it, as the rows of a CSR matrix do.
class SparseTree {
 public:
  SparseTree(const Tensor& tensor, const fb::Sparsity& sparsity) : tensor_(tensor) {
    Ints sizes = tensor.shape();
    const int64_t rank = std::ssize(sizes);
    const Ints order = integers_of(sparsity.traversal_order()), blocked = integers_of(sparsity.block_map());
    require(std::ssize(blocked) <= rank && std::ssize(order) == size_of(sparsity.levels()) &&
            std::ranges::is_permutation(order, identity_permutation(static_cast<int>(rank + blocked.size()))));
    Ints strides = to_ints(dense_strides(to_shape(sizes)));
    for (const int64_t axis : blocked) {
      const int64_t block = sparsity.levels()->Get(inverse_permutation(order)[sizes.size()])->dense_size();
      require(axis >= 0 && axis < rank && block > 0 && sizes[axis] % block == 0);
      sizes.push_back(block);
      strides.push_back(strides[axis]);
      sizes[axis] /= block;
      strides[axis] *= block;
    }
    for (size_t i = 0; i < order.size(); ++i) {
      const fb::SparseLevel& level = *sparsity.levels()->Get(i);
      levels_.push_back({sizes[order[i]], strides[order[i]], level.is_compressed(),
                         index_vector(level.segments_type(), level.segments()),
                         index_vector(level.indices_type(), level.indices())});
      require(std::ranges::is_sorted(levels_.back().segments));
    }
  }

  void scatter(std::byte* dense, int64_t width, size_t depth = 0, int64_t node = 0, int64_t offset = 0) const {
    if (depth == levels_.size()) {
      require((node + 1) * width <= std::ssize(tensor_.data));
      std::memcpy(dense + offset * width, tensor_.data.data() + node * width, width);
      return;
    }
    const Level& level = levels_[depth];
    if (!level.is_compressed) {
      for (int64_t i = 0; i < level.size; ++i)
        scatter(dense, width, depth + 1, node * level.size + i, offset + i * level.stride);
      return;
    }
    require(node + 1 < std::ssize(level.segments) && level.segments[node] >= 0 &&
            level.segments[node + 1] <= std::ssize(level.indices));
    for (int64_t child = level.segments[node]; child < level.segments[node + 1]; ++child) {
      const int64_t index = level.indices[child];
      require(index >= 0 && index < level.size);
      scatter(dense, width, depth + 1, child, offset + index * level.stride);
    }
  }

 private:
  struct Level {
    int64_t size, stride;
    bool is_compressed;
    Ints segments, indices;
  };

  void require(bool holds) const {
    if (!holds) throw damaged(tensor_, "is sparse, and its indices do not fit its shape and data");
  }

  const Tensor& tensor_;
  std::vector<Level> levels_;
};

Bytes densified(const Tensor& tensor, int64_t count, int width) {
  // Far beyond any pruning, and it keeps a small file from asking for gigabytes.
  constexpr int64_t kAlwaysAllowed = 1 << 24, kMostGrowth = 1024;
  if (count > std::max(kAlwaysAllowed, kMostGrowth * std::ssize(tensor.data)))
    throw damaged(tensor, fmt::format("is sparse, with {} bytes for {} elements", tensor.data.size(), count));
  const SparseTree tree(tensor, *tensor.stored->sparsity());
  return Bytes::make(count * width, [&](std::byte* dense) {
    std::fill_n(dense, count * width, std::byte{0});
    tree.scatter(dense, width);
  });
}

/// The low half of each byte comes first.
Bytes widened_nibbles(std::span<const std::byte> packed, int64_t count) {
  return Bytes::make(count, [&](std::byte* wide) {
    for (int64_t i = 0; i < count; ++i) {
      const int nibble = std::to_integer<int>(packed[i / 2]) >> (i % 2 * 4) & 15;
      wide[i] = static_cast<std::byte>((nibble ^ 8) - 8);
    }
  });
}

}  // namespace

DType dtype_of(const Tensor& tensor) {
  using enum fb::TensorType;
  static const std::map<fb::TensorType, DType> kTypes = {
      {FLOAT32, DType::kF32}, {FLOAT16, DType::kF16}, {BFLOAT16, DType::kBF16}, {FLOAT64, DType::kF64},
      {INT4, DType::kI8},     {INT8, DType::kI8},     {INT16, DType::kI16},     {INT32, DType::kI32},
      {INT64, DType::kI64},   {UINT8, DType::kU8},    {UINT16, DType::kU16},    {UINT32, DType::kU32},
      {UINT64, DType::kU64},  {BOOL, DType::kBool}};
  const fb::TensorType type = tensor.stored->type();
  const auto found = kTypes.find(type);
  if (found != kTypes.end() && (type != INT4 || !tensor.data.empty())) return found->second;
  const std::string name = fb::EnumNameTensorType(type);
  throw error("the tensor {} has the type {}, which is not supported", quote(tensor.name),
              name.empty() ? fmt::to_string(static_cast<int>(type)) : name)
      .help("leave that part of the model out with --inputs or --outputs");
}

bool is_constant(const Tensor& tensor) {
  return !tensor.data.empty() || tensor.stored->sparsity() != nullptr || std::ranges::count(tensor.shape(), 0) > 0;
}

Expr read_constant(const ModelFile& file, const Tensor& tensor) {
  const TensorType type{dtype_of(tensor), to_shape(tensor.shape())};
  const int64_t count = count_elements(tensor);
  const int width = byte_size(type.dtype);
  const bool has_nibbles = tensor.stored->type() == fb::TensorType::INT4;
  if (tensor.stored->sparsity() != nullptr && !has_nibbles && count > 0)
    return Expr::constant(type, densified(tensor, count, width), tensor.name);

  const int64_t needed = has_nibbles ? (count + 1) / 2 : count * width;
  if (std::ssize(tensor.data) < needed)
    throw damaged(tensor, fmt::format("is {}, which takes {} bytes, but has {}", type, needed, tensor.data.size()));
  if (has_nibbles) return Expr::constant(type, widened_nibbles(tensor.data, count), tensor.name);
  Bytes bytes{tensor.data.first(needed), file.owner};
  if (type.dtype == DType::kBool) {
    bytes = Bytes::make(needed, [&](std::byte* truths) {
      for (int64_t i = 0; i < needed; ++i) truths[i] = std::byte{tensor.data[i] != std::byte{0}};
    });
  } else if (reinterpret_cast<uintptr_t>(bytes.view.data()) % width != 0) {
    bytes = Bytes::copy_of(bytes.view.data(), needed);
  }
  return Expr::constant(type, std::move(bytes), tensor.name);
}

std::optional<Quantization> quantization_of(const Tensor& tensor) {
  const fb::Quantization* stored = tensor.stored->quantization();
  const DType dtype = dtype_of(tensor);
  if (stored == nullptr || !is_integer(dtype) || bit_width(dtype) > 16) return std::nullopt;
  if (stored->details_kind() != 0) {
    throw error("the tensor {} is quantized in blocks or in a custom way, which is not supported", quote(tensor.name))
        .help("convert the model with a scale for each tensor or channel");
  }
  if (size_of(stored->scale()) == 0) return std::nullopt;
  Quantization found{
      {stored->scale()->begin(), stored->scale()->end()}, integers_of(stored->zero_point()), stored->axis()};
  if (found.scales == std::vector{0.0F}) return std::nullopt;  // How old converters say that there is none.
  if (found.zeros.size() <= 1) found.zeros = Ints(found.scales.size(), found.zeros.empty() ? 0 : found.zeros[0]);
  if (found.zeros.size() != found.scales.size())
    throw damaged(tensor, fmt::format("has {} scales and {} zero points", found.scales.size(), found.zeros.size()));
  const Interval range = integer_range(dtype);
  for (size_t i = 0; i < found.scales.size(); ++i) {
    if (!std::isfinite(found.scales[i]) || found.scales[i] < 0 || found.zeros[i] < range.lower ||
        found.zeros[i] > range.upper) {
      throw damaged(tensor, fmt::format("holds {}, with the scale {} and the zero point {}", dtype, found.scales[i],
                                        found.zeros[i]));
    }
  }
  return found;
}

}  // namespace kiln::tflite_frontend
