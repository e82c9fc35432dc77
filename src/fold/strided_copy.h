#pragma once

#include "ir/expr.h"

namespace kiln {

/// The elements of a static view of `source`, row-major. Shares the bytes if they already lie that way.
Bytes read_view(const Bytes& source, const TensorType& type, const View& view);

}  // namespace kiln
