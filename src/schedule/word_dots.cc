#include "schedule/word_dots.h"

#include <algorithm>
#include <array>

namespace kiln {
namespace {

namespace hi = Halide::Internal;

/// In the order of WordDot.
constexpr std::array<std::string_view, 4> kNames = {"add_dot_u8s8", "add_dot_s8s8", "add_dot_s16s16", "add_dot_u4s8"};
constexpr const char* kTotalOfNibbles = "total_of_dots_u4s8";

/// The even and the odd bytes of words, as int16. WebAssembly's only dot product is of those.
std::pair<Value, Value> widened_bytes(const Value& words, bool are_unsigned) {
  const Halide::Type halves = Halide::Int(16, 2 * words.type().lanes());
  const Value pairs = Halide::reinterpret(are_unsigned ? halves.with_code(Halide::Type::UInt) : halves, words);
  return {Halide::reinterpret(halves, are_unsigned ? pairs & 0xFF : (pairs << 8) >> 8),
          Halide::reinterpret(halves, pairs >> 8)};
}

/// Without an instruction for four bytes, a sum of kU4S8 is two int16 in each word, which eight steps cannot overflow.
class Lowering : public hi::IRMutator {
 public:
  explicit Lowering(const Target& target)
      : is_arm_(target.is_arm()), is_wasm_(target.isa == &kWasm32), sums_pairs_(!has_byte_dots(target) && !is_wasm_) {}

 private:
  using IRMutator::visit;
  Value visit(const hi::Call* call) override {
    if (!is_word_dot(*call)) return IRMutator::visit(call);
    const int lanes = call->type.lanes();
    const Value so_far = mutate(call->args[0]);
    const auto pairs = [&] { return Halide::reinterpret(Halide::Int(16, 2 * lanes), so_far); };
    const auto sums = [&](const Value& terms) {
      return hi::VectorReduce::make(hi::VectorReduce::Add, Halide::cast(Halide::Int(32, terms.type().lanes()), terms),
                                    lanes);
    };
    if (call->name == kTotalOfNibbles) return sums_pairs_ ? sums(pairs()) : so_far;

    const auto kind = static_cast<WordDot>(std::ranges::find(kNames, call->name) - kNames.begin());
    const Halide::Type members = kind == WordDot::kS16S16 ? Halide::Int(16, 2 * lanes) : Halide::Int(8, 4 * lanes);
    const bool is_unsigned = kind == WordDot::kU8S8 || (kind == WordDot::kU4S8 && !is_arm_);
    if (is_wasm_ && kind != WordDot::kS16S16) {
      const auto [first_even, first_odd] = widened_bytes(mutate(call->args[1]), is_unsigned);
      const auto [second_even, second_odd] = widened_bytes(mutate(call->args[2]), false);
      return sums(Halide::widening_mul(first_odd, second_odd)) +
             (sums(Halide::widening_mul(first_even, second_even)) + so_far);
    }
    const Value products = Halide::widening_mul(
        Halide::reinterpret(is_unsigned ? members.with_code(Halide::Type::UInt) : members, mutate(call->args[1])),
        Halide::reinterpret(members, mutate(call->args[2])));
    if (kind != WordDot::kU4S8 || !sums_pairs_) return sums(products) + so_far;
    // Nothing saturates. But x86's instruction is known by that, and LLVM would regroup plain additions until they
    // spill.
    const auto add = is_arm_ ? hi::VectorReduce::Add : hi::VectorReduce::SaturatingAdd;
    return Halide::reinterpret(call->type,
                               Halide::saturating_add(pairs(), hi::VectorReduce::make(add, products, 2 * lanes)));
  }

  bool is_arm_, is_wasm_, sums_pairs_;
};

}  // namespace

Value add_word_dot(const Value& so_far, const Value& first, const Value& second, WordDot kind) {
  return hi::Call::make(Halide::Int(32), std::string(kNames[static_cast<size_t>(kind)]), {so_far, first, second},
                        hi::Call::PureExtern);
}

Value word_dots_total(const Value& sum, WordDot kind) {
  return kind == WordDot::kU4S8 ? hi::Call::make(Halide::Int(32), kTotalOfNibbles, {sum}, hi::Call::PureExtern) : sum;
}

bool is_word_dot(const hi::Call& call) {
  return call.call_type == hi::Call::PureExtern &&
         (call.name == kTotalOfNibbles || std::ranges::count(kNames, call.name) > 0);
}

bool has_byte_dots(const Target& target) {
  return target.has(runtime::kDotProd) || target.has(target.isa == &kX86V4 ? runtime::kAvx512Vnni : runtime::kAvxVnni);
}

hi::Stmt lower_word_dots(const hi::Stmt& lowered, const Target& target) { return Lowering(target).mutate(lowered); }

}  // namespace kiln
