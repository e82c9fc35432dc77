#pragma once

#include "frontends/onnx/converter.h"
#include "ir/compose/rotary.h"

namespace kiln::onnx_frontend {

/// A node's cos_cache and sin_cache, which have a row for each position.
class RotaryTables {
 public:
  RotaryTables(const Node& node, int cos_input, bool interleaved);

  [[nodiscard]] const Dim& rows() const { return cos_.dim(0); }
  /// Requires the tables to have the rows from `least` to `greatest`. The two functions below do not check.
  void require_positions(const Dim& least, const Dim& greatest) const;
  /// For a tensor of positions, and for `count` of them in a row.
  [[nodiscard]] Rotation at(const Expr& positions) const;
  [[nodiscard]] Rotation from(const Dim& first, const Dim& count) const;

 private:
  Builder& b_;
  /// As they are stored, so that only the rows in use are widened.
  Expr cos_, sin_;
  bool interleaved_;
};

}  // namespace kiln::onnx_frontend
