#include "frontends/onnx/file/tensor.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "frontends/onnx/model_limits.h"

namespace kiln::onnx_frontend {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores numbers with the low byte first");

template <typename T>
using Repeated = google::protobuf::RepeatedField<T>;

int64_t count_elements(const Ints& dims) {
  if (std::ssize(dims) > kMaxRank) throw error("rank {} is past the limit of {}", dims.size(), kMaxRank);
  int64_t count = 1;
  for (const int64_t size : dims) {
    if (size < 0) throw error("the shape [{}] has a negative dimension, {}", fmt::join(dims, ", "), size);
    if (size > Dim::kMaxExtent || (count *= std::max<int64_t>(size, 1)) > Dim::kMaxExtent) {
      throw error("the shape [{}] is past the limit of {} elements in one tensor", fmt::join(dims, ", "),
                  with_separators(Dim::kMaxExtent));
    }
  }
  return std::ranges::count(dims, 0) > 0 ? 0 : count;
}

Bytes borrow(const void* data, size_t size, const TensorSource& source) {
  if (!source.owner) return Bytes::copy_of(data, size);
  return {{static_cast<const std::byte*>(data), size}, source.owner};
}

/// A typed field holds each unit of `unit` bytes at the low end of one entry.
template <typename T>
Bytes from_field(const Repeated<T>& field, const TensorType& type, size_t size, const TensorSource& source) {
  const size_t unit = byte_size(type.dtype);
  if (static_cast<size_t>(field.size()) != size / unit) {
    throw error("{} values are stored for {}, which needs {}", with_separators(field.size()), type,
                with_separators(static_cast<int64_t>(size / unit)));
  }
  if (unit == sizeof(T)) return borrow(field.data(), size, source);
  return Bytes::make(size, [&](std::byte* out) {
    for (const T& entry : field) out = std::copy_n(reinterpret_cast<const std::byte*>(&entry), unit, out);
  });
}

/// The bytes as raw_data would hold them.
Bytes stored_bytes(const pb::TensorProto& tensor, const TensorType& type, size_t size, const TensorSource& source) {
  if (tensor.data_location() == pb::TensorProto::EXTERNAL && tensor.raw_data().empty()) {
    return source.external.read(tensor, size, byte_size(type.dtype));
  }
  if (const std::string& raw = tensor.raw_data(); !raw.empty()) {
    if (raw.size() == size) return borrow(raw.data(), size, source);
    throw error("{} bytes are stored for {}, which needs {}", with_separators(std::ssize(raw)), type,
                with_separators(static_cast<int64_t>(size)));
  }
  switch (type.dtype) {
    case DType::kF32:
      return from_field(tensor.float_data(), type, size, source);
    case DType::kF64:
      return from_field(tensor.double_data(), type, size, source);
    case DType::kI64:
      return from_field(tensor.int64_data(), type, size, source);
    case DType::kU32:
    case DType::kU64:
      return from_field(tensor.uint64_data(), type, size, source);
    default:
      return from_field(tensor.int32_data(), type, size, source);
  }
}

Bytes unpack(const Bytes& packed, size_t count, size_t bits) {
  const auto mask = static_cast<std::byte>((1U << bits) - 1);
  return Bytes::make(count, [&](std::byte* out) {
    for (size_t i = 0; i < count; ++i) out[i] = (packed.view[i * bits / 8] >> (i * bits % 8)) & mask;
  });
}

Bytes normalize_bools(const Bytes& stored) {
  return Bytes::make(stored.view.size(), [&](std::byte* out) {
    for (const std::byte value : stored.view) *out++ = static_cast<std::byte>(value != std::byte{0});
  });
}

Expr decode_dense(const pb::TensorProto& tensor, const TensorSource& source) {
  if (tensor.has_segment()) throw error("tensors stored in segments are not supported");
  const Ints dims(tensor.dims().begin(), tensor.dims().end());
  const size_t count = count_elements(dims);
  TensorType type{to_dtype(tensor.data_type()), to_shape(dims)};
  const size_t bits = type.dtype == DType::kBool ? 8 : bit_width(type.dtype);

  Bytes bytes = stored_bytes(tensor, type, (count * bits + 7) / 8, source);
  if (bits < 8) bytes = unpack(bytes, count, bits);
  if (type.dtype == DType::kBool) bytes = normalize_bools(bytes);
  return Expr::constant(std::move(type), std::move(bytes), tensor.name());
}

/// Row-major positions, from indices that are flat or have one column for each axis.
Ints sparse_positions(const Expr& indices, const Ints& dims, int64_t stored) {
  const Ints extents = indices.rank() == 1 ? Ints{count_elements(dims)} : dims;
  const Shape expected = indices.rank() == 1 ? Shape{stored} : Shape{stored, std::ssize(dims)};
  if (!is_integer(indices.dtype()) || is_storage_only(indices.dtype()) || indices.shape() != expected) {
    throw error("indices of type {} do not fit {} values of a sparse tensor of rank {}", indices.type(), stored,
                dims.size());
  }
  const std::vector<double> numbers = indices.to_doubles();
  auto next = numbers.begin();
  Ints positions(stored);
  for (int64_t& position : positions) {
    for (const int64_t extent : extents) {
      const double index = *next++;
      if (index < 0 || index >= static_cast<double>(extent)) {
        throw error("the sparse index {} is out of range for a size of {}", index, extent);
      }
      position = position * extent + static_cast<int64_t>(index);
    }
  }
  return positions;
}

Expr decode_sparse(const pb::SparseTensorProto& tensor, const TensorSource& source) {
  const Expr values = decode_dense(tensor.values(), source);
  if (values.rank() != 1) throw error("the values of a sparse tensor must have rank 1, but are {}", values.type());
  const Ints dims(tensor.dims().begin(), tensor.dims().end());
  const int64_t unit = byte_size(values.dtype());
  const int64_t size = count_elements(dims) * unit;
  if (size > kMaxSparseBytes) {
    throw error("a sparse tensor would take {} bytes, past the limit of {}", with_separators(size),
                with_separators(kMaxSparseBytes))
        .help("store it as a dense tensor in external data");
  }
  const int64_t stored = values.dim(0).value();
  const Ints positions = stored == 0 ? Ints() : sparse_positions(decode_dense(tensor.indices(), source), dims, stored);
  Bytes bytes = Bytes::make(size, [&](std::byte* out) {
    std::fill_n(out, size, std::byte{0});
    for (int64_t i = 0; i < stored; ++i) {
      std::memcpy(out + positions[i] * unit, &values.bytes().view[i * unit], unit);
    }
  });
  return Expr::constant({values.dtype(), to_shape(dims)}, std::move(bytes), values.name());
}

Error about_tensor(Error fault, const std::string& name) {
  if (!name.empty()) fault = std::move(fault).note("in the tensor " + quote(name));
  if (fault.has_help()) return fault;
  return std::move(fault).help("the file is damaged or was edited wrongly: export the model again");
}

}  // namespace

DType to_dtype(int64_t code) {
  if (const std::optional<DType> dtype = dtype_from_code(code)) return *dtype;
  const std::string cut = "cut the graph with --inputs or --outputs, and do that part outside the model";
  if (code == pb::TensorProto::STRING) throw error("string tensors are not supported").help(cut);
  if (code == pb::TensorProto::COMPLEX64 || code == pb::TensorProto::COMPLEX128) {
    throw error("complex tensors are not supported").help("keep real and imaginary parts on a last axis of size 2");
  }
  if (code == pb::TensorProto::FLOAT6E2M3 || code == pb::TensorProto::FLOAT6E3M2) {
    throw error("float6 tensors are not supported").help("export again with float8 or float4 in their place");
  }
  throw error("{} is not the code of an element type", code).help("use one of the codes of onnx.TensorProto");
}

Expr decode_tensor(const pb::TensorProto& tensor, const TensorSource& source) {
  try {
    return decode_dense(tensor, source);
  } catch (const Error& fault) {
    throw about_tensor(fault, tensor.name());
  }
}

Expr decode_tensor(const pb::SparseTensorProto& tensor, const TensorSource& source) {
  try {
    return decode_sparse(tensor, source);
  } catch (const Error& fault) {
    throw about_tensor(fault, tensor.values().name());
  }
}

}  // namespace kiln::onnx_frontend
