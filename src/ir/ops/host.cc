#include "ir/ops/host.h"

#include <algorithm>
#include <unordered_set>

#include "ir/elements.h"
#include "ir/ops/offload.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(GuardAttrs);
DMLC_REGISTER_PARAMETER(ReadDimsAttrs);
DMLC_REGISTER_PARAMETER(FromDimsAttrs);
DMLC_REGISTER_PARAMETER(LoopAttrs);
DMLC_REGISTER_PARAMETER(OffloadAttrs);

namespace {

using Types = std::vector<TensorType>;

bool is_symbol(const Dim& dim) { return dim.kind() == Dim::Kind::kSymbol; }

Op& with_optional_attrs(Op& op) {
  op.parse_attrs = [parse = op.parse_attrs](const AttrFields& fields) {
    return fields.empty() ? Attrs() : parse(fields);
  };
  return op;
}

Types guard_relation(Relation& /*call*/) { return {}; }

Types read_dims_relation(Relation& call) {
  const List<Dim>& symbols = call.attrs<ReadDimsAttrs>().symbols;
  const TensorType& x = call.tensor(0);
  if (!holds_dims(x.dtype) || !volume(x.shape).is(std::ssize(symbols)) || !std::ranges::all_of(symbols, is_symbol)) {
    throw error("read_dims needs integers and one symbol for each, and has {} and {} symbols", x, symbols.size());
  }
  return {};
}

TensorType from_dims_relation(Relation& call) {
  const auto& attrs = call.attrs<FromDimsAttrs>();
  TensorType type{attrs.dtype, to_shape(attrs.shape)};
  if (!holds_dims(type.dtype) || !volume(type.shape).is(std::ssize(attrs.elements))) {
    throw error("from_dims cannot make {} from {} integers", type, attrs.elements.size());
  }
  return type;
}

std::optional<std::vector<Dim>> track_from_dims(const Binding& call) { return call.attrs.as<FromDimsAttrs>().elements; }

void check_body_count(const Relation& call, size_t count) {
  if (call.bodies().size() != count) throw error("the call needs {} bodies, and has {}", count, call.bodies().size());
}

void check_scalar(std::string_view what, const TensorType& type, DType dtype) {
  if (type != TensorType{dtype, {}}) throw error("{} must be one {}, and is {}", what, dtype, type);
}

bool same_type_and_rank(const TensorType& a, const TensorType& b) { return a.dtype == b.dtype && a.rank() == b.rank(); }

/// Checks that `body` takes the operands from `first` on.
void check_parameters(const Relation& call, const Function& body, int first) {
  if (std::ssize(body.params) != call.arg_count() - first) {
    throw error("a body takes {} values, and is given {}", body.params.size(), call.arg_count() - first);
  }
  for (int i = first; i < call.arg_count(); ++i) {
    const TensorType& wanted = body.params[i - first].type();
    if (!same_type_and_rank(wanted, call.tensor(i))) {
      throw error("a body takes {} as value {}, and is given {}", wanted, i - first, call.tensor(i));
    }
  }
}

Types kernel_relation(Relation& call) {
  check_body_count(call, 1);
  check_parameters(call, *call.bodies()[0], 0);
  Types types;
  for (const Expr& result : call.bodies()[0]->results) types.push_back(result.type());
  return types;
}

/// A size that a branch defines is in that branch alone, so it differs from the other's.
Types if_relation(Relation& call) {
  check_body_count(call, 2);
  check_scalar("the condition", call.tensor(0), DType::kBool);
  for (const FunctionPtr& body : call.bodies()) check_parameters(call, *body, 1);
  const std::vector<Expr>& yes = call.bodies()[0]->results;
  const std::vector<Expr>& no = call.bodies()[1]->results;
  if (yes.size() != no.size()) {
    throw error("one branch gives {} results and the other {}", yes.size(), no.size())
        .help("give both branches the same outputs");
  }
  Types types;
  for (size_t i = 0; i < yes.size(); ++i) {
    if (!same_type_and_rank(yes[i].type(), no[i].type())) {
      throw error("result {} is {} in one branch and {} in the other", i, yes[i].type(), no[i].type())
          .help("give it one element type and one rank, or fix the sizes that the condition depends on with --shape");
    }
    TensorType& type = types.emplace_back(yes[i].type());
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (type[axis] != no[i].dim(axis)) type.shape[axis] = call.fresh_symbol("size");
    }
  }
  return types;
}

/// Adds the symbols that the bindings of `body` define.
void add_defined_symbols(const Function& body, std::unordered_set<Dim>& defined) {
  std::unordered_set<Dim> seen;
  for (const Expr& param : body.params) seen.insert(param.shape().begin(), param.shape().end());
  for (const Binding& binding : body.bindings) {
    if (binding.is("read_dims")) {
      const List<Dim>& symbols = binding.attrs.as<ReadDimsAttrs>().symbols;
      defined.insert(symbols.begin(), symbols.end());
    }
    for (const Expr& result : binding.results) {
      for (const Dim& size : result.shape()) {
        if (is_symbol(size) && seen.insert(size).second && binding.op->defines_symbols) defined.insert(size);
      }
    }
  }
}

/// The type after the loop of carried value `index`. Adds the symbols that change from trip to trip to `varying`.
TensorType carried_type(Relation& call, int index, std::unordered_set<Dim>& varying) {
  const Function& body = *call.bodies()[0];
  TensorType type = call.tensor(2 + index);
  const TensorType& taken = body.params[2 + index].type();
  const TensorType& given = body.results[1 + index].type();
  if (!same_type_and_rank(type, given)) {
    throw error("carried value {} enters the loop as {} and leaves a trip as {}", index, type, given)
        .help("keep its element type and rank the same in every trip");
  }
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (taken[axis] == type[axis] && given[axis] == type[axis]) continue;
    if (!is_symbol(taken[axis]) || taken[axis] == type[axis]) {
      throw error("carried value {} goes from {} to {}, so axis {} of the body's parameter needs a symbol of its own",
                  index, type, given, axis);
    }
    varying.insert(taken[axis]);
    type.shape[axis] = call.fresh_symbol("size");
  }
  return type;
}

Types loop_relation(Relation& call) {
  check_body_count(call, 1);
  check_scalar("the trip count", call.tensor(0), DType::kI64);
  check_scalar("the condition", call.tensor(1), DType::kBool);
  const Function& body = *call.bodies()[0];
  check_parameters(call, body, 0);
  const int carried = call.attrs<LoopAttrs>().carried;
  if (call.arg_count() - 2 < carried || std::ssize(body.results) - 1 < carried) {
    throw error("the loop carries {} values, but has {} operands and its body {} results", carried, call.arg_count(),
                body.results.size());
  }
  check_scalar("the condition that the body gives", body.results[0].type(), DType::kBool);

  Types types;
  types.reserve(body.results.size() - 1);
  std::unordered_set<Dim> varying;
  for (int i = 0; i < carried; ++i) types.push_back(carried_type(call, i, varying));
  add_defined_symbols(body, varying);
  const Dim trips = call.fresh_symbol("trips");
  for (size_t i = 1 + carried; i < body.results.size(); ++i) {
    TensorType& type = types.emplace_back(TensorType{body.results[i].dtype(), {trips}});
    for (const Dim& size : body.results[i].shape()) {
      const bool varies = std::ranges::any_of(size.symbols(), [&](const Dim& s) { return varying.contains(s); });
      type.shape.push_back(varies ? call.fresh_symbol("size") : size);
    }
  }
  return types;
}

}  // namespace

KILN_OP("guard", guard_relation)
    .attrs<GuardAttrs>()
    .fusion(Fusion::kHost)
    .effect()
    .describe("guard(): Stops the run with a message unless a condition on sizes holds. It has no results.");
KILN_OP("read_dims", read_dims_relation)
    .attrs<ReadDimsAttrs>()
    .fusion(Fusion::kHost)
    .defining_symbols()
    .describe("read_dims(x): Defines one symbol for each element of an integer or bool tensor. It has no results.");
KILN_OP("from_dims", from_dims_relation)
    .attrs<FromDimsAttrs>()
    .fusion(Fusion::kInjective)
    .track(track_from_dims)
    .describe("from_dims(): A small tensor whose elements are computed from sizes.");
KILN_REGISTRATION = with_optional_attrs(Op::declare("kernel", kernel_relation).attrs<OffloadAttrs>())
                        .fusion(Fusion::kOpaque)
                        .describe(
                            "kernel(args...): Fusion's group of calls, the body, compiled as one. It has attributes "
                            "only if it is offloaded.");
KILN_OP("if", if_relation)
    .fusion(Fusion::kHost)
    .defining_symbols()
    .describe(
        "if(condition, args...): Runs one of two bodies, which both take args. The condition is bool[]. An axis on "
        "which their results differ, or whose size a body defines, gets a fresh symbol.");
KILN_OP("loop", loop_relation)
    .attrs<LoopAttrs>()
    .fusion(Fusion::kHost)
    .defining_symbols()
    .describe(
        "loop(trips, go, carried..., invariant...): Runs a body at most trips times, an i64[], while go, a bool[], "
        "holds. The body takes (i, go, carried..., invariant...) and gives (go, carried..., scanned...). The results "
        "are the carried values, then each scanned one stacked on a new first axis, whose size is a fresh symbol. An "
        "axis that changes between trips is a fresh symbol in the body's parameter and another in the result.");

}  // namespace kiln
