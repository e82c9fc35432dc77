#pragma once

#include <string>

#include "ir/op.h"

namespace kiln {

/// The others are the compiler's own, or need bodies.
bool is_for_converters(const Op& op);

/// What the attribute means, with the names that it takes if it is a choice.
std::string describe_attribute(const dmlc::ParamFieldInfo& field);

/// The text of docs/reference/ir-operators.md, from each operator's description, "name(operands): What it computes."
std::string ir_operator_reference();

}  // namespace kiln
