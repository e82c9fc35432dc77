#pragma once
// Builds a model from the IR's operators and the DSL's computes. docs/guide/writing-a-frontend.md is the manual.
//
//   Graph graph;
//   const dsl::Tensor x = graph.input("x", {dsl::size("batch"), 8});
//   graph.output("y", graph.call("relu", {x}));
//   compile(graph, "relu.so");

#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "kiln/compile.h"
#include "kiln/dsl.h"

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

/// What a Graph and a converter's Node have in common. Copies of one are handles to the same graph.
class GraphBuilder {
 public:
  /// A tensor's elements, if it is a constant.
  [[nodiscard]] std::optional<std::vector<double>> values(const dsl::Tensor& tensor) const;
  /// The elements of a short integer tensor as sizes, whether they are constant or known only at run time.
  [[nodiscard]] dsl::Values sizes(const dsl::Tensor& tensor) const;
  /// Refuses the model unless a condition on sizes holds. If that depends on the input, the library checks each run.
  void require(const dsl::Value& condition, const std::string& message) const;

  [[nodiscard]] dsl::Tensor constant(const std::vector<double>& elements, const std::vector<int64_t>& shape = {},
                                     const std::string& dtype = "float32") const;
  /// Copies the elements, which are row-major and of that type.
  [[nodiscard]] dsl::Tensor constant_from_bytes(std::span<const std::byte> bytes, const std::vector<int64_t>& shape,
                                                const std::string& dtype) const;
  /// The reverse of `sizes`: an int64 tensor of rank 1.
  [[nodiscard]] dsl::Tensor from_sizes(const dsl::Values& sizes) const;
  /// Calls an operator of the IR. Elementwise ones broadcast as NumPy's do, and the convolutions take a bias too.
  [[nodiscard]] dsl::Tensor call(const std::string& op, const dsl::Tensors& operands,
                                 const Attributes& attributes = {}) const;
  /// The same for an operator with several results.
  [[nodiscard]] dsl::Tensors call_multi(const std::string& op, const dsl::Tensors& operands,
                                        const Attributes& attributes = {}) const;
  /// The outputs of `schedule`, computed by one kernel with its loops. Any other compute gets an automatic one.
  [[nodiscard]] dsl::Tensors build(const dsl::Schedule& schedule) const;

  class State;

 protected:
  explicit GraphBuilder(std::shared_ptr<State> state) : state_(std::move(state)) {}
  [[nodiscard]] State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

/// A whole model. A mistake throws Error at the call that makes it.
class Graph : public GraphBuilder {
 public:
  Graph();

  /// An axis that is a `dsl::size` by itself defines that size, and is open unless CompileOptions::shapes fixes it.
  [[nodiscard]] dsl::Tensor input(const std::string& name, const dsl::Values& shape,
                                  const std::string& dtype = "float32") const;
  void output(const std::string& name, const dsl::Tensor& tensor) const;
  /// Errors, profiles and pages show the calls from here on as one node. `origin` says where it came from.
  void label(const std::string& name, const std::string& op_type, const std::string& origin = {}) const;

  class Contents;
  [[nodiscard]] Contents& contents() const;
};

/// As compile_file. The graph may be extended and compiled again.
void compile(const Graph& graph, const std::filesystem::path& output, const CompileOptions& options = {});

}  // namespace kiln
