#pragma once
// Between a library's DLPack tensors and .npy arrays.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/abi.h"
#include "tools/data/npy.h"

namespace kiln::cli {

NpyType npy_type(DLDataType dtype);
/// Whether elements stored as `stored` are elements of `dtype`.
bool holds(NpyType stored, DLDataType dtype);
/// "float32", as NumPy spells types.
std::string type_name(DLDataType dtype);
std::string type_name(NpyType type);

/// A dense tensor that something else owns.
struct TensorView {
  DLDataType dtype;
  std::vector<int64_t> shape;
  const char* data;

  static TensorView of(const DLTensor& tensor);

  [[nodiscard]] int64_t count() const;
  [[nodiscard]] std::string_view bytes() const;
  /// Element `index` in row-major order; empty for the types of under 16 bits that C++ lacks.
  [[nodiscard]] std::optional<double> element(int64_t index) const;
  /// "float32[1, 1000]".
  [[nodiscard]] std::string type_text() const;
};

/// Fills the row of a sequence's shapes for an item of lower rank than the others.
inline constexpr int64_t kPastRank = -1;

/// What an input or output holds: one tensor, a sequence's items, or nothing for an optional that is absent.
std::vector<TensorView> port_items(const KilnPort& port, std::span<const DLTensor> tensors);

/// The tensor that holds a port's elements, as opposed to its presence or its items' shapes.
inline int value_tensor(const KilnPort& port) { return port.first_tensor + (port.is_optional != 0 ? 1 : 0); }

inline std::span<const KilnPort> ports(const KilnSignature& signature) {
  return {signature.ports, static_cast<size_t>(signature.port_count)};
}

}  // namespace kiln::cli
