#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "frontends/onnx/file/proto.h"
#include "kiln/error.h"

namespace kiln::onnx_frontend {

using Names = std::vector<std::string_view>;
using Nodes = google::protobuf::RepeatedPtrField<pb::NodeProto>;

/// A name that a graph reads and does not define. `reader` is null if it is one of the graph's outputs.
struct FreeName {
  std::string_view name;
  const pb::NodeProto* reader;
};

/// The nodes that a graph's outputs need, each after those that it reads from.
struct Plan {
  std::vector<const pb::NodeProto*> nodes;
  std::vector<FreeName> free_names;
  /// The inputs and initializers that are read.
  std::unordered_set<std::string_view> given_names_read;
};

/// Plans each graph once. Refuses cycles, tensors defined twice and nesting past the limit.
class Planner {
 public:
  const Plan& plan(const pb::GraphProto& graph);
  const Plan& plan(const pb::FunctionProto& function);
  /// The part of `graph` that computes `outputs`, taking the tensors of `cuts` as given.
  Plan plan_part(const pb::GraphProto& graph, const Names& cuts, const Names& outputs);

 private:
  Plan make_plan(const Nodes& nodes, const Names& given, const Names& cuts, const Names& outputs);
  std::vector<FreeName> reads_of(const pb::NodeProto& node);

  std::unordered_map<const void*, Plan> plans_;
  int depth_ = 0;
};

/// The node's name, or failing that its first output's.
std::string node_name(const pb::NodeProto& node);
/// `node "stem" (Conv)`.
std::string describe(const pb::NodeProto& node);
Names initializer_names(const pb::GraphProto& graph);
Names output_names(const pb::GraphProto& graph);
/// The graph's inputs, initializers and node outputs.
Names tensor_names(const pb::GraphProto& graph);

Error undefined_tensor(const FreeName& free, const Names& defined);
Error nesting_too_deep();

}  // namespace kiln::onnx_frontend
