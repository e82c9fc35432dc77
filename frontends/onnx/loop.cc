// Converts Loop. The IR's loop has one body for all trips, so a trip that is unlike the later ones is peeled:
//
//   sum = 0;  for i < n: sum = sum + x[i]   =>   sum = 0 + x[0];  for i < n - 1: sum = sum + x[i + 1]
//
// Here the sum starts with rank 0 and leaves the first trip with the rank of a row.
#include <algorithm>

#include "frontends/onnx/concat.h"
#include "frontends/onnx/graph/cases.h"
#include "frontends/onnx/subgraph.h"
#include "ir/ops/elementwise.h"

namespace kiln::onnx_frontend {
namespace {

/// A rank passes from one carried value to the next in a trip, so a chain of them settles only after a few.
constexpr int64_t kMostPeeledTrips = 8;

/// Where a loop stands after `done` trips.
struct Progress {
  int64_t done = 0;
  /// The count of all trips, and whether to go on.
  Expr trips, go;
  std::vector<Value> carried;

  [[nodiscard]] Expr done_tensor() const { return Expr::scalar(DType::kI64, static_cast<double>(done)); }

  [[nodiscard]] Progress inside(Closure& closure) const {
    Progress inner = {done, closure.capture(trips), closure.capture(go)};
    for (const Value& value : carried) inner.carried.push_back(closure.capture(value));
    return inner;
  }
};

/// Some exporters declare the trip number and the condition with shape [1], and compute with them so.
Expr as_declared(Builder& b, const Expr& scalar, const pb::ValueInfoProto& input) {
  return input.type().tensor_type().shape().dim_size() == 1 ? op::reshape(b, scalar, {1}) : scalar;
}

/// Sets Importer::assumes_first_trip while a body is converted.
class FirstTripAssumption {
 public:
  FirstTripAssumption(bool& flag, const std::vector<Value>& carried) : flag_(flag), before_(flag) {
    flag |= std::ranges::any_of(
        carried, [](const Value& value) { return form_of(value).outline.kind == Outline::Kind::kNothing; });
  }
  FirstTripAssumption(const FirstTripAssumption&) = delete;
  FirstTripAssumption& operator=(const FirstTripAssumption&) = delete;
  ~FirstTripAssumption() { flag_ = before_; }

 private:
  bool& flag_;
  bool before_;
};

/// Converts the body for trip `number`, into `closure`, or in line if that is null.
LoopValues convert_trip(const Node& node, Scope& scope, Closure* closure, const Expr& number,
                        const std::vector<Value>& carried) {
  Importer& importer = node.state().importer;
  const pb::GraphProto& graph = node.state().graph("body");
  const FirstTripAssumption assumption(importer.assumes_first_trip, carried);
  Builder& b = closure != nullptr ? closure->builder() : scope.builder;
  std::vector<Value> arguments = {as_declared(b, number, graph.input(0)),
                                  as_declared(b, bool_constant(true), graph.input(1))};
  arguments.insert(arguments.end(), carried.begin(), carried.end());
  const std::vector<Value> results = importer.convert_subgraph(graph, scope, closure, arguments);

  LoopValues next{.carried = {results.begin() + 1, results.begin() + 1 + std::ssize(carried)}};
  // ONNX says to ignore this if the node has a count and no condition. ONNX Runtime does not, and ONNX Script relies on
  // it for a `for` with a `break`.
  next.go = single_element(b, results[0].tensor, DType::kBool, "the body's condition");
  for (size_t i = 1 + carried.size(); i < results.size(); ++i) {
    if (!results[i].tensor || results[i].present) throw error("output {} of the body must be a tensor", i);
    next.scanned.push_back(results[i].tensor);
  }
  return next;
}

/// All the trips that are left, as one loop of the IR.
LoopValues convert_alike_trips(const Node& node, Scope& scope, const Progress& start) {
  const Expr left = start.done == 0 ? start.trips : op::sub(scope.builder, start.trips, start.done_tensor());
  return build_loop(
      scope.builder, left, start.go, start.carried, [&](Closure& closure, const Expr& trip, const auto& carried) {
        const Expr number = start.done == 0 ? trip : op::add(closure.builder(), trip, start.done_tensor());
        LoopValues next = convert_trip(node, scope, &closure, number, carried);
        if (!node.has_input(0) && known_truth(next.go) == true && known_truth(start.go) == true) {
          throw error("the loop never ends: it has no trip count, and its condition is always true");
        }
        return next;
      });
}

LoopValues convert_trips(const Node& node, Scope& scope, const Progress& start);

/// The next trip in line, and then the rest.
LoopValues convert_peeled(const Node& node, Scope& scope, const Progress& start) {
  Builder& b = scope.builder;
  const LoopValues first = convert_trip(node, scope, nullptr, start.done_tensor(), start.carried);
  LoopValues all = convert_trips(node, scope, {start.done + 1, start.trips, first.go, first.carried});
  for (size_t i = 0; i < all.scanned.size(); ++i) {
    if (!all.scanned[i].dim(0).is(0)) {
      all.scanned[i] = concat_skipping_empty(b, {op::unsqueeze(b, first.scanned[i], 0), all.scanned[i]}, 0);
    } else {
      all.scanned[i] = op::unsqueeze(b, first.scanned[i], 0);
    }
  }
  return all;
}

/// What converting the next trip by itself shows.
struct Rehearsal {
  bool changes_rank = false;
  /// The types of the scanned outputs if the trip is not made.
  std::vector<TensorType> empty_stacks;
};

/// Empty if peeling the trip is no remedy.
std::optional<Rehearsal> rehearse(const Node& node, Scope& scope, const Progress& start) {
  Closure closure(scope.builder);
  LoopValues trip;
  try {
    trip = convert_trip(node, scope, &closure, start.done_tensor(), start.inside(closure).carried);
  } catch (const Error&) {
    return std::nullopt;
  }
  Rehearsal rehearsal;
  for (size_t i = 0; i < start.carried.size(); ++i) {
    const Form before = form_of(start.carried[i]);
    const Form after = form_of(trip.carried[i]);
    if (before.dtype != after.dtype || before.is_sequence != after.is_sequence) return std::nullopt;
    rehearsal.changes_rank |= !join(before, after);
  }
  // With the same ranks, only the first trip is apt to differ: a body tests its number to keep off an empty start.
  if (!rehearsal.changes_rank && start.done > 0) return std::nullopt;
  for (const Expr& scanned : trip.scanned) {
    TensorType& stack = rehearsal.empty_stacks.emplace_back(TensorType{scanned.dtype(), {0}});
    for (const auto& size : closure.seen_from_outside(Outline::of(scanned.shape())).axes) {
      stack.shape.push_back(size.value_or(0));
    }
  }
  return rehearsal;
}

LoopValues without_trips(Builder& b, const Progress& start, const Rehearsal& rehearsal) {
  LoopValues values{start.carried};
  for (const TensorType& type : rehearsal.empty_stacks) values.scanned.push_back(op::zeros(b, type));
  return values;
}

std::vector<Value> as_outputs(LoopValues values) {
  values.carried.insert(values.carried.end(), values.scanned.begin(), values.scanned.end());
  return std::move(values.carried);
}

/// `convert_peeled` inside an `if`, for results that have the same ranks whether or not the trip is made.
LoopValues convert_peeled_if(const Node& node, Scope& scope, const Expr& is_made, const Progress& start,
                             const Rehearsal& rehearsal) {
  Branch made{Closure(scope.builder)};
  Scope inner = scope_inside(made.closure, scope, node.state().importer.planner.plan(node.state().graph("body")));
  made.results = as_outputs(convert_peeled(node, inner, start.inside(made.closure)));
  Branch skipped{Closure(scope.builder)};
  skipped.results = as_outputs(without_trips(skipped.closure.builder(), start.inside(skipped.closure), rehearsal));

  LoopValues values{build_if(scope.builder, is_made, std::move(made), std::move(skipped))};
  for (size_t i = start.carried.size(); i < values.carried.size(); ++i)
    values.scanned.push_back(values.carried[i].tensor);
  values.carried.resize(start.carried.size());
  return values;
}

LoopValues convert_trips(const Node& node, Scope& scope, const Progress& start) {
  std::optional<Rehearsal> rehearsal;
  try {
    return convert_alike_trips(node, scope, start);
  } catch (const Error&) {
    if (start.done < kMostPeeledTrips) rehearsal = rehearse(node, scope, start);
    if (!rehearsal) throw;
  }
  Builder& b = scope.builder;
  const Expr is_made =
      op::elementwise(b, "and", {start.go, op::elementwise(b, "less", {start.done_tensor(), start.trips})});
  if (!rehearsal->changes_rank && !known_truth(is_made))
    return convert_peeled_if(node, scope, is_made, start, *rehearsal);
  const std::string subject = fmt::format("the Loop makes more than {} trips", start.done);
  if (decide(node, b.to_dims(is_made).at(0), true, subject, static_cast<int>(start.done)))
    return convert_peeled(node, scope, start);
  return without_trips(b, start, *rehearsal);
}

std::vector<Value> convert_loop(Node& node) {
  Builder& b = node.builder();
  Node::State& state = node.state();
  Progress start;
  start.trips = node.has_input(0) ? single_element(b, node.input(0), DType::kI64, "the trip count")
                                  : b.from_dims({Dim::kHighest}, {});
  start.go = node.has_input(1) ? single_element(b, node.input(1), DType::kBool, "the condition") : bool_constant(true);
  for (int i = 2; i < node.input_count(); ++i) start.carried.push_back(state.value(i));
  const int count = static_cast<int>(start.carried.size());
  if (const pb::GraphProto& graph = state.graph("body");
      graph.input_size() < 2 + count || graph.output_size() < 1 + count) {
    throw error("a body that carries {} values needs {} inputs and at least {} outputs, and has {} and {}", count,
                2 + count, 1 + count, graph.input_size(), graph.output_size());
  }
  return as_outputs(convert_trips(node, state.scope, start));
}
KILN_ONNX_STRUCTURED_CONVERTER("Loop", convert_loop)
    .limits("A carried tensor may change its sizes on any trip, and its rank on the first 8.");

}  // namespace
}  // namespace kiln::onnx_frontend
