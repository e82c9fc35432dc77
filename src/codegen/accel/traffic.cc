#include "codegen/accel/traffic.h"

#include "codegen/accel/bodies.h"
#include "codegen/accel/on_chip.h"
#include "codegen/accel/tensorize.h"
#include "codegen/kernel_bitcode.h"
#include "codegen/kernel_builder.h"
#include "ir/ops/offload.h"

namespace kiln::accel {
namespace {

namespace hi = Halide::Internal;
using Counts = std::map<std::string, int64_t>;

/// Runs the control flow round the intrinsics, and no more of it than it must: a loop whose iterations all make the
/// same calls is walked once.
class CallCounter : public hi::IRVisitor {
 public:
  explicit CallCounter(std::map<std::string, Halide::Expr> values) : values_(std::move(values)) {}

  Counts counts;

 private:
  using IRVisitor::visit;

  [[nodiscard]] std::optional<int64_t> evaluate(const Halide::Expr& value) const {
    return hi::as_const_int(hi::simplify(Halide::cast<int64_t>(hi::substitute(values_, value))));
  }

  /// Counts the calls of `body` `times` over. Gives false if how many it makes depends on something unknown.
  bool count(const hi::Stmt& body, int64_t times) {
    Counts outer = std::exchange(counts, {});
    const bool was_known = std::exchange(is_known_, true);
    body.accept(this);
    const bool is_known = std::exchange(is_known_, was_known);
    if (is_known) {
      for (const auto& [name, calls] : counts) outer[name] += calls * times;
    }
    counts = std::move(outer);
    return is_known;
  }

  void visit(const hi::LetStmt* let) override {
    if (!has_intrinsics(let->body)) return;
    if (!let->value.type().is_handle() && let->value.type().is_scalar()) {
      const Halide::Expr value = hi::simplify(hi::substitute(values_, let->value));
      if (hi::is_const(value)) values_[let->name] = value;
    }
    let->body.accept(this);
    values_.erase(let->name);
  }

  void visit(const hi::For* loop) override {
    if (!has_intrinsics(loop->body)) return;
    const std::optional<int64_t> first = evaluate(loop->min), extent = evaluate(loop->extent);
    is_known_ = is_known_ && first && extent;
    if (!is_known_ || count(loop->body, std::max<int64_t>(*extent, 0))) return;
    for (int64_t i = *first; is_known_ && i < *first + *extent; ++i) {
      values_[loop->name] = static_cast<int>(i);
      is_known_ = count(loop->body, 1);
    }
    values_.erase(loop->name);
  }

  void visit(const hi::IfThenElse* branch) override {
    if (!has_intrinsics(branch)) return;
    const std::optional<int64_t> taken = evaluate(branch->condition);
    is_known_ = is_known_ && taken;
    if (!is_known_) return;
    if (const hi::Stmt& body = *taken != 0 ? branch->then_case : branch->else_case; body.defined()) body.accept(this);
  }

  void visit(const hi::Call* call) override {
    if (call->name.starts_with(kCallPrefix)) ++counts[call->name.substr(kCallPrefix.size())];
  }

  std::map<std::string, Halide::Expr> values_;
  bool is_known_ = true;
};

}  // namespace

Traffic measure_traffic(const Binding& kernel, const Placements& placements, const Target& target, const Trace* wanted,
                        const std::function<int64_t(const Dim&)>& size_of) {
  Pipeline pipeline;
  Schedule schedule(pipeline, wanted != nullptr ? *wanted : Trace());
  KernelBuilder(kernel, placements, target, pipeline, schedule).build();
  schedule.finish();
  check_steps(schedule, target, offload_of(kernel)->intrinsic);
  const hi::Stmt loops = lower_loops(pipeline, schedule, target);

  std::map<std::string, Halide::Expr> sizes;
  for (const auto& [dim, scalar] : pipeline.scalars()) sizes[scalar.name()] = Halide::Expr(size_of(dim));
  CallCounter counter(std::move(sizes));
  tensorize(loops, pipeline, schedule, target).accept(&counter);

  const Device& device = *find_device(target.accelerator);
  Traffic traffic{.on_chip_bytes = check_on_chip_memory(loops, schedule, device)};
  for (const Instruction& intrinsic : device.instructions) {
    const Accelerator::Operand* source = intrinsic.copied();
    const int64_t count = counter.counts[intrinsic.name];
    if (source == nullptr || count == 0) continue;
    const int64_t bytes = source->rows * source->columns * byte_size(intrinsic.formula.value.dtype);
    traffic.copies.push_back({intrinsic.name, source->memory, intrinsic.written().memory, count, count * bytes});
  }
  return traffic;
}

}  // namespace kiln::accel
