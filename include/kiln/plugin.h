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
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/graph.h"

/// The release of these headers. A plugin loads only into the release that it was built against.
#define KILN_PLUGIN_VERSION "0.1.0"

namespace kiln {

/// An ONNX node, and the builder of what it becomes. It and its tensors are of use only while its converter runs. The
/// compiler adds the node's name and its inputs' types to every Error that a converter lets out.
class Node : public GraphBuilder {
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

  /// What an operator of ONNX, as `opset` defines it, makes of these inputs. An empty one is left out.
  [[nodiscard]] dsl::Tensors onnx(const std::string& op_type, const std::vector<std::optional<dsl::Tensor>>& inputs,
                                  const Attributes& attributes = {}, int outputs = 1, int opset = 22) const;
  /// What the node would become without a plugin.
  [[nodiscard]] dsl::Tensors standard() const;

  class Source;
  explicit Node(const std::shared_ptr<Source>& source);

 private:
  [[nodiscard]] Source& source() const;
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
