// The steps `hoist`, `cache_read` and `cache_write`, which move a part of a stage into a stage of its own.
#include <algorithm>

#include "schedule/restructure.h"

namespace kiln {
namespace {

DType dtype_of(Halide::Type type) {
  for (const DType dtype : {DType::kF32, DType::kF64, DType::kBool, DType::kI8, DType::kI16, DType::kI32, DType::kI64,
                            DType::kU8, DType::kU16, DType::kU32, DType::kU64}) {
    if (halide_type(dtype) == type) return dtype;
  }
  throw InternalError("an expression has a type that no stage can hold");
}

Axes named_loops(const StageDefinition& stage, const Step& step, size_t first) {
  const Axes all = loops_of(stage);
  Axes axes;
  for (size_t name = first; name < step.names.size(); ++name) {
    const auto found = std::ranges::find(all, step.names[name], &Axis::name);
    if (found == all.end() || std::ranges::count(axes, found->name, &Axis::name) > 0) {
      throw step_error(step, fmt::format("{} is not one more axis of {}", quote(step.names[name]), stage.name), name)
          .help("name each axis once, as it is before any split");
    }
    axes.push_back(*found);
  }
  return axes;
}

/// Whether storing `part` over `axes` would only copy a stage as it is.
bool is_stored_so(const Value& part, const Axes& axes) {
  const Halide::Internal::Call* read = as_read(part);
  if (read == nullptr || read->call_type != Halide::Internal::Call::Halide) return false;
  return std::ranges::equal(indices_of(*read), axes, [](const Value& index, const Axis& axis) {
    return Affine::of(index).plain_loop() == axis.name;
  });
}

}  // namespace

void hoist(Stages& stages, const Step& step) {
  StageDefinition& stage = stages.stage_of(step);
  const bool is_of_tensor = step.kind == Step::Kind::kCacheRead;
  const Axes axes = named_loops(stage, step, is_of_tensor ? 2 : 1);
  if (stage.update && stage.update->condition.defined())
    throw step_error(step, fmt::format("{} skips some of its steps, whose reads may be out of range", stage.name));
  NameSet wanted;
  for (const Axis& axis : axes) wanted.insert(axis.name);

  Dependencies dependencies;
  Value part;
  walk(body_of(stage), [&](const Value& candidate) {
    const Dependencies::Facts& facts = dependencies(candidate);
    if (part.defined() || facts.reads.empty()) return false;
    const auto* cast = candidate.as<Halide::Internal::Cast>();
    // What is widened only to be summed is better stored narrow.
    const bool widens = cast != nullptr && cast->value.type().bits() < cast->type.bits();
    const bool suits = is_of_tensor ? as_read(candidate) != nullptr && as_read(candidate)->name == step.names[0]
                                    : !widens && !is_stored_so(candidate, axes);
    if (suits && facts.loops == wanted && !facts.reads.contains(stage.name)) part = candidate;
    // What is under this may not exist.
    return Halide::Internal::Call::as_intrinsic(candidate, {Halide::Internal::Call::if_then_else}) == nullptr;
  });
  if (!part.defined()) {
    throw step_error(step, fmt::format("no {} in {} depends on just {}",
                                       is_of_tensor ? "read of " + step.names[0] : "part of the expression", stage.name,
                                       fmt::join(wanted, ", ")))
        .help("name every axis that it depends on, and no other");
  }

  StageDefinition stored{
      .name = step.names[is_of_tensor ? 1 : 0], .dtype = dtype_of(part.type()), .axes = axes, .initial = part};
  const Value read = read_of(stored, variables_named(axes));
  body_of(stage) = replaced(body_of(stage), [&](const Value& each) { return each.same_as(part) ? read : Value(); });
  stages.insert(step, std::move(stored));
}

void cache_write(Stages& stages, const Step& step) {
  StageDefinition& stage = stages.stage_of(step);
  if (!stage.update) throw step_error(step, fmt::format("cache_write needs a reduction, and {} is none", stage.name));
  StageDefinition sum = stage;
  sum.name = step.names[0];
  body_of(sum) = with_stage_reads(body_of(sum), [&](const std::string& name, const Indices& at) {
    return name == step.stage ? read_of(sum, at) : Value();
  });
  stage = {
      .name = step.stage, .dtype = sum.dtype, .axes = sum.axes, .initial = read_of(sum, variables_named(sum.axes))};
  stages.insert(step, std::move(sum));
}

}  // namespace kiln
