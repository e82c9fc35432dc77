// The steps `hoist`, `cache_read`, `cache_window` and `cache_write`, which move a part of a stage into its own stage.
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

/// `loop` or `loop * factor`, with a factor above 0.
std::optional<std::pair<std::string, int64_t>> scaled_loop(const Value& term) {
  const auto* product = term.as<Halide::Internal::Mul>();
  const auto* loop = (product != nullptr ? product->a : term).as<Halide::Internal::Variable>();
  const int64_t factor = product != nullptr ? Halide::Internal::as_const_int(product->b).value_or(0) : 1;
  return loop != nullptr && factor > 0 ? std::optional(std::pair(loop->name, factor)) : std::nullopt;
}

Value without_offset(const Value& index) {
  const bool adds = index.as<Halide::Internal::Add>() != nullptr || index.as<Halide::Internal::Sub>() != nullptr;
  return adds && Dependencies()(operands_of(index)[1]).loops.empty() ? without_offset(operands_of(index)[0]) : index;
}

/// As in "sum reads input_0 by i, k; input_1 by j, k".
std::string list_reads(const StageDefinition& stage) {
  Dependencies dependencies;
  NameSet reads;
  for (const Halide::Internal::Call* read : reads_in(stage))
    reads.insert(fmt::format("{} by {}", read->name, fmt::join(dependencies(read).loops, ", ")));
  constexpr size_t kMostListed = 8;
  if (reads.size() > kMostListed) reads.erase(std::next(reads.begin(), kMostListed), reads.end());
  return fmt::format("{} reads {}", stage.name, fmt::join(reads, "; "));
}

/// Names a window's index while it stands as a loop. No real loop can have such a name.
std::string stand_in_for(const std::string& axis) { return axis + "$window"; }

}  // namespace

std::map<std::string, Window> windows_of(const StageDefinition& stage) {
  std::map<std::string, Window> windows;
  walk(body_of(stage), [&](const Value& part) {
    const auto* least = part.as<Halide::Internal::Min>();
    const auto* most = part.as<Halide::Internal::Max>();
    if (least == nullptr && most == nullptr) return true;
    const Value index = without_offset(least != nullptr ? least->a : most->a);
    const auto* sum = index.as<Halide::Internal::Add>();
    auto outer = sum != nullptr ? scaled_loop(sum->a) : std::nullopt;
    auto inner = outer ? scaled_loop(sum->b) : std::nullopt;
    if (!inner) return true;
    if (std::ranges::count(stage.axes, outer->first, &Axis::name) == 0) std::swap(outer, inner);
    const auto axis = std::ranges::find(stage.axes, outer->first, &Axis::name);
    const auto tap = std::ranges::find(stage.domain, inner->first, &Axis::name);
    if (axis == stage.axes.end() || tap == stage.domain.end()) return false;
    const Dim reach = (axis->extent - 1) * outer->second + (tap->extent - 1) * inner->second + 1;
    windows.try_emplace(axis->name, index, tap->name, select(less(0, min(axis->extent, tap->extent)), reach, 0));
    return false;
  });
  return windows;
}

void hoist(Stages& stages, const Step& step) {
  StageDefinition& stage = stages.stage_of(step);
  const bool is_of_tensor = step.kind == Step::Kind::kCacheRead;
  Axes axes = named_loops(stage, step, is_of_tensor ? 2 : 1);
  if (stage.update && stage.update->condition.defined())
    throw step_error(step, fmt::format("{} skips some of its steps, whose reads may be out of range", stage.name));
  NameSet wanted;
  Value body = body_of(stage);
  Indices at = variables_named(axes);
  Substitution as_axes, as_indices;
  const auto windows = step.kind == Step::Kind::kCacheWindow ? windows_of(stage) : std::map<std::string, Window>();
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto window = windows.find(axes[i].name);
    const std::string loop = window == windows.end() ? axes[i].name : stand_in_for(axes[i].name);
    wanted.insert(loop);
    if (window == windows.end()) continue;
    const Value& index = window->second.index;
    body = replaced(body, [&](const Value& each) { return each.same_as(index) ? Value(Halide::Var(loop)) : Value(); });
    as_axes[loop] = at[i];
    at[i] = as_indices[loop] = index;
    axes[i].extent = window->second.extent;
  }

  Dependencies dependencies;
  Value part;
  walk(body, [&](const Value& candidate) {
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
    const NameSet named(step.names.end() - std::ssize(axes), step.names.end());
    throw step_error(step, fmt::format("no {} in {} depends on just {}",
                                       is_of_tensor ? "read of " + step.names[0] : "part of the expression", stage.name,
                                       fmt::join(named, ", ")))
        .note(list_reads(stage))
        .help(step.kind == Step::Kind::kCacheWindow ? "name every axis that it depends on, but for the windows' taps"
                                                    : "name every axis that it depends on, and no other");
  }

  StageDefinition stored{.name = step.names[is_of_tensor ? 1 : 0],
                         .dtype = dtype_of(part.type()),
                         .axes = axes,
                         .initial = substituted(part, as_axes)};
  const Value read = read_of(stored, at);
  body = replaced(body, [&](const Value& each) { return each.same_as(part) ? read : Value(); });
  body_of(stage) = substituted(body, as_indices);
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
