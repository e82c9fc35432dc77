#pragma once

#include <vector>

#include "codegen/library.h"

namespace kiln {

/// The types by which a library describes itself.
struct Signature {
  std::vector<TensorType> inputs, outputs;
};

/// The inputs are those of the usual case of the most general shapes. An output has the highest of its ranks in the
/// cases of those shapes, and a fixed size only where all of them agree.
Signature signature_of(const LibrarySpec& spec);

}  // namespace kiln
