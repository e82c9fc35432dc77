#pragma once
// A model's inputs and outputs in the file's own words, for interfaces that must repeat them. Compiling trusts less.

#include <cstdint>
#include <map>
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
  /// For an output of strings, which is compiled as positions in this list.
  std::vector<std::string> texts;
  /// For an output of maps, which is compiled as a row for each: the key of each column.
  std::vector<std::variant<int64_t, std::string>> keys;
};

struct Signature {
  /// `defaulted` are the inputs that have an initializer, which a caller may leave out. `inputs` are the others.
  std::vector<DeclaredValue> inputs, defaulted, outputs;
  /// The files of its external data, relative to the model's folder, in each spelling that the reader tries.
  std::vector<std::string> data_files;
  /// "producer_name", "graph_name", "domain", "description" and "graph_description".
  std::map<std::string, std::string> descriptions;
  std::map<std::string, std::string> metadata;
  int64_t version = 0;
};

Signature signature_of(const ModelFile& file);

}  // namespace kiln::onnx_frontend
