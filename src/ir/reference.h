#pragma once

#include <string>

namespace kiln {

/// The text of docs/reference/ir-operators.md, from each operator's description, "name(operands): What it computes."
std::string ir_operator_reference();

}  // namespace kiln
