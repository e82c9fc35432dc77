#include "codegen/dot/stand_ins.h"

#include <map>
#include <optional>
#include <vector>

namespace kiln {
namespace {

namespace hi = Halide::Internal;
using Halide::Expr;

/// The factors of a sum, in each int32 lane, of `members` products of bytes.
std::optional<std::pair<Expr, Expr>> factors_of(const Expr& value, int members) {
  const auto* sum = value.as<hi::VectorReduce>();
  if (sum == nullptr || sum->op != hi::VectorReduce::Add || sum->type.element_of() != Halide::Int(32) ||
      sum->value.type().lanes() != members * sum->type.lanes()) {
    return std::nullopt;
  }
  const auto* widened = sum->value.as<hi::Cast>();
  const hi::Call* product =
      widened == nullptr ? nullptr : hi::Call::as_intrinsic(widened->value, {hi::Call::widening_mul});
  if (product == nullptr || product->args[0].type().bits() != 8) return std::nullopt;
  return std::pair(product->args[0], product->args[1]);
}

/// vpmaddubsw stands for vpdpbusd: both take unsigned bytes and signed ones, and fill a register of the same size.
class VnniStandIns : public hi::IRMutator {
 public:
  bool any = false;

 private:
  using IRMutator::visit;
  Expr visit(const hi::VectorReduce* sum) override {
    constexpr int kLanes = 8;
    const auto factors = factors_of(sum, 4);
    if (!factors || factors->first.type().is_int() == factors->second.type().is_int() ||
        sum->type.lanes() % kLanes != 0) {
      return IRMutator::visit(sum);
    }
    any = true;
    const Expr products = sum->value.as<hi::Cast>()->value;
    const Expr pairs = hi::VectorReduce::make(hi::VectorReduce::SaturatingAdd, products, 2 * sum->type.lanes());
    return Halide::reinterpret(sum->type, pairs);
  }
};

/// `sums[first...] += dot(the same 8 inputs for every lane, 8 weights for each lane)`.
struct RowUpdate {
  const hi::Store* store;
  int first;
  Expr so_far, inputs, weights;

  static std::optional<RowUpdate> of(const hi::Stmt& statement, const std::string& buffer) {
    constexpr int kMembers = 8;
    const auto* store = statement.as<hi::Store>();
    if (store == nullptr || store->name != buffer || !hi::is_const_one(store->predicate)) return std::nullopt;
    const auto* ramp = store->index.as<hi::Ramp>();
    const Expr value = hi::substitute_in_all_lets(store->value);
    const auto* add = value.as<hi::Add>();
    if (ramp == nullptr || !hi::is_const(ramp->base) || !hi::is_const_one(ramp->stride) || add == nullptr) {
      return std::nullopt;
    }
    const auto* load = add->b.as<hi::Load>();
    const auto factors = factors_of(add->a, kMembers);
    if (!factors || load == nullptr || load->name != buffer || !hi::equal(load->index, store->index))
      return std::nullopt;
    const auto* repeated = factors->first.as<hi::Shuffle>();
    if (repeated == nullptr || repeated->vectors.size() != 1 ||
        repeated->vectors[0].type() != Halide::Int(8, kMembers) || !factors->second.type().is_int()) {
      return std::nullopt;
    }
    for (int i = 0; i < std::ssize(repeated->indices); ++i) {
      if (repeated->indices[i] != i % kMembers) return std::nullopt;
    }
    const auto first = static_cast<int>(hi::as_const_int(ramp->base).value_or(0));
    return RowUpdate{store, first, add->b, repeated->vectors[0], factors->second};
  }

  [[nodiscard]] int width() const { return so_far.type().lanes(); }
  [[nodiscard]] hi::Stmt storing(const Expr& value) const {
    return hi::Store::make(store->name, value, store->index, store->param, store->predicate, store->alignment);
  }
};

/// udot stands for smmla, which multiplies two rows of 8 inputs by two columns of 8 weights. So while a register tile
/// is summed, each pair of its rows holds blocks of 2 x 2 sums, which are put back in order at the end.
class RowPairs : public hi::IRMutator {
 public:
  explicit RowPairs(std::string buffer) : buffer_(std::move(buffer)) {}

  /// Gives an undefined Stmt unless every update of a row can be paired with that of the next row.
  hi::Stmt rewrite(const hi::Stmt& producer) {
    std::vector<hi::Stmt> statements = {mutate(producer)};
    if (has_single_update_ || pairs_.empty()) return {};
    for (const auto& [first, rows] : pairs_) {
      const int width = rows.first.width();
      const Expr blocks = hi::Shuffle::make_concat({rows.first.so_far, rows.second.so_far});
      const Expr held = hi::Variable::make(blocks.type(), buffer_ + ".blocks");
      const auto in_order = [&](int row) {
        std::vector<int> lanes(width);
        for (int column = 0; column < width; ++column) lanes[column] = column / 2 * 4 + row * 2 + column % 2;
        return hi::Shuffle::make({held}, lanes);
      };
      const hi::Stmt stores = hi::Block::make(rows.first.storing(in_order(0)), rows.second.storing(in_order(1)));
      statements.push_back(hi::LetStmt::make(buffer_ + ".blocks", blocks, stores));
    }
    return hi::Block::make(statements);
  }

 private:
  using IRMutator::visit;
  hi::Stmt visit(const hi::Store* store) override {
    has_single_update_ |= store->name == buffer_ && !hi::is_const_zero(store->value);
    return store;
  }

  hi::Stmt visit(const hi::Block* block) override {
    std::vector<hi::Stmt> statements;
    hi::Stmt rest = block;
    for (; (block = rest.as<hi::Block>()) != nullptr; rest = block->rest) statements.push_back(block->first);
    statements.push_back(rest);
    std::vector<hi::Stmt> result;
    for (size_t i = 0; i < statements.size(); ++i) {
      const auto upper = RowUpdate::of(statements[i], buffer_);
      const auto lower = upper && i + 1 < statements.size() ? RowUpdate::of(statements[i + 1], buffer_) : std::nullopt;
      if (!upper || !lower || !are_partners(*upper, *lower)) {
        result.push_back(mutate(statements[i]));
        continue;
      }
      pairs_.try_emplace(upper->first, *upper, *lower);
      const Expr inputs = hi::Shuffle::make_concat({upper->inputs, lower->inputs});
      result.insert(result.end(), {update_half(*upper, inputs, 0), update_half(*lower, inputs, 1)});
      ++i;
    }
    return hi::Block::make(result);
  }

  [[nodiscard]] bool are_partners(const RowUpdate& upper, const RowUpdate& lower) const {
    const int width = pairs_.empty() ? upper.width() : pairs_.begin()->second.first.width();
    return width % 4 == 0 && upper.width() == width && upper.first % (2 * width) == 0 &&
           lower.first == upper.first + width && hi::equal(upper.weights, lower.weights);
  }

  /// Updates the 2 x 2 blocks of one half of the columns, which are kept where `row` was.
  static hi::Stmt update_half(const RowUpdate& row, const Expr& inputs, int half) {
    const int bytes = 4 * row.width();
    std::vector<int> lanes(bytes);
    for (int i = 0; i < bytes; ++i) lanes[i] = i % inputs.type().lanes();
    const Halide::Type type = Halide::UInt(8, bytes);
    const Expr products =
        Halide::widening_mul(Halide::reinterpret(type, hi::Shuffle::make({inputs}, lanes)),
                             Halide::reinterpret(type, hi::Shuffle::make_slice(row.weights, half * bytes, 1, bytes)));
    const Expr sums =
        hi::VectorReduce::make(hi::VectorReduce::Add, Halide::cast(Halide::Int(32, bytes), products), row.width());
    return row.storing(sums + row.so_far);
  }

  std::string buffer_;
  std::map<int, std::pair<RowUpdate, RowUpdate>> pairs_;
  bool has_single_update_ = false;
};

class MatrixStandIns : public hi::IRMutator {
 public:
  bool any = false;

 private:
  using IRMutator::visit;
  hi::Stmt visit(const hi::ProducerConsumer* stage) override {
    const hi::Stmt paired = stage->is_producer ? RowPairs(stage->name).rewrite(stage->body) : hi::Stmt();
    if (!paired.defined()) return IRMutator::visit(stage);
    any = true;
    return hi::ProducerConsumer::make_produce(stage->name, paired);
  }
};

template <typename StandIns>
bool rewrite_with(hi::Stmt& lowered) {
  StandIns stand_ins;
  lowered = stand_ins.mutate(lowered);
  return stand_ins.any;
}

}  // namespace

bool use_stand_ins(hi::Stmt& lowered, const Target& target) {
  if (target.has(runtime::kI8mm)) return rewrite_with<MatrixStandIns>(lowered);
  const bool needs_vnni = target.has(runtime::kAvxVnni) && target.isa == &kX86V3;
  return needs_vnni && rewrite_with<VnniStandIns>(lowered);
}

}  // namespace kiln
