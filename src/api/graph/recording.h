#pragma once
// A Graph as a list of calls, to be made again for each set of input shapes. As a file it carries a graph from Python
// to the command within one release, and is no format for users to keep.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/builder.h"
#include "ir/module.h"
#include "ir/summary.h"
#include "kiln/graph.h"

namespace kiln {

struct Recording {
  /// Values are numbered in the order of the inputs and the calls' results. Constant k is -1 - k.
  using Id = int64_t;

  struct Input {
    std::string name;
    DType dtype;
    /// Sizes are kept as text, here and in attributes.
    std::vector<std::string> shape;
  };
  struct Label {
    std::string name, op_type, origin;
  };
  struct Call {
    std::string op;
    AttrFields attrs;
    std::vector<Id> args;
    /// For each axis of each result, its symbol if its size is one, and else an empty name.
    std::vector<std::vector<std::string>> symbols;
    size_t label;
  };

  std::vector<Input> inputs;
  std::vector<Expr> constants;
  std::vector<Label> labels;
  std::vector<Call> calls;
  std::vector<std::pair<std::string, Id>> outputs;
};

/// Throws Error if the graph has no output.
Recording record(const Graph& graph);

void save(const Recording& recording, const std::filesystem::path& path);
bool is_recording(const std::filesystem::path& path);
/// Empty if the file is something else.
std::optional<Recording> load_recording(const std::filesystem::path& path);

struct Replay {
  /// Of inputs, by name. -1 leaves an axis as it is.
  std::map<std::string, Ints> shapes;
  /// Empty for all.
  std::vector<std::string> outputs;
  Evaluator evaluator;
  /// If set, gets the type of each tensor that `summarize` names.
  TensorTypes* types = nullptr;
};
Module replay(const Recording& recording, const Replay& options);

/// Has a node for each label.
GraphSummary summarize(const Recording& recording);

}  // namespace kiln
