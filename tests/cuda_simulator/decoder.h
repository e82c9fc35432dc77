#pragma once
// Turns each statement into instructions. What they mean is from NVIDIA's "Parallel Thread Execution ISA".

#include <utility>

#include "machine.h"

namespace simulator {

class Decoder {
 public:
  Decoder(const Syntax& module, Kernel& kernel) : module_(module), kernel_(kernel) {}
  void decode_entry();

  // The statement at hand. Every modifier must be taken, so that none is ignored by mistake.
  const std::string& name() const { return name_; }
  bool take(std::string_view modifier);
  Type take_type();
  /// Generic if none is named.
  Space take_space();
  const Operand& operand(size_t index) const;
  [[noreturn]] void refuse() const;

  Slot slot(const std::string& word, Type type);
  Slot slot(size_t index, Type type);
  /// The first operand.
  Slot result() { return slot(0, {}); }
  Slot literal(uint64_t bits);
  /// One of a few registers for the steps of a statement. The last keeps the carry flag.
  static Slot scratch(int index) { return kSpecialSlots + index; }
  static constexpr int kCarry = 4;
  /// Where the word's variable lies, if it names one.
  Space space_of(const std::string& word);
  int register_bits(const std::string& word) const;
  /// Extends a value that was put in a 64-bit register as a narrower type.
  void extend(const std::string& word, Type type);

  Kernel& kernel() { return kernel_; }
  void emit(Instruction instruction);

  /// Each thread applies a lambda without captures to the sources, which it reads as the types of its parameters.
  template <class F, class... Slots>
  void compute(Slot result, F, Slots... sources) {
    emit({handler(&F::operator(), std::index_sequence_for<Slots...>()), {result, sources...}});
  }

 private:
  template <class F, class R, class... A, size_t... I>
  static Handler handler(R (F::*)(A...) const, std::index_sequence<I...>) {
    return [](Block& block, const Instruction& instruction, const Threads& threads) {
      const Register result = block[instruction.slots[0]], sources[] = {block[instruction.slots[I + 1]]...};
      for (const auto [begin, end] : threads) {
#pragma clang loop vectorize(assume_safety) interleave_count(1) unroll(disable)
        for (size_t thread = begin; thread < end; ++thread)
          result.set(thread, F()(sources[I].template get<A>(thread)...));
      }
    };
  }

  /// One call of a function. Calls are inlined.
  struct Frame {
    const Function& function;
    const Frame* caller;
    /// Positions in Kernel::variables.
    std::map<std::string, size_t> parameters;
    std::map<std::string, size_t> labels;
    std::vector<std::pair<size_t, std::string>> jumps;
  };

  void decode_body(Frame& frame);
  void decode_statement(const Statement& statement);
  bool decode_control();
  void decode_call();
  void jump(Flow flow, const std::string& label, Slot predicate = 0);
  /// Its position in Kernel::variables, or -1.
  int64_t find_variable(const std::string& word);

  const Syntax& module_;
  Kernel& kernel_;
  Frame* frame_ = nullptr;
  const Statement* statement_ = nullptr;
  std::string name_;
  std::vector<std::string> modifiers_;
  /// Both are keyed by the address of the declaration.
  std::map<const int*, Slot> registers_;
  std::map<const Variable*, size_t> variables_;
};

// Each gives false if the statement is not of its kind. `type` is its first, which has been taken.
bool decode_access(Decoder& decoder, Type type);
bool decode_move(Decoder& decoder, Type type);
bool decode_float(Decoder& decoder, Type type);
bool decode_integer(Decoder& decoder, Type type);

/// Calls `visit` with a value of the one of those types that is `type`. Bits count as unsigned.
template <class... Types, class Visit>
bool with_type(Type type, Visit visit) {
  const char kind = type.kind == 'b' ? 'u' : type.kind;
  const auto is = [&]<class T>(T) {
    return type.bits == sizeof(T) * 8 && kind == (std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 's' : 'u');
  };
  return ((is(Types()) && (visit(Types()), true)) || ...);
}

template <class Visit>
bool with_integer(Type type, Visit visit) {
  return with_type<uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, uint64_t, int64_t>(type, visit);
}

}  // namespace simulator
