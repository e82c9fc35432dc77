#include "tools/tune/plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace kiln::tune {
namespace {

constexpr double kLeft = 70, kRight = 690, kTop = 60, kBottom = 350;
constexpr const char* kEstimateColour = "#1f6fb2";
constexpr const char* kMeasuredColour = "#c8501e";

/// Covers a range with about five ticks at round numbers.
struct Axis {
  Axis(double low, double high, double least_step) {
    const double wanted = std::max((high - low) / 5, least_step);
    const double power = std::pow(10, std::floor(std::log10(wanted)));
    step = power * (wanted <= power ? 1 : wanted <= 2 * power ? 2 : wanted <= 5 * power ? 5 : 10);
    first = std::floor(low / step) * step;
    steps = std::max(static_cast<int>(std::ceil((high - first) / step)), 1);
  }
  [[nodiscard]] double tick(int index) const { return first + index * step; }
  [[nodiscard]] double fraction(double value) const { return (value - first) / (steps * step); }

  double first = 0, step = 0;
  int steps = 0;
};

std::string label(double x, double y, std::string_view anchor, std::string_view text,
                  std::string_view colour = "#333") {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}' fill='{}'>{}</text>\n", x, y, anchor, colour, text);
}

}  // namespace

std::string plot_history(const TuneReport& report) {
  const double standard = std::max(report.default_seconds * 1e3, 1e-6);
  double low = 0.99, high = 1.005;
  for (const auto* series : {&report.history, &report.confirmations}) {
    for (const Status& status : *series) {
      low = std::min(low, status.relative_time);
      high = std::max(high, status.relative_time);
    }
  }
  const Axis trials(0, report.trials, 1), times(low * standard, high * standard, 0);
  const auto x = [&](double count) { return kLeft + trials.fraction(count) * (kRight - kLeft); };
  const auto y = [&](double milliseconds) { return kBottom - times.fraction(milliseconds) * (kBottom - kTop); };

  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 400' font-family='sans-serif' font-size='13'>\n"
      "<rect width='720' height='400' fill='white'/>\n";
  svg += label(kLeft, 22, "start",
               fmt::format("Time of a run in ms, on {} thread(s): {:.4g} with the defaults, {:.4g} tuned",
                           report.threads, standard, report.tuned_seconds * 1e3));
  svg += label(kLeft, 44, "start", "— estimated from kernels alone", kEstimateColour);
  svg += label(kLeft + 230, 44, "start", "● measured in whole runs", kMeasuredColour);
  svg += label(kLeft + 430, 44, "start", "- - the defaults", "#666");
  for (int i = 0; i <= times.steps; ++i) {
    svg += fmt::format("<path d='M{} {:.1f}H{}' stroke='#ddd'/>\n", kLeft, y(times.tick(i)), kRight);
    svg += label(kLeft - 8, y(times.tick(i)) + 4, "end", fmt::format("{:.5g}", times.tick(i)));
  }
  for (int i = 0; i <= trials.steps; ++i)
    svg += label(x(trials.tick(i)), kBottom + 18, "middle", fmt::format("{:.0f}", trials.tick(i)));
  svg +=
      label((kLeft + kRight) / 2, kBottom + 40, "middle",
            report.resumed_trials > 0 ? fmt::format("Trials, after {} in the log", report.resumed_trials) : "Trials");

  svg += fmt::format("<path d='M{} {:.1f}H{}' stroke='#666' stroke-dasharray='5 4'/>\n", kLeft, y(standard), kRight);
  const double start = report.history.empty() ? 1 : report.history.front().relative_time;
  svg += fmt::format("<path fill='none' stroke='{}' stroke-width='2' d='M{} {:.1f}", kEstimateColour, kLeft,
                     y(start * standard));
  for (const Status& status : report.history)
    svg += fmt::format("H{:.1f}V{:.1f}", x(status.trials), y(status.relative_time * standard));
  svg += "'/>\n";
  for (const Status& status : report.confirmations) {
    svg += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='4' fill='{}'/>\n", x(status.trials),
                       y(status.relative_time * standard), kMeasuredColour);
  }
  return svg + "</svg>\n";
}

}  // namespace kiln::tune
