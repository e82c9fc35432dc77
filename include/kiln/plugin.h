#pragma once
// Converters for ONNX operators, from outside the compiler. docs/guide/adding-a-converter.md is the manual.
//
//   KILN_PLUGIN(converters) {
//     converters.add("com.example::Square", [](kiln::Node& node) {
//       return node.call("mul", {node.input(0), node.input(0)});
//     });
//   }

#include <concepts>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "kiln/dsl.h"

/// The release of these headers. A plugin loads only into the release that it was built against.
#define KILN_PLUGIN_VERSION "0.1.0"

namespace kiln {

/// An attribute of an IR operator: a number, a size, a list of those, or a word.
class Attribute {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Attribute(const dsl::Value& number);
  Attribute(const dsl::Values& list);
  Attribute(std::initializer_list<dsl::Value> list) : Attribute(dsl::Values(list)) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Attribute(T number) : Attribute(dsl::Value(number)) {}
  Attribute(std::string word) : text_(std::move(word)) {}
  Attribute(const char* word) : text_(word) {}
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] const std::string& text() const { return text_; }
  /// The numbers and sizes that it is made of.
  [[nodiscard]] const dsl::Values& values() const { return values_; }

 private:
  std::string text_;
  dsl::Values values_;
};
using Attributes = std::map<std::string, Attribute>;

/// An ONNX node, and the builder of what it becomes. It and its tensors are of use only while its converter runs. The
/// compiler adds the node's name and its inputs' types to every Error that a converter lets out.
class Node {
 public:
  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::string op_type() const;
  /// The version of the node's domain that the model imports.
  [[nodiscard]] int opset() const;

  [[nodiscard]] int input_count() const;
  [[nodiscard]] bool has_input(int index) const;
  /// A float16 or bfloat16 input arrives as float32, and float32 results then go back to its type.
  [[nodiscard]] dsl::Tensor input(int index) const;
  [[nodiscard]] int output_count() const;

  /// These throw if the attribute has another type, or is absent and has no fallback. An absent list is empty.
  [[nodiscard]] bool has(const std::string& attribute) const;
  [[nodiscard]] int64_t integer(const std::string& attribute, std::optional<int64_t> fallback = {}) const;
  [[nodiscard]] double real(const std::string& attribute, std::optional<double> fallback = {}) const;
  [[nodiscard]] std::string text(const std::string& attribute, std::optional<std::string> fallback = {}) const;
  [[nodiscard]] std::vector<int64_t> integers(const std::string& attribute) const;
  [[nodiscard]] std::vector<double> reals(const std::string& attribute) const;
  [[nodiscard]] std::vector<std::string> texts(const std::string& attribute) const;
  [[nodiscard]] dsl::Tensor tensor(const std::string& attribute) const;
  /// A text attribute that must be one of `choices`. Absent, it is the first.
  [[nodiscard]] std::string choice(const std::string& attribute, const std::vector<std::string>& choices) const;
  /// Refuses a node with an attribute that is not among these.
  void allow_attributes(const std::vector<std::string>& known) const;

  /// A tensor's elements, if it is a constant.
  [[nodiscard]] std::optional<std::vector<double>> values(const dsl::Tensor& tensor) const;
  /// The elements of a short integer tensor as sizes, whether they are constant or known only at run time.
  [[nodiscard]] dsl::Values sizes(const dsl::Tensor& tensor) const;
  /// Refuses the model unless a condition on sizes holds. If that depends on the input, the library checks each run.
  void require(const dsl::Value& condition, const std::string& message) const;

  [[nodiscard]] dsl::Tensor constant(const std::vector<double>& elements, const std::vector<int64_t>& shape = {},
                                     const std::string& dtype = "float32") const;
  /// Calls an operator of the IR. Elementwise ones broadcast as NumPy's do.
  [[nodiscard]] dsl::Tensor call(const std::string& op, const dsl::Tensors& operands,
                                 const Attributes& attributes = {}) const;
  /// The same for an operator with several results.
  [[nodiscard]] dsl::Tensors call_multi(const std::string& op, const dsl::Tensors& operands,
                                        const Attributes& attributes = {}) const;
  /// The outputs of `schedule`, computed by one kernel with its loops. Any other compute gets an automatic one.
  [[nodiscard]] dsl::Tensors build(const dsl::Schedule& schedule) const;
  /// What the node would become without a plugin.
  [[nodiscard]] dsl::Tensors standard() const;

  class State;
  explicit Node(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<State> state_;
};

/// Converters by operator: "domain::Name", or "Name" to replace the converter of a standard one.
class Converters {
 public:
  /// Gives a tensor for each of the node's outputs.
  using Convert = std::function<dsl::Tensors(Node&)>;

  void add(const std::string& op, Convert convert);
  void add(const std::string& op, std::function<dsl::Tensor(Node&)> convert);

  [[nodiscard]] const std::map<std::string, Convert>& all() const { return converters_; }

 private:
  std::map<std::string, Convert> converters_;
};

}  // namespace kiln

/// Starts the function that a plugin runs once, when it is loaded. It adds converters, or accelerators.
#define KILN_PLUGIN(converters)                                                                               \
  extern "C" [[gnu::visibility("default")]] const char* kiln_plugin_version() { return KILN_PLUGIN_VERSION; } \
  extern "C" [[gnu::visibility("default")]] void kiln_plugin_register([[maybe_unused]] ::kiln::Converters& converters)
