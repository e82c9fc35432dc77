#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"
#include "ir/dim_node.h"

namespace kiln {

/// The values that a Dim read from an element of this type can have.
Interval integer_range(DType dtype);

/// Those elements of a small integer tensor that are known although it is not tracked as a whole. Exporters join a
/// static channel count with sizes computed in floats, or read from an input, and the next convolution needs that
/// count.
std::vector<std::optional<Dim>> known_elements(const Builder& b, const Expr& tensor);

}  // namespace kiln
