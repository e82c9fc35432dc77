#pragma once

#include <functional>
#include <string>

namespace kiln::remote {

struct Outcome {
  bool succeeded = false;
  /// What the work gave, or why it failed.
  std::string text;
};

/// Does `work` in a fork, which may throw, crash or never end.
Outcome run_in_child(const std::function<std::string()>& work, double time_limit);

}  // namespace kiln::remote
