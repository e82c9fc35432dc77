#include "cli/timing.h"

#include <algorithm>
#include <functional>

namespace kiln::cli {
namespace {

constexpr double kBudgetSeconds = 2;
constexpr int kFewestRuns = 10;
constexpr int kMostRuns = 100'000;
constexpr int kWarmUpRuns = 2;

/// The first runs fault in the weights and the arena, and start the threads.
Context warm_context(const Model& model, std::span<const DLTensor> inputs, KilnOptions options, bool profile) {
  options.profile = profile ? 1 : 0;
  Context context(model, options);
  context.time(inputs, kWarmUpRuns, kWarmUpRuns, 0);
  return context;
}

}  // namespace

RunTimes time_runs(const Model& model, std::span<const DLTensor> inputs, const KilnOptions& options, int runs) {
  Context context = warm_context(model, inputs, options, false);
  std::vector<double> times =
      runs > 0 ? context.time(inputs, runs, runs, 0) : context.time(inputs, kFewestRuns, kMostRuns, kBudgetSeconds);
  std::ranges::sort(times);
  const auto percentile = [&](size_t percent) { return times[((times.size() - 1) * percent + 50) / 100]; };
  return {static_cast<int>(times.size()), times.front(), percentile(10), percentile(50), percentile(90)};
}

std::vector<KernelTime> time_kernels(const Model& model, std::span<const DLTensor> inputs, const KilnOptions& options,
                                     int runs) {
  Context context = warm_context(model, inputs, options, true);
  const std::span<const KilnKernelProfile> so_far = context.profile();
  const std::vector<KilnKernelProfile> warm_up(so_far.begin(), so_far.end());
  context.time(inputs, runs, runs, 0);

  std::vector<KernelTime> kernels;
  const std::span<const KilnKernelProfile> totals = context.profile();
  for (size_t i = 0; i < totals.size(); ++i) {
    const auto each_run = [&](int64_t KilnKernelProfile::* field) {
      return static_cast<double>(totals[i].*field - warm_up.at(i).*field) / runs;
    };
    if (totals[i].calls == 0) continue;
    kernels.push_back({totals[i].kernel,
                       {totals[i].nodes, totals[i].nodes + totals[i].node_count},
                       each_run(&KilnKernelProfile::nanoseconds) * 1e-9,
                       each_run(&KilnKernelProfile::flops),
                       each_run(&KilnKernelProfile::bytes)});
  }
  std::ranges::sort(kernels, std::greater<>(), &KernelTime::seconds);
  return kernels;
}

}  // namespace kiln::cli
