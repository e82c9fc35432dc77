#include "codegen/gpu/threads.h"

#include "codegen/gpu/barriers.h"
#include "codegen/gpu/loops.h"

namespace kiln::gpu {
namespace {

namespace hi = Halide::Internal;
using hi::Stmt;

Value index_named(const std::string& name) { return hi::Variable::make(Halide::Int(32), name); }

Stmt for_first_threads(const Value& count, const Stmt& code) {
  return hi::IfThenElse::make(hi::LT::make(index_named(kThread), hi::simplify(count)), code);
}

class Distributor : public hi::IRMutator {
 public:
  explicit Distributor(const LaunchPlan& plan) : plan_(plan) {}

  using IRMutator::mutate;
  Stmt mutate(const Stmt& code) override {
    // Code outside any thread loop is left to the first thread. A Block is taken apart first, as it may hold barriers.
    if (!code.defined() || is_in_thread_ || code.as<hi::Block>() != nullptr || is_barrier(code) ||
        has_thread_loop(code))
      return IRMutator::mutate(code);
    const hi::ScopedValue<bool> inside(is_in_thread_, true);
    return for_first_threads(1, IRMutator::mutate(code));
  }

 private:
  using IRMutator::visit;
  Stmt visit(const hi::For* loop) override {
    if (!hi::is_gpu(loop->for_type)) return IRMutator::visit(loop);
    const BoundLoop* bound = binding_of(*loop, plan_);
    ensure(bound != nullptr, "Halide has renamed the bound loop " + loop->name);
    if (bound->among == Among::kBlocks) {
      // The stride and the extent are at least 1 whenever a block runs. Saying so makes the division an unsigned one.
      const Value turn = index_named(kBlock) / Halide::max(bound->stride, 1) % Halide::max(bound->extent, 1);
      return hi::LetStmt::make(loop->name, loop->min + turn, mutate(loop->body));
    }
    const bool is_outermost = !is_in_thread_;
    const hi::ScopedValue<bool> inside(is_in_thread_, true);
    const Stmt own = share_of(*loop, *bound, mutate(loop->body));
    return is_outermost ? for_first_threads(bound->stride * bound->extent, own) : own;
  }

  /// Halide's bounds for a stage inside another may be tighter or looser than the plan's, so a thread may get no
  /// iteration, or several.
  static Stmt share_of(const hi::For& loop, const BoundLoop& bound, const Stmt& body) {
    const auto iteration = [&](const Value& turn) {
      return hi::IfThenElse::make(turn < loop.extent, hi::LetStmt::make(loop.name, loop.min + turn, body));
    };
    const Value first = index_named(kThread) / bound.stride % bound.extent;
    if (hi::can_prove(loop.extent <= bound.extent)) return iteration(first);
    const std::string round = loop.name + ".round";
    return hi::For::make(round, 0, (loop.extent + bound.extent - 1) / bound.extent, hi::ForType::Serial,
                         Halide::Partition::Never, Halide::DeviceAPI::None,
                         iteration(index_named(round) * bound.extent + first));
  }

  const LaunchPlan& plan_;
  bool is_in_thread_ = false;
};

}  // namespace

void distribute_loops(Entry& entry, const LaunchPlan& plan) { entry.body = Distributor(plan).mutate(entry.body); }

std::optional<int64_t> threads_admitted_by(const Value& condition) {
  const auto* less = condition.as<hi::LT>();
  const auto* variable = less != nullptr ? less->a.as<hi::Variable>() : nullptr;
  return variable != nullptr && variable->name == kThread ? hi::as_const_int(less->b) : std::nullopt;
}

}  // namespace kiln::gpu
