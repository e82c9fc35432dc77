#include "codegen/gpu/barriers.h"

#include <algorithm>
#include <set>

#include "codegen/gpu/loops.h"

namespace kiln::gpu {
namespace {

namespace hi = Halide::Internal;
using hi::Stmt;

/// The names of the shared arrays that some code reads and writes.
struct Accesses {
  std::set<std::string> reads, writes;

  bool operator==(const Accesses&) const = default;
  void add(const Accesses& other) {
    reads.insert(other.reads.begin(), other.reads.end());
    writes.insert(other.writes.begin(), other.writes.end());
  }
  [[nodiscard]] bool conflicts_with(const Accesses& other) const {
    const auto is_written = [&](const std::string& name) { return other.writes.contains(name); };
    const auto is_touched = [&](const std::string& name) { return other.reads.contains(name) || is_written(name); };
    return std::ranges::any_of(reads, is_written) || std::ranges::any_of(writes, is_touched);
  }
};

class AccessFinder : public hi::IRGraphVisitor {
 public:
  explicit AccessFinder(const std::vector<Array>& shared) : shared_(shared) {}

  Accesses found;

 private:
  using IRGraphVisitor::visit;
  void visit(const hi::Load* load) override {
    if (std::ranges::count(shared_, load->name, &Array::name) > 0) found.reads.insert(load->name);
    IRGraphVisitor::visit(load);
  }
  void visit(const hi::Store* store) override {
    if (std::ranges::count(shared_, store->name, &Array::name) > 0) found.writes.insert(store->name);
    IRGraphVisitor::visit(store);
  }

  const std::vector<Array>& shared_;
};

class BarrierInserter {
 public:
  explicit BarrierInserter(const std::vector<Array>& shared) : shared_(shared) {}

  Stmt run(const Stmt& code) {
    const auto* loop = code.as<hi::For>();
    if (!has_thread_loop(code) || (loop != nullptr && loop->for_type == hi::ForType::GPUThread))
      return after_barrier_if(enters({code}), code);
    if (loop != nullptr) return run_loop(*loop);
    if (const auto* let = code.as<hi::LetStmt>()) {
      const bool must_wait = enters({let->value});
      return after_barrier_if(must_wait, hi::LetStmt::make(let->name, let->value, run(let->body)));
    }
    if (const auto* branch = code.as<hi::IfThenElse>()) return run_branch(*branch);
    const auto* block = code.as<hi::Block>();
    ensure(block != nullptr, "a GPU's thread loop is inside a statement of an unknown kind");
    const Stmt first = run(block->first);
    return hi::Block::make(first, run(block->rest));
  }

 private:
  static Stmt after_barrier_if(bool must_wait, const Stmt& code) {
    if (!must_wait) return code;
    return hi::Block::make(hi::Evaluate::make(hi::Call::make(Halide::Int(32), kBarrier, {}, hi::Call::Extern)), code);
  }

  /// Notes the accesses of code that threads run side by side, and says whether a barrier must come first.
  bool enters(std::initializer_list<hi::IRHandle> parts) {
    AccessFinder finder(shared_);
    for (const hi::IRHandle& part : parts) part.accept(&finder);
    const bool must_wait = finder.found.conflicts_with(pending_);
    if (must_wait) pending_ = {};
    pending_.add(finder.found);
    return must_wait;
  }

  Stmt run_loop(const hi::For& loop) {
    const bool must_wait = enters({loop.min, loop.extent});
    // A trip follows whatever came before the loop, and in a serial one the trip before it as well.
    Stmt body;
    for (Accesses before; !body.defined() || (loop.for_type == hi::ForType::Serial && pending_ != before);) {
      before = pending_;
      body = run(loop.body);
      pending_.add(before);
    }
    return after_barrier_if(must_wait, hi::For::make(loop.name, loop.min, loop.extent, loop.for_type,
                                                     loop.partition_policy, loop.device_api, body));
  }

  Stmt run_branch(const hi::IfThenElse& branch) {
    const bool must_wait = enters({branch.condition});
    const Accesses before = pending_;
    const Stmt then_case = run(branch.then_case);
    const Accesses after_then = std::exchange(pending_, before);
    const Stmt else_case = branch.else_case.defined() ? run(branch.else_case) : Stmt();
    pending_.add(after_then);
    return after_barrier_if(must_wait, hi::IfThenElse::make(branch.condition, then_case, else_case));
  }

  const std::vector<Array>& shared_;
  /// The accesses since the last barrier.
  Accesses pending_;
};

}  // namespace

bool is_barrier(const Stmt& code) {
  const auto* evaluate = code.as<hi::Evaluate>();
  const auto* call = evaluate != nullptr ? evaluate->value.as<hi::Call>() : nullptr;
  return call != nullptr && call->name == kBarrier;
}

void insert_barriers(Entry& entry) {
  if (!entry.shared.empty()) entry.body = BarrierInserter(entry.shared).run(entry.body);
}

}  // namespace kiln::gpu
