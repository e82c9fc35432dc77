#pragma once

#include <string>
#include <string_view>

#include "ir/expr.h"
#include "support/scanner.h"

namespace kiln {

/// One binding a line. Constants past a few elements are shown by name and type alone, unless `whole_constants`.
std::string print(const Function& function, bool whole_constants = false);

/// Reads what `print` writes, and infers result types that the text leaves out. Errors give line and column.
Function parse_function(std::string_view text);

/// Reads what a Dim's `operator<<` writes.
Dim read_dim(Scanner& scanner);

}  // namespace kiln
