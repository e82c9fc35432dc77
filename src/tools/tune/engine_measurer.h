#pragma once

#include <memory>
#include <string>

#include "remote/engines.h"
#include "tools/tune/measurer.h"

namespace kiln::tune {

/// Holds each contest in this process, between models that the engine runs. Not every engine's runner can fork.
std::unique_ptr<Measurer> engine_measurer(const remote::Engine& engine);

}  // namespace kiln::tune
