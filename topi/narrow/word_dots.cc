#include "topi/narrow/word_dots.h"

namespace kiln::topi::narrow {
namespace {

namespace hi = Halide::Internal;

constexpr const char* kAddBytes = "add_dot_of_bytes";
constexpr const char* kAddNibbles = "add_dot_of_nibbles";
constexpr const char* kTotalOfNibbles = "total_of_nibbles";

/// Without an instruction for four bytes, a word holds two int16 sums. For weights up to 15, eight steps fit those.
class Lowering : public hi::IRMutator {
 public:
  explicit Lowering(const Target& target)
      : is_arm_(target.is_arm()),
        sums_pairs_(!target.has(runtime::kDotProd) &&
                    !target.has(target.isa == &kX86V4 ? runtime::kAvx512Vnni : runtime::kAvxVnni)) {}

 private:
  using IRMutator::visit;
  Value visit(const hi::Call* call) override {
    const bool is_total = call->name == kTotalOfNibbles;
    if (call->call_type != hi::Call::PureExtern || (!is_total && call->name != kAddBytes && call->name != kAddNibbles))
      return IRMutator::visit(call);
    const int lanes = call->type.lanes();
    const Value so_far = mutate(call->args[0]);
    const auto pairs = [&] { return Halide::reinterpret(Halide::Int(16, 2 * lanes), so_far); };
    if (is_total) {
      if (!sums_pairs_) return so_far;
      return hi::VectorReduce::make(hi::VectorReduce::Add, Halide::cast(Halide::Int(32, 2 * lanes), pairs()), lanes);
    }

    const Halide::Type bytes = Halide::Int(8, 4 * lanes);
    const Value products =
        Halide::widening_mul(Halide::reinterpret(is_arm_ ? bytes : Halide::UInt(8, 4 * lanes), mutate(call->args[1])),
                             Halide::reinterpret(bytes, mutate(call->args[2])));
    if (call->name == kAddBytes || !sums_pairs_)
      return hi::VectorReduce::make(hi::VectorReduce::Add, Halide::cast(bytes.with_bits(32), products), lanes) + so_far;
    // Nothing saturates. But x86's instruction is known by that, and LLVM would regroup plain additions until they
    // spill.
    const auto add = is_arm_ ? hi::VectorReduce::Add : hi::VectorReduce::SaturatingAdd;
    return Halide::reinterpret(call->type,
                               Halide::saturating_add(pairs(), hi::VectorReduce::make(add, products, 2 * lanes)));
  }

  bool is_arm_, sums_pairs_;
};

}  // namespace

Value add_word_dot(const Value& so_far, const Value& weights, const Value& inputs, int bits) {
  return hi::Call::make(Halide::Int(32), bits > 4 ? kAddBytes : kAddNibbles, {so_far, weights, inputs},
                        hi::Call::PureExtern);
}

Value word_dots_total(const Value& sum, int bits) {
  return bits > 4 ? sum : hi::Call::make(Halide::Int(32), kTotalOfNibbles, {sum}, hi::Call::PureExtern);
}

hi::Stmt lower_word_dots(const hi::Stmt& lowered, const Target& target) { return Lowering(target).mutate(lowered); }

}  // namespace kiln::topi::narrow
