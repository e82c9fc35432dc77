#pragma once

#include <memory>
#include <optional>

#include "ir/dim.h"
#include "kiln/dsl.h"
#include "tools/tune/measurer.h"

namespace kiln {

/// Connects to the places that `options` name, and puts their CPU in place of "native". Null if they name none.
std::unique_ptr<tune::Measurer> connect_for(dsl::TuneOptions& options);

/// As dsl::tune. With `estimate`, an operator with open sizes is timed at the sizes that it gives.
dsl::Tuned tune_operator(const std::function<dsl::Schedule(dsl::Knobs&)>& make, const dsl::TuneOptions& options,
                         tune::Measurer* measurer, const std::function<double(const Dim&)>& estimate = {});

/// The trace that `tune_operator` has logged as best for this target and these threads, unless that is the default.
std::optional<std::string> logged_winner(const std::function<dsl::Schedule(dsl::Knobs&)>& make,
                                         const dsl::TuneOptions& options,
                                         const std::function<double(const Dim&)>& estimate);

}  // namespace kiln
