#pragma once
// Copies between the host's memory and a GPU's, which placement adds and the host program carries out.

#include "ir/expr.h"

namespace kiln {

inline bool is_transfer(const Binding& call) { return call.is("to_gpu") || call.is("to_host"); }

}  // namespace kiln
