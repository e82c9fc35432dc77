#pragma once

#include <string>
#include <string_view>

#include "ir/module.h"

namespace kiln {

/// The self-contained C header of a library that is compiled from `module`. `prefix` must be a C identifier.
std::string header_text(std::string_view prefix, const Module& module);

}  // namespace kiln
