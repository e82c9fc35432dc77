#pragma once

#include <map>
#include <string>
#include <vector>

#include "frontends/onnx/graph/importer.h"

namespace kiln::onnx_frontend {

/// An input of the module before its open sizes have symbols.
struct Input {
  std::string name;
  Form form;
  /// The model's name for the size of each axis; empty where it has none.
  std::vector<std::string> size_names;

  static Input declared(const std::string& name, const pb::TypeProto& type);
  [[nodiscard]] bool lacks_rank() const { return !form.is_sequence && form.outline.kind != Outline::Kind::kRanked; }
  /// Leaves every size open.
  void set_rank(size_t rank);
  bool operator==(const Input&) const = default;
};

/// Applies ImportOptions::shapes.
void fix_shapes(std::vector<Input>& inputs, const std::map<std::string, Ints>& shapes);
/// Gives the open axes of one name the size at which the others of that name are fixed, if they agree on one.
std::vector<Input> with_names_resolved(std::vector<Input> inputs);
/// Leaves each name to its first open axis. Exporters reuse names for sizes that differ, and ONNX Runtime lets them.
std::vector<Input> with_names_unshared(std::vector<Input> inputs);
/// The ways to give ranks to the inputs that lack one, likeliest first.
std::vector<std::vector<Input>> with_each_rank(const std::vector<Input>& inputs);

/// Makes the inputs parameters of the scope's builder, and defines their names. Sizes of one name share a symbol.
void define_inputs(Scope& scope, const std::vector<Input>& inputs);

}  // namespace kiln::onnx_frontend
