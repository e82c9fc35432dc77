#pragma once

#include <string_view>

#include "target/table.h"

namespace kiln {

/// The platform that a word names, as the table or any of LLVM's triples for it does; null if it is none of ours.
const Platform* find_platform(std::string_view word);

/// Where the name of one of its processors compiles for.
const Platform& usual_platform(const Architecture& architecture);

}  // namespace kiln
