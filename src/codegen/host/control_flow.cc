// `if` and `loop`. A body is a procedure that takes and gives its tensors through slots of the frame, and each result
// is a block that passes to its caller, so a value's size may differ from one branch or trip to the next.
// Results and carried values are on the host.
#include "codegen/host/function_writer.h"
#include "ir/element_limit.h"
#include "ir/ops/host.h"

namespace kiln::host {
namespace {

/// A loop's operands, and its body's parameters, start with the count and the condition.
constexpr size_t kLoopControls = 2;

void move_tensor(Emitter& e, TensorSlots from, TensorSlots to, int rank) {
  for (int i = 0; i <= rank; ++i) e.store(to.address + i, e.load(from.address + i));
}

}  // namespace

struct FunctionWriter::Loop {
  const Binding& call;
  const Function& body;
  size_t carried;
  std::vector<TensorSlots> params, trip_results, results;
  /// The trips made so far, and whether to make another. The body's first two parameters point at these.
  Slot trip, go;
  /// For each scanned value, the two slots that kiln_host_append takes.
  Slot stacks;
  std::vector<Append> appends;

  [[nodiscard]] Slot stack(size_t result) const { return stacks + 2 * static_cast<Slot>(result - carried); }
};

void FunctionWriter::store_sizes(TensorSlots slots, const Shape& shape) {
  for (int axis = 0; axis < std::ssize(shape); ++axis) emitter_.store(slots.size(axis), frame_.value(shape[axis]));
}

void FunctionWriter::store_tensor(TensorSlots slots, const Expr& value, Space reader) {
  emitter_.store(slots.address, emitter_.load(address(value, reader)));
  store_sizes(slots, value.shape());
}

Value FunctionWriter::body_procedure(const Step& step, const FunctionPlan& body, const std::vector<TensorSlots>& params,
                                     const std::vector<TensorSlots>& results, const Loop* loop) {
  return emitter_.procedure([&] {
    const Frame::Scope scope(frame_);
    FunctionWriter writer(program_, body,
                          {arena_offset_.host + step.body_offset.host, arena_offset_.gpu + step.body_offset.gpu});
    if (loop != nullptr) {
      writer.appends_ = loop->appends;
      writer.earlier_trips_ = loop->trip;
    }
    writer.accept(body.function->params, params, step.call->span);
    writer.write_guards(body.guards);
    writer.write_steps({});
    for (size_t i = 0; i < results.size(); ++i) {
      const Expr& result = body.function->results[i];
      frame_.check_shape(result.shape(), step.call->span);
      writer.store_tensor(results[i], result, Space::kHost);
      if (body.copied[i]) {
        Value block = allocate(frame_.value(bytes_of(result)));
        writer.copy(block, result);
        emitter_.store(results[i].address, block);
      }
      emitter_.split_point();
    }
    writer.end_storage(body.ending);
  });
}

void FunctionWriter::write_if(const Step& step) {
  const Binding& call = *step.call;
  const std::vector<Expr> args(call.args.begin() + 1, call.args.end());
  const std::vector<TensorSlots> params = reserve_slots(args);
  const std::vector<TensorSlots> results = reserve_slots(call.results);
  for (size_t i = 0; i < args.size(); ++i)
    store_tensor(params[i], args[i], space_of(call.bodies.at(0)->params[i], program_.on_gpu));

  Emitter& e = emitter_;
  const auto run = [&](const FunctionPlan& body) {
    e.require(e.call_procedure(body_procedure(step, body, params, results)));
  };
  e.branch(e.read(e.load(address(call.args[0])), 8), [&] { run(step.bodies.at(0)); }, [&] { run(step.bodies.at(1)); });
  accept(call.results, results, call.span);
}

void FunctionWriter::write_loop(const Step& step) {
  const Binding& call = *step.call;
  const Function& body = *call.bodies.at(0);
  const auto carried = static_cast<size_t>(call.attrs.as<LoopAttrs>().carried);
  Emitter& e = emitter_;
  const Loop loop{.call = call,
                  .body = body,
                  .carried = carried,
                  .params = reserve_slots(body.params),
                  .trip_results = reserve_slots(body.results),
                  .results = reserve_slots(call.results),
                  .trip = frame_.keep(e.number(0)),
                  .go = frame_.keep(e.read(e.load(address(call.args.at(1))), 8)),
                  .stacks = frame_.reserve(2 * (call.results.size() - carried)),
                  .appends = find_appends(step.bodies.at(0), carried, program_.placements)};
  const Slot limit = frame_.keep(e.read(e.load(address(call.args[0]))));
  constexpr int64_t kSlotBytes = sizeof(int64_t);
  e.store(loop.params[0].address, e.offset(e.frame(), loop.trip * kSlotBytes));
  e.store(loop.params[1].address, e.offset(e.frame(), loop.go * kSlotBytes));
  for (size_t i = kLoopControls; i < call.args.size(); ++i)
    store_tensor(loop.params[i], call.args[i], space_of(body.params[i], program_.on_gpu));
  for (size_t i = carried; i < call.results.size(); ++i) {
    e.store(loop.stack(i), allocate(e.number(0)));
    e.store(loop.stack(i) + 1, e.number(0));
    // With no trips, the sizes that only the body could tell are as small as they may be.
    Shape empty = call.results[i].shape();
    for (Dim& size : empty) {
      if (!frame_.knows({size})) size = std::max<int64_t>(size.lower_bound(), 0);
    }
    store_sizes(loop.results[i], empty);
  }

  Value procedure = body_procedure(step, step.bodies.at(0), loop.params, loop.trip_results, &loop);
  const auto goes_on = [&] {
    Value trip = e.load(loop.trip);
    Value in_range = e.compare(Comparison::kLess, trip, e.load(limit));
    return e.select(in_range, e.load(loop.go), e.number(0));
  };
  e.repeat(goes_on, [&] { write_trip(loop, procedure); });
  e.call("kiln_rt_set_trip", {e.load(runtime::kContextSlot), e.number(0)});

  for (size_t i = 0; i < carried; ++i) {
    const Expr& initial = call.args[kLoopControls + i];
    move_tensor(e, loop.params[kLoopControls + i], loop.results[i], initial.rank());
    e.branch(e.load(loop.trip), {}, [&] {
      const Frame::Scope scope(frame_);
      Value block = allocate(frame_.value(bytes_of(initial)));
      copy(block, initial);
      e.store(loop.results[i].address, block);
    });
  }
  for (size_t i = carried; i < call.results.size(); ++i) {
    e.store(loop.results[i].address, e.load(loop.stack(i)));
    e.store(loop.results[i].size(0), e.load(loop.trip));
  }
  accept(call.results, loop.results, call.span);
}

void FunctionWriter::write_trip(const Loop& loop, Value body) {
  Emitter& e = emitter_;
  e.require(e.call("kiln_rt_may_go_on", {e.load(runtime::kContextSlot)}));
  e.call("kiln_rt_set_trip", {e.load(runtime::kContextSlot), e.load(loop.trip)});
  e.require(e.call_procedure(body));
  e.store(loop.go, e.read(e.load(loop.trip_results[0].address), 8));
  release(e.load(loop.trip_results[0].address));
  for (size_t i = 0; i < loop.carried; ++i) {
    const TensorSlots param = loop.params[kLoopControls + i];
    // The first trip borrows the loop's operands, and a value that was appended to may have kept its block.
    Value has_moved = e.compare(Comparison::kNotEqual, e.load(param.address), e.load(loop.trip_results[1 + i].address));
    e.branch(e.select(e.load(loop.trip), has_moved, e.number(0)), [&] { release(e.load(param.address)); });
    move_tensor(e, loop.trip_results[1 + i], param, loop.body.results[1 + i].rank());
  }
  for (size_t i = loop.carried; i < loop.results.size(); ++i) stack_scanned(loop, i);
  e.store(loop.trip, e.offset(e.load(loop.trip), 1));
}

void FunctionWriter::stack_scanned(const Loop& loop, size_t index) {
  Emitter& e = emitter_;
  const Expr& scanned = loop.body.results[1 + index];
  const TensorSlots item = loop.trip_results[1 + index];
  const TensorSlots stacked = loop.results[index];
  Value elements = e.number(1);
  for (int axis = 0; axis < scanned.rank(); ++axis) {
    const Slot earlier = stacked.size(1 + axis);
    Value size = e.load(item.size(axis));
    if (!scanned.dim(axis).is_static()) {
      Value same = e.compare(Comparison::kEqual, size, e.load(earlier));
      frame_.check(
          e.select(e.load(loop.trip), same, e.number(1)),
          fmt::format("axis {} of a scan output has size {{}} in trip {{}}, but {{}} in the trips before", axis),
          {{.first = item.size(axis)}, {.first = loop.trip}, {.first = earlier}},
          error_trailer(loop.call.span, "a scan output must have one shape in every trip"));
    }
    e.store(earlier, size);
    elements = e.apply(Arithmetic::kMultiply, elements, size);
  }
  const Slot total = frame_.keep(e.call("kiln_host_multiply", {elements, e.offset(e.load(loop.trip), 1)}));
  frame_.check(e.compare(Comparison::kAtMostUnsigned, e.load(total), e.number(kMaxElements)),
               "a scan output has grown to {} elements, and a tensor holds at most {}",
               {{.first = total}, {.constant = kMaxElements}},
               error_trailer(loop.call.span, "check the loop's trip count and its condition"));
  Value bytes = e.apply(Arithmetic::kMultiply, elements, e.number(byte_size(scanned.dtype())));
  e.require(e.call("kiln_host_append",
                   {e.frame(), e.number(loop.stack(index)), e.load(loop.trip), e.load(item.address), bytes}));
  release(e.load(item.address));
}

}  // namespace kiln::host
