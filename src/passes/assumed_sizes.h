#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "ir/expr.h"

namespace kiln {

/// A value for each symbol, at which a model of dynamic shape is counted: 1 for an input's first axis and for a size
/// that depends on data, and a picture's side for any other.
class AssumedSizes {
 public:
  explicit AssumedSizes(const Function& function);

  std::map<std::string, int64_t> of_inputs;

  /// Gives Dim::kMaxExtent for a size that overflows.
  int64_t operator()(const Dim& size) const;
  [[nodiscard]] int64_t bytes(const Expr& value) const;
};

}  // namespace kiln
