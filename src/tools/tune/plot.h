#pragma once

#include <string>

#include "tools/tune/tune.h"

namespace kiln::tune {

/// An SVG of a run's time against trials: the estimate from kernels alone as a line, and whole runs as dots.
std::string plot_history(const TuneReport& report);

}  // namespace kiln::tune
