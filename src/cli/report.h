#pragma once
// How the subcommands print.

#include <fmt/format.h>

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::cli {

using Json = nlohmann::ordered_json;

// What these print goes to the Caller instead, if there is one.

void print_json(const Json& report);
void print_text(std::string_view text);
template <typename... Values>
void say(fmt::format_string<Values...> format, Values&&... values) {
  print_text(fmt::format(format, std::forward<Values>(values)...));
}
void warn(const std::string& message);

/// Prints the report as JSON, or has `say_it` put it in words. A Caller gets both.
void deliver(const Json& report, bool as_json, const std::function<void()>& say_it);

/// A user's name as it is, unless it holds characters that a terminal would act on.
std::string printable(std::string_view name);

/// "3.21 ms", in whichever unit suits.
std::string duration_text(double seconds);

/// Prints indented rows in columns. `alignment` has a '<' or a '>' for each column.
void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);

}  // namespace kiln::cli
