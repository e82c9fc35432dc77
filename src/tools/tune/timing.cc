#include "tools/tune/timing.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "support/diagnostic.h"

namespace kiln::tune {

using Json = nlohmann::json;

Job make_job(const std::vector<ScratchFile>& libraries, const Rules& rules, double time_limit) {
  const Json text{{"threads", rules.threads},
                  {"least_rounds", rules.least_rounds},
                  {"most_rounds", rules.most_rounds},
                  {"seconds", rules.seconds},
                  {"give_up_ratio", rules.give_up_ratio},
                  {"cold_weights", rules.cold_weights},
                  {"warm_up", rules.warm_up},
                  {"whole_model", rules.whole_model},
                  {"on_gpu", rules.on_gpu},
                  {"gpu", rules.gpu},
                  {"shapes", rules.shapes}};
  Job job{.rules = text.dump(), .time_limit = time_limit + rules.seconds};
  for (const ScratchFile& library : libraries) job.libraries.push_back(*library);
  return job;
}

Timings read_timings(const JobResult& result) try {
  if (!result.failure.empty()) return {.failure = result.failure};
  const Json reply = Json::parse(result.reply);
  if (const double error = reply.value("error", 0.0); error > 1)
    return {.failure = fmt::format("its outputs differ from the default's by {:.3g} times the tolerance", error)};
  Timings timings{.cpu = reply.at("cpu"), .threads = reply.at("threads")};
  if (!reply.contains("seconds")) return timings;
  reply.at("seconds").get_to(timings.seconds);
  reply.at("kernels").get_to(timings.kernels);
  reply.at("kernel_seconds").get_to(timings.kernel_seconds);
  return timings;
} catch (const Json::exception& fault) {
  return {.failure = fmt::format("its reply cannot be read: {}", fault.what())};
}

double median(Samples samples) {
  ensure(!samples.empty(), "a median needs samples");
  std::ranges::sort(samples);
  return (samples[samples.size() / 2] + samples[(samples.size() - 1) / 2]) / 2;
}

Ratio::Ratio(const Samples& times, const Samples& reference) {
  constexpr double kClockTick = 1e-9;
  Samples ratios;
  for (size_t i = 0; i < times.size(); ++i) ratios.push_back((times[i] + kClockTick) / (reference.at(i) + kClockTick));
  std::ranges::sort(ratios);
  median = tune::median(ratios);
  fastest = (std::ranges::min(times) + kClockTick) / (std::ranges::min(reference) + kClockTick);
  // The number of ratios below the true median is binomial, with a standard deviation of sqrt(count) / 2.
  const auto count = static_cast<double>(ratios.size());
  const auto outside = static_cast<int64_t>(std::floor((count - 1) / 2 - 0.98 * std::sqrt(count)));
  low = outside < 0 ? 0 : ratios[outside];
  high = outside < 0 ? std::numeric_limits<double>::infinity() : ratios[ratios.size() - 1 - outside];
}

}  // namespace kiln::tune
