#include "codegen/gpu/overlap.h"

#include <algorithm>

#include "codegen/gpu/barriers.h"
#include "schedule/launch.h"

namespace kiln::gpu {
namespace {

namespace hi = Halide::Internal;
using hi::Stmt;

bool has_load(const Value& value) {
  struct Finder : hi::IRGraphVisitor {
    using IRGraphVisitor::visit;
    void visit(const hi::Load*) override { found = true; }
    bool found = false;
  } finder;
  value.accept(&finder);
  return finder.found;
}

/// Replaces the loads that fill shared memory at the start of a loop's body with registers, up to the next barrier.
class LoadMover : public hi::IRMutator {
 public:
  LoadMover(const Entry& entry, const std::vector<Buffer>& buffers) : entry_(entry), buffers_(buffers) {}

  using IRMutator::mutate;
  Stmt mutate(const Stmt& code) override {
    if (barrier.defined()) return code;
    if (is_barrier(code) && branches_ == 0 && !registers.empty()) barrier = code;
    return IRMutator::mutate(code);
  }

  /// Fills the registers, under the same conditions as the loads were.
  [[nodiscard]] Stmt fetch() const { return hi::Block::make(fetches_); }

  std::vector<Array> registers;
  Stmt barrier;

 private:
  using IRMutator::visit;

  [[nodiscard]] bool is_known_early(const Value& value) const {
    return !has_load(value) && !hi::expr_uses_vars(value, loaded_);
  }

  /// Puts the fetches that `part` gives inside `wrap`.
  template <typename Part>
  Part mutate_inside(const Part& part, const std::function<Stmt(const Stmt&)>& wrap) {
    std::vector<Stmt> outer = std::exchange(fetches_, {});
    const Part changed = mutate(part);
    if (!fetches_.empty()) outer.push_back(wrap(fetch()));
    fetches_ = std::move(outer);
    return changed;
  }

  template <typename Let>
  auto visit_let(const Let* let) {
    const bool is_early = is_known_early(let->value);
    const Value value = mutate(let->value);
    const hi::ScopedBinding<> binding(!is_early, loaded_, let->name);
    const auto wrap = [&](const Stmt& code) {
      return is_early ? hi::LetStmt::make(let->name, let->value, code) : code;
    };
    return Let::make(let->name, value, mutate_inside(let->body, wrap));
  }
  Value visit(const hi::Let* let) override { return visit_let(let); }
  Stmt visit(const hi::LetStmt* let) override { return visit_let(let); }
  Stmt visit(const hi::For* loop) override { return loop; }

  Stmt visit(const hi::IfThenElse* branch) override {
    if (!is_known_early(branch->condition)) return branch;
    const hi::ScopedValue<int> deeper(branches_, branches_ + 1);
    const auto wrap = [&](const Stmt& code) { return hi::IfThenElse::make(branch->condition, code); };
    return hi::IfThenElse::make(branch->condition, mutate_inside(branch->then_case, wrap), branch->else_case);
  }

  Stmt visit(const hi::Store* store) override {
    if (std::ranges::count(entry_.shared, store->name, &Array::name) == 0) return store;
    const hi::ScopedValue<bool> filling(is_filling_, true);
    return IRMutator::visit(store);
  }

  Value visit(const hi::Load* load) override {
    const auto buffer = std::ranges::find(buffers_, load->name, &Buffer::name);
    if (!is_filling_ || buffer == buffers_.end() || buffer->is_written || !is_known_early(load->index)) return load;
    const std::string name = fmt::format("ahead.{}", entry_.local.size() + registers.size());
    registers.push_back({name, load->type, 1});
    fetches_.push_back(hi::Store::make(name, load, 0, {}, hi::const_true(), {}));
    return hi::Load::make(load->type, name, 0, {}, {}, hi::const_true(), {});
  }

  const Entry& entry_;
  const std::vector<Buffer>& buffers_;
  std::vector<Stmt> fetches_;
  /// Variables whose values come from memory.
  hi::Scope<> loaded_;
  int branches_ = 0;
  bool is_filling_ = false;
};

/// Inserts the next trip's loads before the barrier. If they came after it, ptxas could delay them past the products.
class Inserter : public hi::IRMutator {
 public:
  Inserter(Stmt place, Stmt code) : place_(std::move(place)), code_(std::move(code)) {}

  using IRMutator::mutate;
  Stmt mutate(const Stmt& code) override {
    return code.same_as(place_) ? hi::Block::make(code_, code) : IRMutator::mutate(code);
  }

 private:
  Stmt place_, code_;
};

class Overlapper : public hi::IRMutator {
 public:
  Overlapper(Entry& entry, const std::vector<Buffer>& buffers) : entry_(entry), buffers_(buffers) {}

 private:
  using IRMutator::visit;
  Stmt visit(const hi::For* loop) override {
    LoadMover mover(entry_, buffers_);
    const Stmt body = mover.mutate(loop->body);
    if (!mover.barrier.defined() || std::ssize(mover.registers) > kMostLoadsAhead) return IRMutator::visit(loop);
    entry_.local.insert(entry_.local.end(), mover.registers.begin(), mover.registers.end());

    const auto fetch_for = [&](const Value& trip) {
      return hi::IfThenElse::make(trip < loop->min + loop->extent, hi::substitute(loop->name, trip, mover.fetch()));
    };
    const Stmt next = fetch_for(hi::Variable::make(Halide::Int(32), loop->name) + 1);
    // A fetch repeats the names of the lets around it.
    return hi::uniquify_variable_names(hi::Block::make(
        fetch_for(loop->min), hi::For::make(loop->name, loop->min, loop->extent, loop->for_type, loop->partition_policy,
                                            loop->device_api, Inserter(mover.barrier, next).mutate(body))));
  }

  Entry& entry_;
  const std::vector<Buffer>& buffers_;
};

}  // namespace

void overlap_loads(Entry& entry, const std::vector<Buffer>& buffers) {
  if (!entry.shared.empty()) entry.body = Overlapper(entry, buffers).mutate(entry.body);
}

}  // namespace kiln::gpu
