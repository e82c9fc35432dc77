#include "cli/tensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <numeric>

#include "runtime/dtype.h"
#include "support/diagnostic.h"

namespace kiln::cli {
namespace {

template <typename T>
T load(const char* data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

}  // namespace

std::string type_name(DLDataType dtype) { return runtime::name_of(dtype); }

NpyType npy_type(DLDataType dtype) {
  const int size = runtime::element_bytes(dtype);
  if (dtype.bits < 8) return {'V', size};
  switch (dtype.code) {
    case KILN_FLOAT:
      return {'f', size};
    case KILN_INT:
      return {'i', size};
    case KILN_UINT:
      return {'u', size};
    case KILN_BOOL:
      return {'b', size};
    default:
      return {'V', size};
  }
}

bool holds(NpyType stored, DLDataType dtype) {
  // ml_dtypes labels this type as a float, and its other types as bytes.
  return stored == npy_type(dtype) || (dtype.code == KILN_FLOAT8_E5M2 && stored == NpyType{'f', 1});
}

std::string type_name(NpyType type) { return to_string(type); }

TensorView TensorView::of(const DLTensor& tensor) {
  return {tensor.dtype,
          {tensor.shape, tensor.shape + tensor.ndim},
          static_cast<const char*>(tensor.data) + tensor.byte_offset};
}

int64_t TensorView::count() const {
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string_view TensorView::bytes() const {
  return {data, static_cast<size_t>(count() * runtime::element_bytes(dtype))};
}

std::optional<double> TensorView::element(int64_t index) const {
  if (dtype.bits < 8) return std::nullopt;
  switch (dtype.code) {
    case KILN_FLOAT:
      if (dtype.bits == 16) return static_cast<double>(load<_Float16>(data, index));
      return dtype.bits == 32 ? load<float>(data, index) : load<double>(data, index);
    case KILN_BFLOAT:
      return std::bit_cast<float>(uint32_t{load<uint16_t>(data, index)} << 16);
    case KILN_INT:
    case KILN_UINT:
    case KILN_BOOL: {
      uint64_t bits = 0;
      std::memcpy(&bits, data + index * (dtype.bits / 8), dtype.bits / 8);
      if (dtype.code != KILN_INT) return static_cast<double>(bits);
      const int unused = 64 - dtype.bits;
      return static_cast<double>(static_cast<int64_t>(bits << unused) >> unused);
    }
    default:
      return std::nullopt;
  }
}

std::string TensorView::type_text() const { return fmt::format("{}[{}]", type_name(dtype), fmt::join(shape, ", ")); }

std::vector<TensorView> port_items(const KilnPort& port, std::span<const DLTensor> tensors) {
  if (port.is_optional != 0 && *TensorView::of(tensors[port.first_tensor]).data == 0) return {};
  const TensorView value = TensorView::of(tensors[value_tensor(port)]);
  if (port.is_sequence == 0) return {value};

  const TensorView shapes = TensorView::of(tensors[value_tensor(port) + 1]);
  const int64_t rank = shapes.shape[1];
  std::vector<TensorView> items;
  const char* next = value.data;
  for (int64_t index = 0; index < shapes.shape[0]; ++index) {
    TensorView item{value.dtype, {}, next};
    for (int64_t axis = 0; axis < rank; ++axis) item.shape.push_back(load<int64_t>(shapes.data, index * rank + axis));
    std::erase(item.shape, kPastRank);
    next += item.bytes().size();
    items.push_back(std::move(item));
  }
  return items;
}

}  // namespace kiln::cli
