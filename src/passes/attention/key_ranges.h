#pragma once

#include "ir/ops/attention.h"

namespace kiln {

/// Turns what it can of the call's bias into bounds on the keys, and gives whether anything changed.
bool bound_keys(Builder& b, AttentionCall& call);

}  // namespace kiln
