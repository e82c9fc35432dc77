#pragma once

#include <map>

#include "tools/quantize/reference.h"
#include "tools/quantize/writer.h"

namespace kiln::quantize {

/// Compiles quantized models, and runs them beside the float one.
class Meter {
 public:
  Meter(Session& session, Reference& reference)
      : session_(session), reference_(reference), outputs_(reference.compared()) {}

  Cost cost(const Recipe& recipe);
  /// Cost::error with each of the recipe's layers alone in int8, by the index of its node. It takes one compile, and a
  /// run for each layer and sample.
  std::map<int, double> sensitivity(const Recipe& recipe);

 private:
  Session& session_;
  Reference& reference_;
  const std::vector<std::string>& outputs_;
};

}  // namespace kiln::quantize
