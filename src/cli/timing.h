#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kiln/model.h"

namespace kiln::cli {

/// The times of whole runs, in seconds.
struct RunTimes {
  int runs = 0;
  double fastest = 0, p10 = 0, median = 0, p90 = 0;
};

/// What one kernel costs in one run of the model, on average.
struct KernelTime {
  std::string kernel;
  std::vector<std::string> nodes;
  double seconds = 0, flops = 0, bytes = 0;
};

/// With `runs` 0, takes as many as fit in two seconds, and at least ten.
RunTimes time_runs(const Model& model, std::span<const DLTensor> inputs, const KilnOptions& options, int runs);

/// The slowest first. Measured apart from time_runs, whose figures then include no reading of clocks between kernels.
std::vector<KernelTime> time_kernels(const Model& model, std::span<const DLTensor> inputs, const KilnOptions& options,
                                     int runs);

}  // namespace kiln::cli
