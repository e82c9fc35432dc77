#include "schedule/prefetch.h"

#include <utility>

namespace kiln {
namespace {

namespace hi = Halide::Internal;
using Halide::Expr;

constexpr int kLineBytes = 64;

/// The index of the first read of a buffer in a loop's body, in terms of what is defined outside that body.
class FirstRead : public hi::IRVisitor {
 public:
  explicit FirstRead(std::string buffer) : buffer_(std::move(buffer)) {}

  Expr index;
  Halide::Type type;

 private:
  using IRVisitor::visit;
  void visit(const hi::Load* load) override {
    if (load->name != buffer_ || index.defined()) return IRVisitor::visit(load);
    index = load->index;
    type = load->type.element_of();
  }
  template <typename Let>
  void visit_let(const Let* let) {
    let->value.accept(this);
    if (index.defined()) return;
    let->body.accept(this);
    if (index.defined()) index = hi::substitute(let->name, let->value, index);
  }
  void visit(const hi::Let* let) override { visit_let(let); }
  void visit(const hi::LetStmt* let) override { visit_let(let); }

  std::string buffer_;
};

class Inserter : public hi::IRMutator {
 public:
  explicit Inserter(const Prefetch& prefetch) : prefetch_(prefetch) {}

 private:
  using IRMutator::visit;
  hi::Stmt visit(const hi::For* loop) override {
    if (loop->name.ends_with("." + prefetch_.turn_loop)) {
      const Expr turn = hi::Variable::make(Halide::Int(32), loop->name) % static_cast<int>(prefetch_.turns);
      const hi::ScopedValue<Expr> inside(turn_, turn);
      return IRMutator::visit(loop);
    }
    if (!loop->name.starts_with(prefetch_.stage + ".") || !loop->name.ends_with("." + prefetch_.loop)) {
      return IRMutator::visit(loop);
    }
    FirstRead read(prefetch_.buffer);
    loop->body.accept(&read);
    if (!read.index.defined()) return loop;
    const Expr first = read.index.type().is_vector() ? hi::extract_lane(read.index, 0) : read.index;
    const Expr offset = first + (turn_ * (kLineBytes / read.type.bytes()) + static_cast<int>(prefetch_.distance));
    const Expr base = hi::Variable::make(Halide::Handle(), prefetch_.buffer);
    const Expr request = hi::Call::make(read.type, hi::Call::prefetch, {base, offset, 1, 1}, hi::Call::Intrinsic);
    return hi::For::make(loop->name, loop->min, loop->extent, loop->for_type, loop->partition_policy, loop->device_api,
                         hi::Block::make(hi::Evaluate::make(request), loop->body));
  }

  const Prefetch& prefetch_;
  Expr turn_ = 0;
};

}  // namespace

hi::Stmt insert_prefetch(const hi::Stmt& lowered, const Prefetch& prefetch) {
  return Inserter(prefetch).mutate(lowered);
}

}  // namespace kiln
