#include <algorithm>
#include <array>

#include "api/dsl/nodes.h"

namespace kiln::dsl {
namespace {

struct NamedType {
  std::string_view name;
  DType dtype;
};

constexpr std::array<NamedType, 13> kTypes = {{{"float32", DType::kF32},
                                               {"float64", DType::kF64},
                                               {"float16", DType::kF16},
                                               {"bfloat16", DType::kBF16},
                                               {"int8", DType::kI8},
                                               {"int16", DType::kI16},
                                               {"int32", DType::kI32},
                                               {"int64", DType::kI64},
                                               {"uint8", DType::kU8},
                                               {"uint16", DType::kU16},
                                               {"uint32", DType::kU32},
                                               {"uint64", DType::kU64},
                                               {"bool", DType::kBool}}};

}  // namespace

DType parse_dtype(const std::string& name) {
  if (const auto* found = std::ranges::find(kTypes, name, &NamedType::name); found != kTypes.end()) return found->dtype;
  std::array<std::string_view, kTypes.size()> names;
  std::ranges::transform(kTypes, names.begin(), &NamedType::name);
  throw error("there is no element type {}", quote(name)).help(fmt::format("choose from {}", fmt::join(names, ", ")));
}

std::string dtype_name(DType dtype) {
  const auto* found = std::ranges::find(kTypes, dtype, &NamedType::dtype);
  return found == kTypes.end() ? to_string(dtype) : std::string(found->name);
}

}  // namespace kiln::dsl
