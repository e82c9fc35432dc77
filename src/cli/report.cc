#include "cli/report.h"

#include <algorithm>

#include "cli/caller.h"
#include "driver/plan.h"
#include "support/diagnostic.h"

namespace kiln::cli {

void print_json(const Json& report) {
  // Names in a model and paths need not be valid UTF-8.
  const std::string text = report.dump(2, ' ', false, Json::error_handler_t::replace);
  if (Caller* function = caller()) {
    function->json = text;
  } else {
    say("{}\n", text);
  }
}

void print_text(std::string_view text) {
  if (Caller* function = caller()) {
    function->text += text;
  } else {
    fmt::print("{}", text);
  }
}

void warn(const std::string& message) { caller() != nullptr ? caller()->warn(message) : print_warning(message); }

void deliver(const Json& report, bool as_json, const std::function<void()>& say_it) {
  if (as_json || caller() != nullptr) print_json(report);
  if (!as_json) say_it();
}

std::string printable(std::string_view name) {
  const auto is_control = [](unsigned char letter) { return letter < 0x20 || letter == 0x7f; };
  return std::ranges::any_of(name, is_control) ? quote(name) : std::string(name);
}

std::string duration_text(double seconds) {
  if (seconds >= 1) return fmt::format("{:.2f} s", seconds);
  if (seconds >= 1e-3) return fmt::format("{:.2f} ms", seconds * 1e3);
  return fmt::format("{:.1f} us", seconds * 1e6);
}

void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment) {
  std::vector<size_t> widths(alignment.size(), 0);
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      line += "  " + (alignment[column] == '>' ? padding + row[column] : row[column] + padding);
    }
    line.erase(line.find_last_not_of(' ') + 1);
    say("{}\n", line);
  }
}

}  // namespace kiln::cli
