#include "ir/state.h"

#include <algorithm>

namespace kiln {

Dim room_symbol() { return Dim::symbol("#room"); }

Dim wanted_rows_symbol() { return Dim::symbol("#rows"); }

Dim in_plain_run(const Dim& size) {
  if (size.is_static()) return size;
  return size.substitute([](const Dim& symbol) -> std::optional<Dim> {
    if (symbol == room_symbol()) return 0;
    if (symbol == wanted_rows_symbol()) return Dim::kMaxExtent;
    return std::nullopt;
  });
}

TensorType in_plain_run(TensorType type) {
  for (Dim& size : type.shape) size = in_plain_run(size);
  return type;
}

bool mentions(const Dim& size, const Dim& symbol) { return std::ranges::count(size.symbols(), symbol) > 0; }

}  // namespace kiln
