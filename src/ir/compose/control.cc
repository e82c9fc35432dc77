#include "ir/compose/control.h"

#include <algorithm>

#include "ir/compose/packing.h"
#include "ir/ops/host.h"
#include "ir/ops/movement.h"

namespace kiln::compose {
namespace {

Form form_outside(const Closure& closure, const Value& value) {
  Form form = form_of(value);
  form.outline = closure.seen_from_outside(std::move(form.outline));
  return form;
}

std::vector<Value> unflatten_all(Builder& b, const std::vector<Form>& forms, std::span<const Expr>& tensors) {
  std::vector<Value> values;
  for (const Form& form : forms) {
    Value value = unflatten(form, tensors);
    // The IR may give a fresh symbol to a size that is known here.
    if (value.tensor && form.outline.kind == Outline::Kind::kRanked) {
      Shape shape = value.tensor.shape();
      for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = form.outline.axes[axis].value_or(shape[axis]);
      value.tensor = op::reshape(b, value.tensor, std::move(shape));
    }
    values.push_back(std::move(value));
  }
  return values;
}

/// A loop's body, built on the assumption that the carried values keep to certain forms.
struct Trip {
  Closure closure;
  std::vector<Expr> parameters;
  std::vector<Value> carried;
  LoopValues results;

  Value declare(const Form& form) {
    closure.share(form.outline);
    const std::vector<Expr> added = declare_parameters(closure.builder(), form);
    parameters.insert(parameters.end(), added.begin(), added.end());
    std::span<const Expr> rest = added;
    return unflatten(form, rest);
  }
};

Trip build_trip(const Builder& b, const std::vector<Form>& forms, const LoopBody& body) {
  Trip trip{Closure(b)};
  Builder& inner = trip.closure.builder();
  trip.parameters = {inner.parameter({DType::kI64, {}}), inner.parameter({DType::kBool, {}})};
  for (const Form& form : forms) trip.carried.push_back(trip.declare(form));
  trip.results = body(trip.closure, trip.parameters.front(), trip.carried);
  inner.set_span(b.span());
  return trip;
}

/// Widens `forms` to hold what the trip gives, and says whether any changed.
bool widen(std::vector<Form>& forms, const Trip& trip, const std::vector<Value>& initial) {
  bool changed = false;
  for (size_t i = 0; i < forms.size(); ++i) {
    const Value& next = trip.results.carried.at(i);
    const std::optional<Form> wider = join(forms[i], form_outside(trip.closure, next));
    if (!wider) {
      throw error("loop-carried value {} starts as {}, and the body gives {}", i, to_string(initial[i]),
                  to_string(next))
          .help("keep its element type and rank the same on every trip; its sizes may change");
    }
    changed |= *wider != forms[i];
    forms[i] = *wider;
  }
  return changed;
}

/// Which of the carried values each trip passes on as it got them. tf2onnx carries a layer's weights so.
std::vector<bool> find_unchanged(const Trip& trip) {
  std::vector<bool> unchanged;
  for (size_t i = 0; i < trip.carried.size(); ++i) {
    const Value &given = trip.carried[i], &next = trip.results.carried[i];
    unchanged.push_back(given.tensor && !given.present && next.tensor == given.tensor);
  }
  return unchanged;
}

/// Has the body read those from outside instead, where a constant is seen to be one.
LoopValues build_loop_without(const std::vector<bool>& unchanged, Builder& b, const Expr& trips, const Expr& go,
                              const std::vector<Value>& initial, const LoopBody& body) {
  const auto changing = [&](const std::vector<Value>& all) {
    std::vector<Value> some;
    for (size_t i = 0; i < all.size(); ++i) {
      if (!unchanged[i]) some.push_back(all[i]);
    }
    return some;
  };
  const auto completed = [&](const std::vector<Value>& some, Closure* closure) {
    std::vector<Value> all;
    for (size_t i = 0, next = 0; i < initial.size(); ++i)
      all.push_back(!unchanged[i] ? some[next++] : closure != nullptr ? closure->capture(initial[i]) : initial[i]);
    return all;
  };
  LoopValues loop =
      build_loop(b, trips, go, changing(initial), [&](Closure& closure, const Expr& trip, const auto& carried) {
        LoopValues next = body(closure, trip, completed(carried, &closure));
        next.carried = changing(next.carried);
        return next;
      });
  loop.carried = completed(loop.carried, nullptr);
  return loop;
}

}  // namespace

Expr Closure::capture(const Expr& outer) {
  if (!outer || outer.is_constant()) return outer;
  Expr& inner = captured_[outer];
  if (inner) return inner;
  share(Outline::of(outer.shape()));
  if (std::optional<std::vector<Dim>> elements = outer.tracked()) {
    share(Outline::of(*elements));
    inner = builder_.from_dims(std::move(*elements), to_ints(outer.shape()), outer.dtype());
  } else {
    operands_.push_back(outer);
    inner = builder_.parameter(outer.type(), outer.name());
  }
  return inner;
}

Value Closure::capture(const Value& outer) {
  Value inner = capture(outer.tensor);
  if (outer.sequence) {
    Sequence sequence = *outer.sequence;
    for (Expr& item : sequence.items) item = capture(item);
    sequence.data = capture(sequence.data);
    sequence.shapes = capture(sequence.shapes);
    share(sequence.packed_outline);
    inner = std::move(sequence);
  }
  inner.present = capture(outer.present);
  return inner;
}

void Closure::share(const Outline& outline) {
  for (const std::optional<Dim>& size : outline.axes) {
    if (!size) continue;
    for (const Dim& symbol : size->symbols()) outer_symbols_.insert(symbol);
  }
}

Outline Closure::seen_from_outside(Outline outline) const {
  const auto is_outer = [&](const Dim& symbol) { return outer_symbols_.contains(symbol); };
  for (std::optional<Dim>& size : outline.axes) {
    if (size && !std::ranges::all_of(size->symbols(), is_outer)) size.reset();
  }
  return outline;
}

FunctionPtr Closure::finish(std::vector<Expr> leading, const std::vector<Expr>& operands, std::vector<Expr> results) {
  for (const Expr& operand : operands) leading.push_back(capture(operand));
  Function function = builder_.finish(std::move(results));
  function.params = std::move(leading);
  return std::make_shared<const Function>(std::move(function));
}

std::vector<Value> build_if(Builder& b, const Expr& condition, Branch if_true, Branch if_false) {
  std::vector<Form> forms;
  for (size_t i = 0; i < if_true.results.size(); ++i) {
    const std::optional<Form> form =
        join(form_outside(if_true.closure, if_true.results[i]), form_outside(if_false.closure, if_false.results.at(i)));
    if (!form) {
      throw error("the branches disagree on output {}: {} and {}", i, to_string(if_true.results[i]),
                  to_string(if_false.results[i]))
          .help("give both the same element type and rank; their sizes may differ");
    }
    forms.push_back(*form);
  }
  for (const Expr& operand : if_false.closure.operands()) if_true.closure.capture(operand);
  std::vector<Expr> operands = if_true.closure.operands();

  const auto finish = [&](Branch& branch) {
    Builder& inner = branch.closure.builder();
    inner.set_span(b.span());
    std::vector<Expr> results;
    for (size_t i = 0; i < forms.size(); ++i) flatten(inner, branch.results[i], forms[i], results);
    return branch.closure.finish({}, operands, std::move(results));
  };
  std::vector<FunctionPtr> bodies = {finish(if_true), finish(if_false)};
  operands.insert(operands.begin(), condition);
  const std::vector<Expr> results = b.call_multi("if", std::move(operands), {}, std::move(bodies));
  std::span<const Expr> rest = results;
  return unflatten_all(b, forms, rest);
}

LoopValues build_loop(Builder& b, const Expr& trips, const Expr& go, const std::vector<Value>& initial,
                      const LoopBody& body) {
  std::vector<Form> forms;
  std::ranges::transform(initial, std::back_inserter(forms), form_of);
  Trip trip = build_trip(b, forms, body);
  while (widen(forms, trip, initial)) trip = build_trip(b, forms, body);
  if (const std::vector<bool> unchanged = find_unchanged(trip); std::ranges::count(unchanged, true) > 0)
    return build_loop_without(unchanged, b, trips, go, initial, body);
  Builder& inner = trip.closure.builder();
  const bool always_goes_on = !trip.results.go || known_truth(trip.results.go) == true;

  // The IR stacks only values whose shape is known outside. The others are gathered in sequences.
  std::vector<Value> starts = initial;
  std::vector<Expr> stacked;
  std::vector<bool> is_gathered;
  for (const Expr& scanned : trip.results.scanned) {
    const Form form{false, true, scanned.dtype(), trip.closure.seen_from_outside(Outline::of(scanned.shape()))};
    is_gathered.push_back(!form.outline.shape());
    if (!is_gathered.back()) {
      stacked.push_back(scanned);
      continue;
    }
    const Value so_far = trip.declare(form);
    trip.results.carried.emplace_back(insert_item(inner, *so_far.sequence, so_far.sequence->length(), scanned));
    starts.emplace_back(Sequence{scanned.dtype()});
    forms.push_back(form);
  }

  std::vector<Expr> operands = {trips, go};
  std::vector<Expr> body_results = {always_goes_on ? bool_constant(true) : trip.results.go};
  for (size_t i = 0; i < forms.size(); ++i) {
    flatten(b, starts[i], forms[i], operands);
    flatten(inner, trip.results.carried[i], forms[i], body_results);
  }
  LoopAttrs attrs;
  attrs.carried = static_cast<int>(body_results.size()) - 1;
  body_results.insert(body_results.end(), stacked.begin(), stacked.end());
  const std::vector<Expr> captured = trip.closure.operands();
  operands.insert(operands.end(), captured.begin(), captured.end());
  const std::vector<Expr> results = b.call_multi(
      "loop", std::move(operands), attrs, {trip.closure.finish(trip.parameters, captured, std::move(body_results))});

  std::span<const Expr> rest = results;
  LoopValues loop{unflatten_all(b, forms, rest)};
  const std::optional<std::vector<Dim>> count = trips.tracked();
  const bool is_counted =
      count && always_goes_on && known_truth(go) == true && count->at(0).lower_bound() <= Dim::kMaxExtent;
  size_t next_gathered = initial.size();
  size_t next_stacked = 0;
  for (const bool gathered : is_gathered) {
    const Expr stack = gathered ? stack_items(b, *loop.carried[next_gathered++].sequence) : rest[next_stacked++];
    Shape shape = stack.shape();
    if (is_counted) shape[0] = max(count->at(0), 0);
    loop.scanned.push_back(op::reshape(b, stack, std::move(shape)));
  }
  loop.carried.resize(initial.size());
  return loop;
}

LoopValues build_counted_loop(Builder& b, const Dim& trips, const std::vector<Value>& initial, const LoopBody& body) {
  return build_loop(b, b.from_dims({trips}, {}), bool_constant(true), initial, body);
}

}  // namespace kiln::compose
