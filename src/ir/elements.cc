#include "ir/elements.h"

#include <algorithm>

namespace kiln {

std::optional<std::vector<Dim>> constant_dims(const Expr& constant) {
  if (!holds_dims(constant.dtype())) return std::nullopt;
  std::vector<Dim> dims;
  with_element_type(constant.dtype(), [&]<typename T>(T) {
    for (const T element : constant.elements<T>()) dims.emplace_back(static_cast<int64_t>(element));
  });
  const auto is_negative = [](const Dim& dim) { return dim.value() < 0; };
  if (constant.dtype() == DType::kU64 && std::ranges::any_of(dims, is_negative)) return std::nullopt;
  return dims;
}

bool is_filled_with(const Expr& value, double number) {
  if (!value.is_constant() || is_storage_only(value.dtype())) return false;
  return with_element_type(value.dtype(), [&]<typename T>(T) {
    return std::ranges::all_of(value.elements<T>(), [&](T element) { return static_cast<double>(element) == number; });
  });
}

}  // namespace kiln
