#pragma once
// The shapes at which a library with open sizes is timed.

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "codegen/library.h"

namespace kiln::tune {

/// By input. Run N takes the Nth shape of each, or its only one.
using GivenShapes = std::map<std::string, std::vector<Ints>>;

/// One run of a model.
struct Run {
  /// The value of each open size of its inputs.
  std::unordered_map<Dim, int64_t> sizes;
  std::vector<Ints> input_shapes;

  /// Static, unless it depends on data.
  [[nodiscard]] Dim at(const Dim& size) const;
  [[nodiscard]] Shape at(Shape shape) const;
};

/// At least one. Throws Error unless the shapes suit the model's inputs and settle all their sizes.
std::vector<Run> runs_of(const LibrarySpec& model, const GivenShapes& shapes);

}  // namespace kiln::tune
