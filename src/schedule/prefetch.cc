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
  void visit(const hi::For* loop) override {
    if (index.defined()) return;
    loop->body.accept(this);
    if (index.defined()) index = hi::substitute(loop->name, loop->min, index);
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
  hi::Stmt visit(const hi::ProducerConsumer* stage) override {
    if (stage->is_producer) {
      FirstRead read(prefetch_.buffer);
      stage->body.accept(&read);
      if (read.index.defined()) std::tie(earlier_index_, earlier_type_) = std::pair(read.index, read.type);
    }
    return IRMutator::visit(stage);
  }

  hi::Stmt visit(const hi::For* loop) override {
    if (loop->name.ends_with("." + prefetch_.turn_loop)) {
      const Expr turn = Halide::min(hi::Variable::make(Halide::Int(32), loop->name) - loop->min,
                                    static_cast<int>(prefetch_.turns) - 1);
      const hi::ScopedValue<Expr> inside(turn_, turn);
      return IRMutator::visit(loop);
    }
    if (!loop->name.starts_with(prefetch_.stage + ".") || !loop->name.ends_with("." + prefetch_.loop)) {
      return IRMutator::visit(loop);
    }
    FirstRead read(prefetch_.buffer);
    loop->body.accept(&read);
    if (!read.index.defined()) std::tie(read.index, read.type) = std::pair(earlier_index_, earlier_type_);
    if (!read.index.defined()) return loop;
    const Expr first = read.index.type().is_vector() ? hi::extract_lane(read.index, 0) : read.index;
    const Expr iteration = hi::Variable::make(Halide::Int(32), loop->name) - loop->min;
    const Expr start = hi::substitute(loop->name, loop->min, first) + static_cast<int>(prefetch_.distance);
    const auto share = static_cast<int>((prefetch_.advance + prefetch_.turns - 1) / prefetch_.turns);
    const Expr offset = hi::simplify(start + turn_ * loop->extent * share) + iteration * share;
    const Expr base = hi::Variable::make(Halide::Handle(), prefetch_.buffer);
    hi::Stmt body = loop->body;
    for (int line = 0; line < share; line += kLineBytes / read.type.bytes()) {
      const Expr request =
          hi::Call::make(read.type, hi::Call::prefetch, {base, offset + line, 1, 1}, hi::Call::Intrinsic);
      body = hi::Block::make(hi::Evaluate::make(request), body);
    }
    return hi::For::make(loop->name, loop->min, loop->extent, loop->for_type, loop->partition_policy, loop->device_api,
                         body);
  }

  const Prefetch& prefetch_;
  Expr turn_ = 0;
  /// The first read by the last stage that had one.
  Expr earlier_index_;
  Halide::Type earlier_type_;
};

}  // namespace

hi::Stmt insert_prefetch(const hi::Stmt& lowered, const Prefetch& prefetch) {
  return Inserter(prefetch).mutate(lowered);
}

}  // namespace kiln
