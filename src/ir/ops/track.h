#pragma once
// Parts of track rules, which keep shape arithmetic out of kernels.

#include <functional>
#include <optional>
#include <vector>

#include "ir/op.h"

namespace kiln {

using Tracked = std::optional<std::vector<Dim>>;

/// A tensor of static shape whose elements are known as Dims.
struct KnownTensor {
  Ints shape;
  std::vector<Dim> elements;

  /// An axis of size 1 broadcasts.
  [[nodiscard]] const Dim& at(const Ints& position) const;
};

using TrackedElement = std::function<std::optional<Dim>(const std::vector<KnownTensor>& operands, const Ints& at)>;

/// The result of `call`, element by element. Declines if an operand is not known, the result is large or of a float
/// type, `element` declines or overflows, or an element might not fit the result's type.
Tracked track_elements(const Binding& call, const TrackedElement& element);

/// Calls `visit` with each position in `shape`, in row-major order.
void for_each_position(const Ints& shape, const std::function<void(const Ints&)>& visit);

}  // namespace kiln
