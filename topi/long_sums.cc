#include "topi/long_sums.h"

#include <algorithm>

#include "topi/accumulator.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;
using hi::Stmt;

struct Blocking {
  /// The longest sum that is left as it is.
  int64_t most_unblocked;
  int terms_in_block;
};

/// Ending a block costs as much as five terms. A sum of products is bound by arithmetic, so it gets longer blocks than
/// other sums, which wait for memory anyway.
constexpr Blocking kForProducts{topi::kMostPlainProducts, 256}, kForOtherSums{topi::kMostPlainTerms, 64};

std::optional<Blocking> blocking_for(const StageDefinition& stage) {
  if (stage.kind != StageDefinition::Kind::kReduce || stage.dtype != DType::kF32) return std::nullopt;
  Value update = stage.update->value;
  while (const auto* let = update.as<hi::Let>()) update = let->body;
  const auto* sum = update.as<hi::Add>();
  const auto* so_far = sum != nullptr ? sum->a.as<hi::Call>() : nullptr;
  if (so_far == nullptr || so_far->name != stage.name) return std::nullopt;

  double terms = 1;
  for (const Axis& axis : stage.domain) terms *= static_cast<double>(axis.extent.upper_bound());
  const auto* product = sum->b.as<hi::Mul>();
  const Blocking& blocking = product != nullptr && !product->a.same_as(product->b) ? kForProducts : kForOtherSums;
  return terms > static_cast<double>(blocking.most_unblocked) ? std::optional(blocking) : std::nullopt;
}

Value strict(hi::Call::IntrinsicOp operation, const Value& a, const Value& b) {
  return hi::Call::make(a.type(), operation, {a, b}, hi::Call::PureIntrinsic);
}

Value bits_of(const Value& x) { return Halide::reinterpret(x.type().with_code(Halide::Type::UInt), x); }

/// Memory for one value, which the back end keeps in a register if it can.
struct Variable {
  /// No stage has a dot in its name.
  Variable(const std::string& stem, Halide::Type type) : name(hi::unique_name("long_sum." + stem)), type(type) {}

  [[nodiscard]] Value index() const { return type.is_scalar() ? Value(0) : hi::Ramp::make(0, 1, type.lanes()); }
  [[nodiscard]] Value load() const {
    return hi::Load::make(type, name, index(), {}, {}, hi::const_true(type.lanes()), {0, 0});
  }
  [[nodiscard]] Stmt store(const Value& value) const {
    return hi::Store::make(name, value, index(), {}, hi::const_true(type.lanes()), {0, 0});
  }
  /// Allocates the variable around `body`, and starts it at 0.
  [[nodiscard]] Stmt around(const Stmt& body) const {
    return hi::Allocate::make(name, type.element_of(), Halide::MemoryType::Stack, {type.lanes()}, hi::const_true(),
                              hi::Block::make({store(hi::make_zero(type)), body, hi::Free::make(name)}));
  }

  std::string name;
  Halide::Type type;
};

/// An element of the stage, or a vector of them, that a nest of loops adds to.
struct Accumulator {
  Value index;
  Halide::Parameter buffer;
  Variable part, total;
  /// False if it is only added to under a condition, without which `index` may lie outside the stage.
  bool surely_exists = true;
  bool is_stored = false;

  /// Moves `part` into `total`, and leaves in `part` what the rounding lost. For an infinite total that is 0, not NaN.
  [[nodiscard]] Stmt end_block() const {
    const std::string name = hi::unique_name("long_sum.new_total");
    const Value sum = hi::Variable::make(part.type, name);
    const Value lost = strict(hi::Call::strict_sub, part.load(), strict(hi::Call::strict_sub, sum, total.load()));
    const Value is_finite = bits_of(sum) << 1 < hi::make_const(bits_of(sum).type(), uint64_t{0xFF000000});
    return hi::LetStmt::make(
        name, strict(hi::Call::strict_add, total.load(), part.load()),
        hi::Block::make(part.store(Halide::select(is_finite, lost, hi::make_zero(part.type))), total.store(sum)));
  }

  [[nodiscard]] Stmt add_to(const std::string& stage) const {
    const Value sum = strict(hi::Call::strict_add, total.load(), part.load());
    const Value was_added_to = bits_of(sum) != 0;
    const bool is_masked = !surely_exists && part.type.is_vector();
    const Value mask = is_masked ? was_added_to : hi::const_true(part.type.lanes());
    const Value before = hi::Load::make(part.type, stage, index, {}, buffer, mask, {});
    const Stmt store = hi::Store::make(stage, strict(hi::Call::strict_add, before, sum), index, buffer, mask, {});
    return surely_exists || is_masked ? store : hi::IfThenElse::make(was_added_to, store);
  }
};

bool is_constant_index(const Value& index) {
  const auto* ramp = index.as<hi::Ramp>();
  return ramp != nullptr ? hi::is_const(ramp->base) && hi::is_const(ramp->stride) : hi::is_const(index);
}

/// Turns a nest of a sum's loops into blocks, if it adds to the same elements in every iteration.
class NestBlocker : public hi::IRMutator {
 public:
  NestBlocker(const StageDefinition& stage, const Blocking& blocking, bool has_fixed_size)
      : stage_(stage.name), blocking_(blocking), has_fixed_size_(has_fixed_size) {}

  std::optional<Stmt> run(const Stmt& nest) {
    Stmt code = mutate(nest);
    if (moves_on_ || accumulators_.empty()) return std::nullopt;
    // A load that no store was matched with would read a part that nothing adds to.
    if (!std::ranges::all_of(accumulators_, &Accumulator::is_stored)) return std::nullopt;
    std::vector<Stmt> ends;
    for (const Accumulator& accumulator : accumulators_) ends.push_back(accumulator.add_to(stage_));
    code = hi::Block::make(code, hi::Block::make(ends));
    for (const Accumulator& accumulator : accumulators_) code = accumulator.part.around(accumulator.total.around(code));
    return pending_.around(code);
  }

 private:
  using IRMutator::visit;
  template <typename Let>
  auto visit_let(const Let* let) {
    const Value value = mutate(let->value);
    lets_.emplace_back(let->name, let->value);
    const auto body = mutate(let->body);
    lets_.pop_back();
    return Let::make(let->name, value, body);
  }
  Value visit(const hi::Let* let) override { return visit_let(let); }
  Stmt visit(const hi::LetStmt* let) override { return visit_let(let); }
  Stmt visit(const hi::IfThenElse* branch) override {
    const hi::ScopedValue<bool> inside(is_conditional_, true);
    return IRMutator::visit(branch);
  }
  /// The accumulators are private, so nothing needs to be atomic.
  Stmt visit(const hi::Atomic* atomic) override { return mutate(atomic->body); }

  Value visit(const hi::Load* load) override {
    if (load->name != stage_) return IRMutator::visit(load);
    // An update reads the element that it writes, though Halide may spell the two indices differently.
    if (stored_ && accumulators_[*stored_].part.type == load->type) return accumulators_[*stored_].part.load();
    return accumulators_[find_accumulator(*load, load->type)].part.load();
  }

  Stmt visit(const hi::Store* store) override {
    if (store->name != stage_) return IRMutator::visit(store);
    const size_t number = find_accumulator(*store, store->value.type());
    accumulators_[number].is_stored = true;
    const hi::ScopedValue<std::optional<size_t>> storing(stored_, number);
    const Value value = mutate(store->value);
    if (terms_ != nullptr) ++(*terms_)[number];
    const Variable& part = accumulators_[number].part;
    return part.store(hi::is_const_one(store->predicate) ? value
                                                         : Halide::select(store->predicate, value, part.load()));
  }

  Stmt visit(const hi::For* loop) override {
    const hi::ScopedBinding<> varying(loops_, loop->name);
    std::map<size_t, int> terms;
    const hi::ScopedValue<std::map<size_t, int>*> counting(terms_, &terms);
    const Stmt body = mutate(loop->body);
    if (!terms.empty()) return in_blocks(*loop, body, terms);
    return hi::For::make(loop->name, loop->min, loop->extent, loop->for_type, loop->partition_policy, loop->device_api,
                         body);
  }

  /// `terms` has, for each accumulator, how many the body adds to it outside any further loop. A loop that is shorter
  /// than a block leaves its count pending for the next time round.
  [[nodiscard]] Stmt in_blocks(const hi::For& loop, const Stmt& body, const std::map<size_t, int>& terms) const {
    int most = 1;
    std::vector<Stmt> ends{pending_.store(0)};
    for (const auto& [number, count] : terms) {
      most = std::max(most, count);
      ends.push_back(accumulators_[number].end_block());
    }
    const int length = std::max(blocking_.terms_in_block / most, 1);
    const std::string block = hi::unique_name("long_sum.block");
    const Value done = hi::Variable::make(Halide::Int(32), block) * length;
    const Value count = Halide::min(loop.extent - done, length);
    const Stmt each_block = hi::Block::make(
        {hi::IfThenElse::make(pending_.load() >= length, hi::Block::make(ends)),
         hi::For::make(loop.name, loop.min + done, count, loop.for_type, loop.partition_policy, loop.device_api, body),
         pending_.store(pending_.load() + count)});
    return hi::For::make(block, 0, (loop.extent - 1) / length + 1, hi::ForType::Serial, Halide::Partition::Never,
                         Halide::DeviceAPI::None, each_block);
  }

  template <typename Access>
  size_t find_accumulator(const Access& access, Halide::Type type) {
    Value index = access.index;
    for (auto let = lets_.rbegin(); let != lets_.rend(); ++let) index = hi::substitute(let->first, let->second, index);
    moves_on_ = moves_on_ || hi::expr_uses_vars(index, loops_);
    auto found =
        std::ranges::find_if(accumulators_, [&](const Accumulator& known) { return hi::equal(known.index, index); });
    if (found == accumulators_.end())
      found = accumulators_.insert(found, {index, access.param, {"part", type}, {"total", type}});
    // On a GPU, a scalar at a constant index may still belong to another thread.
    const bool is_in_any_tile = has_fixed_size_ && type.is_vector() && is_constant_index(index);
    if ((is_conditional_ || !hi::is_const_one(access.predicate)) && !is_in_any_tile) found->surely_exists = false;
    return found - accumulators_.begin();
  }

  std::string stage_;
  Blocking blocking_;
  /// If not, the stage has no memory for the rows that a last, partial tile leaves out.
  bool has_fixed_size_;
  std::vector<Accumulator> accumulators_;
  /// The iterations since a block last ended.
  Variable pending_{"pending", Halide::Int(32)};
  std::vector<std::pair<std::string, Value>> lets_;
  hi::Scope<> loops_;
  std::map<size_t, int>* terms_ = nullptr;
  /// The accumulator of the store whose value is being visited.
  std::optional<size_t> stored_;
  bool is_conditional_ = false, moves_on_ = false;
};

/// Finds the outermost nests that can be blocked.
class SumBlocker : public hi::IRMutator {
 public:
  SumBlocker(const StageDefinition& stage, const Blocking& blocking) : stage_(stage), blocking_(blocking) {}

 private:
  using IRMutator::visit;
  Stmt visit(const hi::Allocate* allocation) override {
    if (allocation->name != stage_.name) return IRMutator::visit(allocation);
    const hi::ScopedValue<bool> inside(has_fixed_size_, allocation->constant_allocation_size() > 0);
    return IRMutator::visit(allocation);
  }

  Stmt visit(const hi::For* loop) override {
    if (!loop->name.starts_with(stage_.name + ".s1.")) return IRMutator::visit(loop);
    const std::optional<Stmt> blocked = NestBlocker(stage_, blocking_, has_fixed_size_).run(loop);
    return blocked ? *blocked : IRMutator::visit(loop);
  }

  const StageDefinition& stage_;
  Blocking blocking_;
  bool has_fixed_size_ = false;
};

}  // namespace

bool has_long_sums(const Pipeline& pipeline) {
  return std::ranges::any_of(pipeline.stages(),
                             [](const StageDefinition& stage) { return blocking_for(stage).has_value(); });
}

Stmt block_long_sums(const Stmt& lowered, const Pipeline& pipeline) {
  Stmt code = lowered;
  for (const StageDefinition& stage : pipeline.stages()) {
    if (const std::optional<Blocking> blocking = blocking_for(stage)) code = SumBlocker(stage, *blocking).mutate(code);
  }
  return code;
}

}  // namespace kiln
