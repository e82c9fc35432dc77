#pragma once

#include <cstdint>

#include "kiln/abi.h"

namespace kiln::runtime {

/// `dtype` is numbered as in ONNX's TensorProto.
DLDataType to_dlpack(int32_t dtype);

/// NumPy's name for a type, or null if no model has that type.
const char* name_of(DLDataType type);

inline bool same_type(DLDataType a, DLDataType b) { return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes; }

inline int element_bytes(DLDataType type) { return (type.bits + 7) / 8; }

}  // namespace kiln::runtime
