#include "codegen/accel/tensorize.h"

#include <algorithm>
#include <set>

#include "codegen/accel/bodies.h"
#include "codegen/accel/match.h"
#include "codegen/accel/on_chip.h"

namespace kiln::accel {
namespace {

namespace hi = Halide::Internal;
using Expr = Halide::Expr;
using hi::Stmt;

constexpr const char* kState = "accelerator_state";

bool is_tensorize(const Step& step) { return step.kind == Step::Kind::kTensorize; }

bool uses_device(const Schedule& schedule) {
  return std::ranges::any_of(schedule.steps(),
                             [](const Step& step) { return is_tensorize(step) || stores_on_chip(step); });
}

Expr pointer_to(const std::string& buffer) { return hi::Variable::make(Halide::Handle(), buffer); }

Stmt call_with_context(const std::string& function, std::vector<Expr> arguments) {
  arguments.insert(arguments.begin(),
                   hi::Call::make(Halide::Handle(), hi::Call::get_user_context, {}, hi::Call::PureIntrinsic));
  return hi::Evaluate::make(hi::Call::make(Halide::Int(32), function, arguments, hi::Call::Extern));
}

Stmt call_body(const Device& device, const std::string& name, std::vector<Expr> arguments = {}) {
  const bool has_state = device.description.state_bytes > 0;
  arguments.insert(arguments.begin(), has_state ? pointer_to(kState) : hi::make_zero(Halide::Handle()));
  return call_with_context(std::string(kCallPrefix) + name, std::move(arguments));
}

class Tensorizer : public hi::IRMutator {
 public:
  Tensorizer(const Pipeline& pipeline, const Schedule& schedule, const Device& device)
      : pipeline_(pipeline), schedule_(schedule), device_(device), on_chip_(schedule, device) {
    for (const auto* buffers : {&pipeline.inputs(), &pipeline.outputs()}) {
      for (const BufferDefinition& buffer : *buffers) {
        Dim span = 1;
        for (int axis = 0; axis < buffer.type.rank(); ++axis)
          span = span + (buffer.type[axis] - 1) * buffer.strides[axis];
        const bool runs_forward =
            std::ranges::all_of(buffer.strides, [](const Dim& s) { return s.lower_bound() >= 0; });
        if (span.is_static() && runs_forward) sizes_[buffer.name] = static_cast<int>(span.value());
      }
    }
  }

  std::set<const Step*> applied;

 private:
  using IRMutator::visit;

  [[nodiscard]] const Step* step_for(const hi::For* loop) const {
    for (const Step& step : schedule_.steps()) {
      if (!is_tensorize(step) || loop_label(loop->name) != step.names[0]) continue;
      const bool is_update = !step.initial && pipeline_.find_stage(step.stage)->update;
      if (loop->name.starts_with(step.stage + (is_update ? ".s1." : ".s0."))) return &step;
    }
    return nullptr;
  }

  Stmt visit(const hi::For* loop) override {
    if (const Step* step = step_for(loop)) return replace(loop, *step);
    if (loop->for_type != hi::ForType::Parallel || on_chip_.live().empty()) return IRMutator::visit(loop);
    const Step& step = *on_chip_.live().back().step;
    throw step_error(step,
                     fmt::format("{} is on chip outside the parallel loop {}, but each thread has its own accelerator",
                                 quote(step.stage), quote(loop_label(loop->name))))
        .help("compute it inside that loop");
  }

  Stmt visit(const hi::Allocate* allocation) override {
    if (!on_chip_.enter(allocation)) {
      Expr elements = 1;
      for (const Expr& extent : allocation->extents) elements *= extent;
      sizes_[allocation->name] = elements;
      return IRMutator::visit(allocation);
    }
    Stmt body = mutate(allocation->body);
    on_chip_.leave();
    return body;
  }

  Stmt visit(const hi::Free* release) override {
    return on_chip_.find(release->name) != nullptr ? hi::Evaluate::make(0) : Stmt(release);
  }

  Expr visit(const hi::Load* load) override {
    refuse_cpu_access(load->name, "reads");
    return IRMutator::visit(load);
  }

  Stmt visit(const hi::Store* store) override {
    refuse_cpu_access(store->name, "writes");
    return IRMutator::visit(store);
  }

  void refuse_cpu_access(const std::string& buffer, std::string_view verb) const {
    const OnChipStages::Stage* stage = on_chip_.find(buffer);
    if (stage == nullptr) return;
    throw step_error(*stage->step, fmt::format("{} is in the on-chip memory {}, but the CPU {} it", quote(buffer),
                                               quote(stage->memory->name), verb))
        .help(fmt::format("tensorize every loop nest that {} it", verb));
  }

  static Error mismatch_error(const Step& step, const Instruction& intrinsic, const Mismatch& mismatch) {
    Error fault =
        step_error(step, fmt::format("the loops of {} from {} inwards are not the intrinsic {}: {}", quote(step.stage),
                                     quote(step.names[0]), quote(intrinsic.name), mismatch.difference))
            .note("the intrinsic is " + intrinsic.nest_text());
    return mismatch.remedy.empty() ? fault : std::move(fault).help(mismatch.remedy);
  }

  /// Says what keeps `bound` from being the operand, if it is in another memory or at an address that will not do.
  [[nodiscard]] std::optional<Mismatch> misplaced(const Accelerator::Operand& operand, const BoundOperand& bound,
                                                  const Expr& offset) const {
    const OnChipStages::Stage* stage = on_chip_.find(bound.buffer);
    const std::string memory = stage == nullptr ? "" : stage->memory->name;
    const std::string name = quote(bound.buffer);
    if (memory != operand.memory) {
      const auto text = [](const std::string& one) { return one.empty() ? "main memory" : quote(one); };
      return Mismatch{
          fmt::format("{} is in {}, and the operand {} in {}", name, text(memory), quote(operand.name),
                      text(operand.memory)),
          operand.memory.empty() ? "copy it through a stage in main memory" : "use store_in " + operand.memory};
    }
    if (stage == nullptr) return std::nullopt;
    if (stage->memory->constant_addresses && !hi::is_const(offset)) {
      return Mismatch{
          fmt::format("the address of {} changes as the loops run, and {} needs constant ones", name, quote(memory)),
          "unroll the loops over its tiles"};
    }
    if (hi::can_prove(offset % static_cast<int>(stage->memory->alignment) == 0)) return std::nullopt;
    return Mismatch{
        fmt::format("a tile of {} may not start at a multiple of {} bytes", name, stage->memory->alignment)};
  }

  /// Fails the run if the operand does not lie inside its buffer.
  static Stmt bounds_check(const Instruction& intrinsic, const Accelerator::Operand& operand, const BoundOperand& bound,
                           const Expr& elements) {
    const Expr last_row = bound.origin + bound.row_stride * static_cast<int>(operand.rows - 1);
    const Expr outside = Halide::min(bound.origin, last_row) < 0 ||
                         Halide::max(bound.origin, last_row) + static_cast<int>(operand.columns) > elements;
    if (hi::is_const_zero(hi::simplify(outside))) return hi::Evaluate::make(0);
    const std::string message = fmt::format("{} reaches outside {}", intrinsic.name, quote(bound.buffer));
    return hi::IfThenElse::make(hi::simplify(outside), call_with_context(kFaultFunction, {message}));
  }

  Stmt replace(const hi::For* nest, const Step& step) {
    const Instruction& intrinsic = *device_.instruction(step.names[1]);
    const auto matched = match(nest, intrinsic);
    if (const auto* mismatch = std::get_if<Mismatch>(&matched)) throw mismatch_error(step, intrinsic, *mismatch);

    std::vector<Stmt> statements;
    std::vector<Expr> arguments;
    for (size_t i = 0; i < intrinsic.operands.size(); ++i) {
      BoundOperand bound = std::get<std::vector<BoundOperand>>(matched)[i];
      bound.origin = with_lets(bound.origin);
      const Accelerator::Operand& operand = intrinsic.operands[i];
      const int bytes = byte_size(intrinsic.types[i]);
      const Expr offset = hi::simplify(bound.origin * bytes);
      if (const auto mismatch = misplaced(operand, bound, offset)) throw mismatch_error(step, intrinsic, *mismatch);
      const OnChipStages::Stage* stage = on_chip_.find(bound.buffer);
      if (device_.description.simulated && (stage != nullptr || sizes_.contains(bound.buffer))) {
        const Expr elements = stage != nullptr ? Expr(static_cast<int>(stage->bytes / bytes)) : sizes_.at(bound.buffer);
        statements.push_back(bounds_check(intrinsic, operand, bound, elements));
      }
      if (stage != nullptr) {
        arguments.push_back(hi::simplify(offset + static_cast<int>(stage->address)));
      } else {
        arguments.insert(arguments.end(), {pointer_to(bound.buffer), Halide::cast<int64_t>(bound.origin) * bytes,
                                           Halide::cast<int64_t>(bound.row_stride) * bytes});
      }
    }
    statements.push_back(call_body(device_, intrinsic.name, std::move(arguments)));
    applied.insert(&step);
    return hi::Block::make(statements);
  }

  Stmt visit(const hi::LetStmt* let) override {
    lets_.push_back(let);
    Stmt result = IRMutator::visit(let);
    lets_.pop_back();
    return result;
  }

  /// Substitutes the enclosing lets into an index, since their names would hide that it is constant or aligned.
  [[nodiscard]] Expr with_lets(Expr index) const {
    for (auto let = lets_.rbegin(); let != lets_.rend(); ++let) {
      const Expr& value = (*let)->value;
      if (value.type() == Halide::Int(32) && hi::is_pure(value)) index = hi::substitute((*let)->name, value, index);
    }
    return hi::simplify(index);
  }

  const Pipeline& pipeline_;
  const Schedule& schedule_;
  const Device& device_;
  OnChipStages on_chip_;
  /// The elements of the buffers in main memory, where they are known.
  std::map<std::string, Expr> sizes_;
  std::vector<const hi::LetStmt*> lets_;
};

class IntrinsicFinder : public hi::IRVisitor {
 public:
  bool found = false, found_in_parallel = false;

 private:
  using IRVisitor::visit;
  void visit(const hi::For* loop) override {
    const hi::ScopedValue<bool> inside(in_parallel_, in_parallel_ || loop->for_type == hi::ForType::Parallel);
    IRVisitor::visit(loop);
  }
  void visit(const hi::Call* call) override {
    if (!call->name.starts_with(kCallPrefix)) return;
    found = true;
    found_in_parallel |= in_parallel_;
  }

  bool in_parallel_ = false;
};

/// Puts `begin` and `end` round each largest statement whose intrinsics all run on one thread. So a thread that runs
/// other code between tasks, as one of a caller's pool may, neither relies on the accelerator's state nor leaves any.
class SessionInserter : public hi::IRMutator {
 public:
  explicit SessionInserter(const Device& device) : device_(device) {}

  using IRMutator::mutate;
  Stmt mutate(const Stmt& statement) override {
    IntrinsicFinder intrinsics;
    if (statement.defined()) statement.accept(&intrinsics);
    if (!intrinsics.found) return statement;
    if (intrinsics.found_in_parallel) return IRMutator::mutate(statement);
    Stmt session = hi::Block::make({call_body(device_, "begin"), statement, call_body(device_, "end")});
    const auto bytes = static_cast<int>(device_.description.state_bytes);
    if (bytes == 0) return session;
    return hi::Allocate::make(kState, Halide::UInt(8), Halide::MemoryType::Auto, {bytes}, hi::const_true(),
                              hi::Block::make(session, hi::Free::make(kState)));
  }

 private:
  const Device& device_;
};

void check_name(const Step& step, const Target& target, const Device* device) {
  const size_t position = is_tensorize(step) ? 1 : 0;
  const std::string& name = step.names[position];
  const std::string_view kind = is_tensorize(step) ? "intrinsic" : "memory";
  if (device == nullptr) {
    throw step_error(step,
                     fmt::format("the target {} has no accelerator, and so no {} {}", target.name(), kind, quote(name)),
                     position)
        .help(is_tensorize(step) ? "compile for a target such as amx-sim" : "use stack or heap");
  }
  Names known;
  if (is_tensorize(step)) {
    for (const Instruction& intrinsic : device->instructions) known.push_back(intrinsic.name);
  } else {
    for (const Accelerator::Memory& memory : device->description.memories) known.push_back(memory.name);
  }
  if (std::ranges::count(known, name) > 0) return;
  throw step_error(step, fmt::format("{} has no {} {}", device->description.name, kind, quote(name)), position)
      .help(fmt::format("choose from {}", fmt::join(known, ", ")));
}

}  // namespace

void check_steps(const Schedule& schedule, const Target& target, const std::string& required) {
  const Device* device = find_device(target.accelerator);
  bool has_required = required.empty();
  for (const Step& step : schedule.steps()) {
    if (is_tensorize(step) || stores_on_chip(step)) check_name(step, target, device);
    has_required |= is_tensorize(step) && step.names[1] == required;
  }
  if (!has_required) {
    const SourceLine source = schedule.steps().empty() ? SourceLine() : schedule.steps().front().source;
    throw error_at(source, source.column, "this kernel is offloaded, but its schedule never uses " + quote(required))
        .help("tensorize with it, or name the node in --keep-on-cpu");
  }
}

std::string device_identity(const Schedule& schedule, const Target& target) {
  return uses_device(schedule) ? find_device(target.accelerator)->fingerprint : "";
}

bool has_intrinsics(const Stmt& statement) {
  IntrinsicFinder intrinsics;
  statement.accept(&intrinsics);
  return intrinsics.found;
}

Stmt tensorize(const Stmt& lowered, const Pipeline& pipeline, const Schedule& schedule, const Target& target) {
  if (!uses_device(schedule)) return lowered;
  const Device& device = *find_device(target.accelerator);
  check_on_chip_memory(lowered, schedule, device);
  Tensorizer tensorizer(pipeline, schedule, device);
  const Stmt replaced = tensorizer.mutate(lowered);
  for (const Step& step : schedule.steps()) {
    if (!is_tensorize(step) || tensorizer.applied.contains(&step)) continue;
    throw step_error(step, fmt::format("{} has no loop {} left to tensorize", quote(step.stage), quote(step.names[0])),
                     0)
        .help("name a loop that runs more than once, and is not unrolled, vectorized or inside another tensorized one");
  }
  return SessionInserter(device).mutate(replaced);
}

}  // namespace kiln::accel
