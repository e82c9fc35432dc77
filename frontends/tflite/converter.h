#pragma once
// A converter turns one operator into calls of the IR:
//
//   KILN_TFLITE_CONVERTER("RELU6", [](const Node& node) -> Expr { return node.operand(0).clamp(0, 6); });

#include <functional>

#include "frontends/tflite/importer.h"
#include "ir/compose/elementwise.h"

namespace kiln::tflite_frontend {

using compose::Elementwise;

class Node {
 public:
  Node(Scope& scope, const Operator& op) : scope_(scope), op_(op) {}

  [[nodiscard]] Builder& builder() const { return scope_.builder; }
  [[nodiscard]] Importer& importer() const { return scope_.importer; }
  [[nodiscard]] const std::string& type() const { return op_.type; }
  [[nodiscard]] int input_count() const { return static_cast<int>(op_.inputs.size()); }
  [[nodiscard]] int output_count() const { return static_cast<int>(op_.outputs.size()); }
  [[nodiscard]] bool has_input(int index) const { return index < input_count() && op_.inputs[index] != kAbsent; }
  [[nodiscard]] DType output_type() const { return dtype_of(scope_.graph.tensors[op_.outputs.at(0)]); }
  [[nodiscard]] std::optional<Quantization> quantization(int index) const {
    return quantization_of(scope_.graph.tensors[tensor(index)]);
  }

  [[nodiscard]] Expr stored(int index) const { return scope_.stored(tensor(index)); }
  /// As Scope::real. Where every input is made of sizes, i32 becomes i64, in which the IR can follow their arithmetic.
  [[nodiscard]] Expr input(int index) const;
  [[nodiscard]] Elementwise operand(int index) const { return {builder(), input(index)}; }
  [[nodiscard]] std::vector<Expr> inputs() const;
  /// An input that must be float32 or quantized, and have `rank`. `role` names it in an Error.
  [[nodiscard]] Expr floats(int index, int rank, std::string_view role) const;
  /// The elements of a small tensor of integers, of which there must be `count` if that is given.
  [[nodiscard]] Shape dims(int index, std::optional<int64_t> count = {}) const;
  /// The same, where they must be known when compiling.
  [[nodiscard]] Ints integers(int index, std::optional<int64_t> count = {}) const;

  /// Those that the file leaves out have the schema's defaults.
  template <typename Options>
  [[nodiscard]] const Options& options() const {
    const Options* stored = op_.stored->options_type() == fb::OptionsTraits<Options>::enum_value
                                ? static_cast<const Options*>(op_.stored->options())
                                : nullptr;
    return stored != nullptr ? *stored : *reinterpret_cast<const Options*>(empty_table());
  }
  [[nodiscard]] std::vector<uint8_t> custom_options() const;

 private:
  [[nodiscard]] int64_t tensor(int index) const;
  [[nodiscard]] bool computes_sizes() const;
  static const flatbuffers::Table* empty_table();

  Scope& scope_;
  const Operator& op_;
};

/// Counts a negative axis from the end, and refuses one that is out of range.
int checked_axis(int64_t axis, int rank);
/// As op::cast, but sizes stay known between i32 and i64: TFLite computes them in i32, and they never overflow it.
Expr cast_keeping_sizes(Builder& b, const Expr& x, DType dtype);
/// Applies an operator's fused activation.
Expr activate(const Node& node, const Expr& x, fb::Activation activation);

using Converter = std::function<std::vector<Expr>(const Node&)>;
/// Null if there is none.
const Converter* find_converter(const Operator& op);
/// The name of a custom operator comes after "custom:".
Converter& declare_converter(const std::string& name, Converter converter);
Converter& declare_converter(const std::string& name, std::function<Expr(const Node&)> converter);

}  // namespace kiln::tflite_frontend

#define KILN_TFLITE_CONVERTER(name, ...) KILN_REGISTRATION = declare_converter(name, __VA_ARGS__)
