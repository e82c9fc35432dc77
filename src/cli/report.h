#pragma once
// How the subcommands print.

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::cli {

using Json = nlohmann::ordered_json;

void print_json(const Json& report);

/// A user's name as it is, unless it holds characters that a terminal would act on.
std::string printable(std::string_view name);

/// "3.21 ms", in whichever unit suits.
std::string duration_text(double seconds);

/// Prints indented rows in columns. `alignment` has a '<' or a '>' for each column.
void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);

}  // namespace kiln::cli
