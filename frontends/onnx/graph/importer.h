#pragma once

#include <deque>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "frontends/onnx/converter.h"
#include "frontends/onnx/file/model_file.h"
#include "frontends/onnx/graph/cases.h"
#include "frontends/onnx/graph/operators.h"
#include "frontends/onnx/import.h"
#include "ir/compose/control.h"

namespace kiln::onnx_frontend {

using Attributes = std::map<std::string_view, const pb::AttributeProto*>;

/// What a graph and its subgraphs have in common: the model, or one call of a function.
struct Frame {
  Opsets opsets;
  /// What a ref_attr_name stands for.
  Attributes attributes;
  /// Put before the names of the nodes.
  std::string prefix;
  /// Set in ONNX's definition of an operator, whose nodes all count as the user's node.
  Span span;
  /// False below a definition that was generated for one node.
  bool part_of_file = true;

  [[nodiscard]] bool is_definition() const { return !span.empty(); }
};

/// The names of one graph.
struct Scope {
  Builder& builder;
  const Frame& frame;
  /// Null in the body of a function.
  const pb::GraphProto* graph = nullptr;
  std::unordered_map<std::string_view, Value> values;
};

/// Converts nodes to IR, for one case of the model.
class Importer {
 public:
  Importer(const ModelFile& file, const ImportOptions& options, Decisions& decisions)
      : file(file), options(options), decisions(decisions), operators(file.proto(), options.plugins) {}

  /// Defines the initializers of the scope's graph that the plan reads, unless they are defined already.
  void define_initializers(Scope& scope, const Plan& plan) const;
  /// Converts the nodes and defines their outputs.
  void convert_nodes(Scope& scope, const Plan& plan);
  /// Converts a subgraph of a node of `outer` into `closure`, or in line if that is null.
  std::vector<Value> convert_subgraph(const pb::GraphProto& graph, Scope& outer, Closure* closure,
                                      const std::vector<Value>& arguments);

  /// A float16 or bfloat16 result of an operator is computed in float32, and the next operator takes it as that. So
  /// this gives a cast to `dtype` that only a subgraph, a sequence or the model's caller will read.
  Expr round_lazily(Builder& b, const Expr& wide, DType dtype);
  /// The float32 behind such a cast; any other tensor as it is.
  [[nodiscard]] Expr unrounded(const Expr& tensor) const;

  const ModelFile& file;
  const ImportOptions& options;
  Decisions& decisions;
  const Operators operators;
  Planner planner;
  std::vector<Remark> remarks;
  /// Plans are kept by address, so generated functions live as long as the planner.
  std::deque<pb::FunctionProto> generated_functions;
  /// What `read_once` has read, by source and subject.
  std::unordered_map<Expr, std::map<std::string, std::vector<Dim>>> dims_read;
  /// Whether a loop's body is being tried with a sequence or optional that is empty only on the first trip.
  bool assumes_first_trip = false;

 private:
  void convert_node(Scope& scope, const pb::NodeProto& proto);

  std::unordered_map<Expr, Expr> unrounded_;
  int depth_ = 0;
  int64_t converted_ = 0;
};

struct Node::State {
  Importer& importer;
  Scope& scope;
  const pb::NodeProto& proto;
  const Implementation& implementation;
  int opset;
  Attributes attributes;
  /// Null where left out; those at the end are dropped.
  std::vector<Value> inputs;
  /// Set by a converter whose results are not all tensors.
  std::vector<Value> results;
  /// Whether the converter sees float16 and bfloat16 inputs as float32.
  bool widens = false;

  /// Throws if it is left out.
  [[nodiscard]] const Value& value(int index) const;
  /// As `value`, and takes what an optional holds, with a guard that it holds something.
  [[nodiscard]] Value element(int index) const;
  [[nodiscard]] Sequence sequence(int index) const;
  /// Throws if it is absent or has another type.
  [[nodiscard]] const pb::AttributeProto& attribute(std::string_view name,
                                                    pb::AttributeProto::AttributeType type) const;
  [[nodiscard]] const pb::GraphProto& graph(std::string_view name) const {
    return attribute(name, pb::AttributeProto::GRAPH).g();
  }
  /// The rank that the model declares for an output, or for its items. It may be stale, so it needs a guard.
  [[nodiscard]] std::optional<int> declared_rank(int output) const;
};

/// Imports the node by its converter, or else by `expand_function`.
std::vector<Value> convert(Node::State& node);
/// Imports the node as the body of a function of the model, or of the one in its schema.
std::vector<Value> expand_function(Node::State& node);

/// Checks the node's attributes, and the number and types of its inputs and outputs, against its schema.
void validate(const Node::State& node);
/// The type of the input to which the schema ties output `index`, if it ties it to one.
std::optional<DType> tied_output_type(const Node::State& node, int index);
/// Files of the first IR version leave the type out.
pb::AttributeProto::AttributeType attribute_type(const pb::AttributeProto& attribute);

/// Reads a declared type. Sizes that are not plain numbers are left open.
Form declared_form(const pb::TypeProto& type);
/// The tensor type inside any optional and sequence.
const pb::TypeProto::Tensor& innermost_tensor(const pb::TypeProto& type);
/// The type that the graph declares for a name, or null.
const pb::TypeProto* find_declared_type(const pb::GraphProto& graph, std::string_view name);

/// Registers a converter that gives Values.
Converter& declare_structured(const std::string& name, std::vector<Value> (*convert)(Node&));

}  // namespace kiln::onnx_frontend

#define KILN_ONNX_STRUCTURED_CONVERTER(name, convert) \
  KILN_REGISTRATION = ::kiln::onnx_frontend::declare_structured(name, convert)
