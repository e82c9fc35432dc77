#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kiln {

/// Advice for a name that is not among `known`: the nearest one if it is a likely slip, and otherwise a short list.
std::string suggest(std::string_view wrong, std::vector<std::string_view> known);

}  // namespace kiln
