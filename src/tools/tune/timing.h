#pragma once
// The tuner's side of a contest (remote/contest/contest.h): what it asks for, and what it makes of the times.

#include <cmath>
#include <string>
#include <vector>

#include "tools/tune/measurer.h"
#include "tools/tune/scratch.h"

namespace kiln::tune {

/// Seconds, one for each round.
using Samples = std::vector<double>;

struct Rules {
  int threads = 0;
  int least_rounds = 1, most_rounds = 1;
  double seconds = 0;
  double give_up_ratio = 0;
  bool cold_weights = false, warm_up = false, whole_model = false;
  bool on_gpu = false;
  int gpu = 0;
  std::vector<std::vector<std::vector<int64_t>>> shapes;
};

Job make_job(const std::vector<ScratchFile>& libraries, const Rules& rules, double time_limit);

struct Timings {
  /// If this is set, nothing else is. Wrong outputs are a failure too.
  std::string failure;
  std::string cpu;
  int threads = 0;
  std::vector<Samples> seconds;
  std::vector<std::vector<std::string>> kernels;
  std::vector<std::vector<Samples>> kernel_seconds;
};

Timings read_timings(const JobResult& result);

double median(Samples samples);

/// The median of one contestant's time over another's in the same round, which a drifting machine leaves alone, with
/// a 95% confidence interval that assumes nothing about the noise.
struct Ratio {
  double median = 1, low = 0, high = 0;
  /// The ratio of their fastest runs. Over ten rounds on a shared host it scatters half as much as the median, but it
  /// does not see which of the two suffers more from busy neighbours.
  double fastest = 1;

  Ratio(const Samples& times, const Samples& reference);
  /// Gains of under 1% come and go with the placement of pages, however many rounds agree on them.
  [[nodiscard]] bool is_faster() const { return high < 1 && median < 0.99; }
  [[nodiscard]] bool is_slower() const { return low > 1; }
  /// What a search should go by.
  [[nodiscard]] double estimate() const { return std::sqrt(median * fastest); }
};

}  // namespace kiln::tune
