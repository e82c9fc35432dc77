#pragma once

#include <string>

#include "ir/placement.h"

namespace kiln {

/// The workload (see workload_of) of the same kernel with uint8 activations for int8 ones, and the other way round. Its
/// traces fit this kernel too, and may have been stored before `choose-signedness` gave the kernel its types.
std::string twin_workload_of(const Binding& call, const Placements& placements, const Target& target);

}  // namespace kiln
