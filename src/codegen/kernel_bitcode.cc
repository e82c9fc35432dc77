#include "codegen/kernel_bitcode.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "codegen/accel/tensorize.h"
#include "codegen/armv7/rounding.h"
#include "codegen/dot/stand_ins.h"
#include "schedule/lanes.h"
#include "schedule/vector_math.h"
#include "schedule/word_dots.h"
#include "topi/long_sums.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;
using HalideTarget = Halide::Target;

HalideTarget halide_target(const Target& target) {
  std::string name = fmt::format("{}{}", target.isa->architecture->halide, target.isa->halide);
  for (const Extension& extension : kExtensions) {
    if (target.has(extension.feature)) name += extension.halide;
  }
  HalideTarget result(name);
  // StrictFloat, because otherwise Halide and LLVM assume that no value is NaN or infinite.
  result.set_features({HalideTarget::NoRuntime, HalideTarget::NoAsserts, HalideTarget::NoBoundsQuery,
                       HalideTarget::StrictFloat, HalideTarget::UserContext});
  return result;
}

/// Every buffer starts at index 0. Saying so with a constraint would not do: Halide's bounds for an index can be wider
/// than its values, and it drops the code after a check that it can prove false.
class ZeroOrigins : public hi::IRMutator {
  using IRMutator::visit;
  Halide::Expr visit(const hi::Call* call) override {
    return call->name == hi::Call::buffer_get_min ? Halide::Expr(0) : IRMutator::visit(call);
  }
};

/// For WebAssembly, Halide would choose between x and 0 - x, which is slower and leaves the sign of -0 and of NaN.
class ClearedSigns : public hi::IRMutator {
  using IRMutator::visit;
  Halide::Expr visit(const hi::Call* call) override {
    if (!call->is_intrinsic(hi::Call::abs) || !call->type.is_float()) return IRMutator::visit(call);
    const Halide::Type bits = call->type.with_code(Halide::Type::UInt);
    const Halide::Expr mask = hi::make_const(bits, (uint64_t{1} << (bits.bits() - 1)) - 1);
    return Halide::reinterpret(call->type, Halide::reinterpret(bits, mutate(call->args[0])) & mask);
  }
};

class ScratchMeter : public hi::IRVisitor {
 public:
  int64_t shared = 0, task = 0;

 private:
  using IRVisitor::visit;
  void visit(const hi::For* loop) override {
    if (loop->for_type != hi::ForType::Parallel) return IRVisitor::visit(loop);
    const hi::ScopedValue<int64_t*> peak(peak_, &task);
    const hi::ScopedValue<int64_t> live(live_, 0);
    IRVisitor::visit(loop);
  }
  void visit(const hi::Allocate* allocation) override {
    const int64_t elements = allocation->constant_allocation_size();
    const int64_t bytes = (elements + allocation->padding) * allocation->type.bytes();
    const bool on_heap = elements > 0 && !hi::can_allocation_fit_on_stack(bytes);
    const hi::ScopedValue<int64_t> live(live_, live_ + (on_heap ? (bytes + 63) / 64 * 64 + 128 : 0));
    *peak_ = std::max(*peak_, live_);
    IRVisitor::visit(allocation);
  }

  int64_t* peak_ = &shared;
  int64_t live_ = 0;
};

/// Runs after Halide's own passes.
class LastPass : public hi::IRMutator {
 public:
  LastPass(const Pipeline& pipeline, const Schedule& schedule, const Target& target)
      : pipeline_(pipeline), schedule_(schedule), target_(target) {}

  using IRMutator::mutate;
  hi::Stmt mutate(const hi::Stmt& lowered) override {
    loops = combine_marked_lanes(ZeroOrigins().mutate(lowered));
    hi::Stmt result = accel::tensorize(loops, pipeline_, schedule_, target_);
    for (const Prefetch& prefetch : schedule_.prefetches()) result = insert_prefetch(result, prefetch);
    result = block_long_sums(result, pipeline_);
    result = lower_word_dots(result, target_);
    result = lower_vector_math(result);
    if (target_.isa == &kWasm32) result = ClearedSigns().mutate(result);
    if (target_.isa == &kArmV7) result = lower_rounding(result);
    has_stand_ins = use_stand_ins(result, target_);
    result.accept(&scratch);
    return result;
  }

  hi::Stmt loops;
  ScratchMeter scratch;
  bool has_stand_ins = false;

 private:
  const Pipeline& pipeline_;
  const Schedule& schedule_;
  const Target& target_;
};

/// Halide's LLVM is hidden from ours, so bitcode leaves it only through a path. This one is in memory.
class MemoryFile {
 public:
  MemoryFile() : descriptor_(memfd_create("kernel", MFD_CLOEXEC)) {
    if (descriptor_ < 0) throw error("cannot make a temporary file").help("raise the limit on open files (ulimit -n)");
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  [[nodiscard]] std::string path() const { return fmt::format("/proc/self/fd/{}", descriptor_); }
  [[nodiscard]] std::string contents() const {
    std::ostringstream bytes;
    bytes << std::ifstream(path(), std::ios::binary).rdbuf();
    return bytes.str();
  }

 private:
  int descriptor_;
};

constexpr const char* kPipelineName = "kiln_pipeline";

Halide::Module lower_module(const Pipeline& pipeline, const Target& target, LastPass& last_pass) {
  using Halide::Argument;
  std::vector<Argument> arguments{{"__user_context", Argument::InputScalar, Halide::type_of<void*>(), 0, {}}};
  for (const BufferDefinition& input : pipeline.inputs()) {
    arguments.emplace_back(input.name, Argument::InputBuffer, input.parameter.type(), 1, Halide::ArgumentEstimates());
  }
  for (const auto& [dim, scalar] : pipeline.scalars()) {
    arguments.emplace_back(scalar.name(), Argument::InputScalar, scalar.type(), 0, Halide::ArgumentEstimates());
  }
  std::vector<hi::Function> outputs;
  for (const BufferDefinition& output : pipeline.outputs()) {
    outputs.push_back(pipeline.find_stage(output.stage)->func.function());
  }
  return hi::lower(outputs, kPipelineName, halide_target(target), arguments, Halide::LinkageType::External, {}, false,
                   {&last_pass});
}

}  // namespace

hi::Stmt lower_loops(const Pipeline& pipeline, const Schedule& schedule, const Target& target) {
  LastPass last_pass(pipeline, schedule, target);
  lower_module(pipeline, target, last_pass);
  return last_pass.loops;
}

KernelBitcode emit_bitcode(const Pipeline& pipeline, const Schedule& schedule, const Target& target) {
  LastPass last_pass(pipeline, schedule, target);
  const Halide::Module module = lower_module(pipeline, target, last_pass);
  const MemoryFile file;
  module.compile({{Halide::OutputFileType::bitcode, file.path()}});
  return {.bytes = file.contents(),
          .name = kPipelineName,
          .inputs = static_cast<int>(pipeline.inputs().size()),
          .scalars = static_cast<int>(pipeline.scalars().size()),
          .outputs = static_cast<int>(pipeline.outputs().size()),
          .shared_scratch = last_pass.scratch.shared,
          .task_scratch = last_pass.scratch.task,
          .has_stand_ins = last_pass.has_stand_ins};
}

}  // namespace kiln
