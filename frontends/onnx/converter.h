#pragma once

#include <dmlc/registry.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/compose/elementwise.h"

namespace kiln::onnx_frontend {

// The lowerings that all frontends share are the converters' vocabulary.
using namespace compose;

/// What a converter sees of an ONNX node. A missing or mistyped input or attribute throws an Error, and the importer
/// adds the node and its operands' types to every Error that a converter lets out.
class Node {
 public:
  struct State;
  explicit Node(State& state) : state_(state) {}

  [[nodiscard]] Builder& builder() const;
  [[nodiscard]] const std::string& op_type() const;
  [[nodiscard]] int opset() const;

  [[nodiscard]] int input_count() const;
  [[nodiscard]] bool has_input(int index) const;
  [[nodiscard]] Expr input(int index) const;
  [[nodiscard]] std::vector<Expr> inputs() const;
  /// The elements of an integer input, as Builder::to_dims gives them.
  [[nodiscard]] std::vector<Dim> input_dims(int index) const;
  [[nodiscard]] int output_count() const;
  [[nodiscard]] bool wants_output(int index) const;

  [[nodiscard]] bool has(std::string_view attribute) const;
  [[nodiscard]] int64_t integer(std::string_view attribute, std::optional<int64_t> fallback = {}) const;
  [[nodiscard]] bool flag(std::string_view attribute, bool fallback = false) const {
    return integer(attribute, fallback ? 1 : 0) != 0;
  }
  [[nodiscard]] float real(std::string_view attribute, std::optional<float> fallback = {}) const;
  [[nodiscard]] std::string text(std::string_view attribute, std::optional<std::string> fallback = {}) const;
  /// The lists are empty when the attribute is absent.
  [[nodiscard]] Ints integers(std::string_view attribute) const;
  [[nodiscard]] std::vector<float> reals(std::string_view attribute) const;
  [[nodiscard]] std::vector<std::string> texts(std::string_view attribute) const;
  /// A dense or sparse tensor attribute, as a constant.
  [[nodiscard]] Expr tensor(std::string_view attribute) const;
  [[nodiscard]] DType dtype(std::string_view attribute, std::optional<DType> fallback = {}) const;
  /// A string attribute as an enum. An unknown string is an error that lists the known ones.
  template <typename T>
  [[nodiscard]] T choice(std::string_view attribute, const std::vector<std::pair<std::string_view, T>>& options,
                         T fallback) const {
    if (!has(attribute)) return fallback;
    std::vector<std::string_view> names;
    names.reserve(options.size());
    for (const auto& option : options) names.push_back(option.first);
    return options[choice_index(attribute, names)].second;
  }
  /// Checks that `value` is in [-rank, rank), and counts it from the start.
  [[nodiscard]] int axis(int64_t value, int rank) const;

  /// Records why the node took a slower, general operator. An error under ImportOptions::strict_resize.
  void note_fallback(const std::string& missed_constraint) const;

  [[nodiscard]] State& state() const { return state_; }

 private:
  [[nodiscard]] size_t choice_index(std::string_view attribute, const std::vector<std::string_view>& names) const;

  State& state_;
};

/// Gives one value for each output; those that the node does not want may be null or left off the end.
using Convert = std::function<std::vector<Expr>(Node&)>;

struct Converter : dmlc::FunctionRegEntryBase<Converter, Convert> {
  int first_opset = 1;
  bool widens_narrow_floats = true;
  /// It gives Values, not tensors.
  bool is_structured = false;
  std::string limit_text;

  Converter& since(int opset) { return first_opset = opset, *this; }
  /// Without this, float16 and bfloat16 inputs arrive as float32, and float32 results count as the type that the
  /// operator's schema gives them. With it, that happens only where the operator passes on such a result.
  Converter& keeps_narrow_floats() { return widens_narrow_floats = false, *this; }
  /// What the specification allows and this converter refuses, for the operator reference.
  Converter& limits(std::string text) { return limit_text = std::move(text), *this; }

  /// `name` is the operator's, with "domain::" before it outside the default domain.
  static Converter& declare(const std::string& name, Convert convert);
  static Converter& declare(const std::string& name, std::function<Expr(Node&)> convert);
};

}  // namespace kiln::onnx_frontend

/// `KILN_ONNX_CONVERTER("Upsample", convert_upsample).since(7);`
#define KILN_ONNX_CONVERTER(name, convert) KILN_REGISTRATION = ::kiln::onnx_frontend::Converter::declare(name, convert)
