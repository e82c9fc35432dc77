// Halide's own GPU lowering cannot keep a tile in registers while the block's threads load the next operands together.
// So this runs only its passes that build loops and infer bounds, and the passes beside it do the rest.
#include "codegen/gpu/loops.h"

#include <algorithm>

namespace kiln::gpu {
namespace {

namespace hi = Halide::Internal;
using Halide::DeviceAPI;
using hi::ForType;
using hi::Stmt;

/// Halide's simplifier removes a loop of one iteration unless it has a device API. Any API serves to keep it.
constexpr DeviceAPI kKept = DeviceAPI::OpenCL;

Stmt nothing() { return hi::Evaluate::make(0); }

Stmt retyped(const hi::For* loop, ForType type, DeviceAPI api, const Stmt& body) {
  return hi::For::make(loop->name, loop->min, loop->extent, type, loop->partition_policy, api, body);
}

/// Keeps each launch's outermost loop as well as the bound ones, since it tells the launches of a stage apart.
class LoopMarker : public hi::IRMutator {
 public:
  explicit LoopMarker(const LaunchPlan& plan) : plan_(plan) {}

 private:
  using IRMutator::visit;
  Stmt visit(const hi::For* loop) override {
    const bool is_outermost = is_outside_;
    const hi::ScopedValue<bool> inside(is_outside_, false);
    const Stmt body = mutate(loop->body);
    if (const BoundLoop* bound = binding_of(*loop, plan_))
      return retyped(loop, bound->among == Among::kBlocks ? ForType::GPUBlock : ForType::GPUThread, kKept, body);
    const ForType type = loop->for_type == ForType::Serial ? ForType::Serial : ForType::Unrolled;
    return retyped(loop, type, is_outermost ? kKept : DeviceAPI::None, body);
  }
  /// Only `vectorize_reduction` makes Atomic nodes. Its lanes are unrolled here, so nothing needs to be atomic.
  Stmt visit(const hi::Atomic* atomic) override { return mutate(atomic->body); }

  const LaunchPlan& plan_;
  bool is_outside_ = true;
};

/// Puts in the bounds and strides that the pipeline has fixed, and drops the checks of them: Halide's bounds for an
/// index can be wider than its values, and it removes the code after a check that it can prove false.
class KnownBuffers : public hi::IRMutator {
  using IRMutator::visit;
  Stmt visit(const hi::AssertStmt*) override { return nothing(); }
  Value visit(const hi::Call* call) override {
    // These mark places for passes that do not run here.
    const bool is_marker = call->is_intrinsic({hi::Call::add_image_checks_marker, hi::Call::skip_stages_marker});
    return is_marker ? Value(0) : IRMutator::visit(call);
  }
  Value visit(const hi::Variable* variable) override {
    const Halide::Parameter& buffer = variable->param;
    if (!buffer.defined() || !buffer.is_buffer()) return variable;
    for (int axis = 0; axis < buffer.dimensions(); ++axis) {
      const auto is = [&](const char* field) { return variable->name.ends_with(fmt::format(".{}.{}", field, axis)); };
      if (is("min")) return 0;
      if (is("stride")) return buffer.stride_constraint(axis);
      if (!is("extent")) continue;
      const Value extent = buffer.extent_constraint(axis);
      return extent.defined() ? extent : Value(static_cast<int32_t>(Dim::kMaxExtent));
    }
    return variable;
  }
};

Stmt flat_loops(const Pipeline& pipeline, const LaunchPlan& plan) {
  using Halide::Target;
  const Target target(Target::Linux, Target::X86, 64, {Target::NoAsserts, Target::NoBoundsQuery, Target::StrictFloat});
  std::vector<hi::Function> wanted;
  for (const BufferDefinition& output : pipeline.outputs())
    wanted.push_back(pipeline.find_stage(output.stage)->func.function());
  auto [outputs, functions] = hi::deep_copy(wanted, hi::build_environment(wanted));
  hi::strictify_float(functions, target);
  for (const hi::Function& output : outputs) Halide::Func(output).compute_root().store_root();
  for (auto& [name, function] : functions) function.lock_loop_levels();
  const auto [order, groups] = hi::realization_order(outputs, functions);

  bool is_memoized = false;
  Stmt code = LoopMarker(plan).mutate(hi::schedule_functions(outputs, groups, functions, target, is_memoized));
  hi::FuncValueBounds values = hi::compute_function_value_bounds(order, functions);
  code = hi::clamp_unsafe_accesses(code, functions, values);
  code = KnownBuffers().mutate(hi::bounds_inference(code, outputs, order, groups, functions, values, target));
  code = hi::simplify(hi::uniquify_variable_names(code), /*remove_dead_code=*/false);
  code = hi::allocation_bounds_inference(hi::simplify_correlated_differences(code), functions, values);
  code = hi::lower_safe_promises(hi::remove_undef(KnownBuffers().mutate(code)));
  code = hi::bound_small_allocations(hi::simplify_correlated_differences(code));
  code = KnownBuffers().mutate(hi::storage_flattening(code, outputs, functions, target));
  return hi::remove_likelies(hi::lower_unsafe_promises(code, target));
}

/// Removes all that belongs to the other launches.
class OneLaunch : public hi::IRMutator {
 public:
  OneLaunch(const Definition& root, bool is_first_of_stage) : root_(root), is_first_of_stage_(is_first_of_stage) {}

 private:
  using IRMutator::visit;
  Stmt visit(const hi::ProducerConsumer* node) override {
    return node->is_producer && node->name != root_.stage ? nothing() : mutate(node->body);
  }
  Stmt visit(const hi::Allocate* temporary) override { return mutate(temporary->body); }
  Stmt visit(const hi::For* loop) override {
    if (definition_of(*loop) != root_) return nothing();
    return hi::is_gpu(loop->for_type) ? Stmt(loop) : retyped(loop, loop->for_type, DeviceAPI::None, loop->body);
  }
  /// A store outside any loop belongs to a definition that has none, and is kept only in its stage's first launch.
  Stmt visit(const hi::Store* store) override { return is_first_of_stage_ ? Stmt(store) : nothing(); }

  const Definition& root_;
  bool is_first_of_stage_;
};

class ThreadLoopFinder : public hi::IRVisitor {
 public:
  bool found = false;

 private:
  using IRVisitor::visit;
  void visit(const hi::For* loop) override {
    found |= loop->for_type == ForType::GPUThread;
    if (!found) loop->body.accept(this);
  }
  void visit(const hi::Store*) override {}
};

}  // namespace

std::vector<Stmt> lower_launches(const Pipeline& pipeline, const LaunchPlan& plan) {
  const Stmt whole = flat_loops(pipeline, plan);
  std::vector<Stmt> nests;
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    const Definition& root = plan.launches[i].root;
    Stmt nest = OneLaunch(root, i == 0 || plan.launches[i - 1].root.stage != root.stage).mutate(whole);
    nest = hi::simplify_correlated_differences(hi::unify_duplicate_lets(hi::simplify(nest)));
    nest = hi::simplify(hi::unroll_loops(hi::bound_constant_extent_loops(nest)));
    nests.push_back(hi::remove_likelies(hi::bound_small_allocations(hi::simplify_correlated_differences(nest))));
  }
  return nests;
}

// Halide names a loop "STAGE.s0.AXIS", with s1 for the update, and adds ".PART" at each split or fuse.
Definition definition_of(const hi::For& loop) {
  const size_t end = loop.name.find('.');
  return {loop.name.substr(0, end), loop.name.compare(end, 4, ".s1.") == 0};
}

const BoundLoop* binding_of(const hi::For& loop, const LaunchPlan& plan) {
  const auto loops = plan.bound.find(definition_of(loop));
  if (loops == plan.bound.end()) return nullptr;
  const auto found = std::ranges::find(loops->second, loop.name.substr(loop.name.rfind('.') + 1), &BoundLoop::name);
  return found == loops->second.end() ? nullptr : &*found;
}

bool has_thread_loop(const Stmt& statement) {
  ThreadLoopFinder finder;
  statement.accept(&finder);
  return finder.found;
}

}  // namespace kiln::gpu
