#pragma once

#include <string>
#include <vector>

#include "tools/quantize/session.h"

namespace kiln::quantize {

/// The float model, compiled once for both calibrating and measuring.
class Reference {
 public:
  /// `observed` are the tensors to calibrate.
  Reference(const Session& session, const std::vector<std::string>& observed);

  /// The tensors that models are compared by.
  [[nodiscard]] const std::vector<std::string>& compared() const { return compared_; }
  /// Gives those of the observed and compared tensors that are named. They last until the next run.
  std::vector<DLTensor> run(const Batch& batch, const std::vector<std::string>& names);

 private:
  std::vector<std::string> compared_;
  /// Sorted.
  std::vector<std::string> outputs_;
  Runner runner_;
};

}  // namespace kiln::quantize
