#pragma once
// A model's inputs and outputs in the file's own words, for interfaces that must repeat them. Compiling trusts less.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "frontends/onnx/import.h"

namespace kiln::onnx_frontend {

/// Nothing, a number or a name.
using DeclaredSize = std::variant<std::monostate, int64_t, std::string>;

struct DeclaredValue {
  std::string name;
  /// As in TensorProto, such as "FLOAT".
  std::string element_type;
  /// For a sequence, that of its items.
  std::optional<std::vector<DeclaredSize>> shape;
};

struct Signature {
  /// `defaulted` are the inputs that have an initializer, which a caller may leave out. `inputs` are the others.
  std::vector<DeclaredValue> inputs, defaulted, outputs;
};

Signature signature_of(const ModelFile& file);

}  // namespace kiln::onnx_frontend
