#pragma once
// Builds a preprocessing config into a model, whose picture input then takes a camera's frames.

#include "ir/module.h"
#include "tools/data/preprocess.h"

namespace kiln {

class FrameInput {
 public:
  /// Finds the picture among the inputs of `module`, which needs nothing else.
  FrameInput(const Module& module, const PreprocessConfig& config);

  [[nodiscard]] const std::string& name() const { return fit_.input.name; }
  /// The shape of what the config makes, with -1 for a size that follows the frame's.
  [[nodiscard]] Ints prepared_shape() const;
  /// For a module whose picture has that shape.
  void build_into(Module& module) const;

 private:
  std::string source_;
  size_t port_;
  Preprocessing fit_;
};

}  // namespace kiln
