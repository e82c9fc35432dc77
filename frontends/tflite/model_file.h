#pragma once
// A TFLite file whose offsets and indices have all been checked.

#include <schema_generated.h>

#include <bit>
#include <map>
#include <string>
#include <vector>

#include "ir/expr.h"

namespace kiln::tflite_frontend {

/// In place of an optional operand's index.
inline constexpr int kAbsent = -1;

template <typename T>
int64_t size_of(const flatbuffers::Vector<T>* items) {
  return items == nullptr ? 0 : items->size();
}

/// A vector that is absent is empty. The verifier does not check that 8-byte elements are aligned.
template <typename T>
Ints integers_of(const flatbuffers::Vector<T>* items) {
  static_assert(std::endian::native == std::endian::little);
  Ints values(size_of(items));
  for (size_t i = 0; i < values.size(); ++i) {
    T value;
    std::memcpy(&value, items->Data() + i * sizeof(T), sizeof(T));
    values[i] = value;
  }
  return values;
}

struct Tensor {
  const fb::Tensor* stored;
  /// That of a signature if it has one, or else the file's. If that is empty or taken, "#" and the index follow it.
  std::string name;
  /// Empty unless it is a constant.
  std::span<const std::byte> data;

  [[nodiscard]] Ints shape() const { return integers_of(stored->shape()); }
};

struct Operator {
  const fb::Operator* stored;
  /// Such as "CONV_2D", or a custom operator's own name.
  std::string type;
  bool is_custom;
  /// Indices of tensors. There is at least one output, unless the operator has only an effect.
  Ints inputs, outputs;
};

/// An input or output of a graph.
struct Endpoint {
  std::string name;
  int64_t tensor;
};

struct Graph {
  std::vector<Tensor> tensors;
  /// In the order in which they run.
  std::vector<Operator> operators;
  std::vector<Endpoint> inputs, outputs;

  /// Operators have no names of their own, so each goes by its first output.
  [[nodiscard]] SourceNode node(const Operator& op) const {
    return {op.outputs.empty() ? "" : tensors[op.outputs.front()].name, op.type};
  }
};

class ModelFile {
 public:
  /// `subject` names the file in an Error.
  ModelFile(Bytes bytes, const std::string& subject);

  /// What keeps each tensor's data alive.
  std::shared_ptr<const void> owner;
  /// At least one.
  std::vector<Graph> graphs;
  /// The key of each signature, with the index of its graph.
  std::vector<std::pair<std::string, size_t>> signatures;
};

}  // namespace kiln::tflite_frontend
