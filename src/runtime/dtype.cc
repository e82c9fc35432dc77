#include "runtime/dtype.h"

namespace kiln::runtime {
namespace {

struct NamedType {
  const char* name;
  uint8_t code, bits;
};

// Indexed by ONNX's number. The gaps are for undefined, string and the complex types.
constexpr NamedType kTypes[] = {
    {},
    {"float32", KILN_FLOAT, 32},
    {"uint8", KILN_UINT, 8},
    {"int8", KILN_INT, 8},
    {"uint16", KILN_UINT, 16},
    {"int16", KILN_INT, 16},
    {"int32", KILN_INT, 32},
    {"int64", KILN_INT, 64},
    {},
    {"bool", KILN_BOOL, 8},
    {"float16", KILN_FLOAT, 16},
    {"float64", KILN_FLOAT, 64},
    {"uint32", KILN_UINT, 32},
    {"uint64", KILN_UINT, 64},
    {},
    {},
    {"bfloat16", KILN_BFLOAT, 16},
    {"float8_e4m3fn", KILN_FLOAT8_E4M3FN, 8},
    {"float8_e4m3fnuz", KILN_FLOAT8_E4M3FNUZ, 8},
    {"float8_e5m2", KILN_FLOAT8_E5M2, 8},
    {"float8_e5m2fnuz", KILN_FLOAT8_E5M2FNUZ, 8},
    {"uint4", KILN_UINT, 4},
    {"int4", KILN_INT, 4},
    {"float4_e2m1fn", KILN_FLOAT4_E2M1FN, 4},
    {"float8_e8m0fnu", KILN_FLOAT8_E8M0FNU, 8},
    {"uint2", KILN_UINT, 2},
    {"int2", KILN_INT, 2},
};

}  // namespace

DLDataType to_dlpack(int32_t dtype) { return {kTypes[dtype].code, kTypes[dtype].bits, 1}; }

const char* name_of(DLDataType type) {
  for (const NamedType& known : kTypes)
    if (same_type(type, {known.code, known.bits, 1})) return known.name;
  return nullptr;
}

}  // namespace kiln::runtime
