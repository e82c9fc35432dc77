#pragma once
// The host program's view of LLVM: a machine whose only type is int64, with its variables in one frame.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "codegen/host/routines.h"
#include "runtime/steps.h"
#include "target/target.h"

namespace llvm {
class Value;
}

namespace kiln::host {

using runtime::Slot;
using runtime::SlotSum;
/// A number or an address. Unless it is a constant, it lasts only until the next `split_point`.
using Value = llvm::Value*;

/// A row of a table in the library, written as the C++ struct that reads it.
template <typename T>
struct Record {
  static_assert(sizeof(T) % sizeof(int64_t) == 0);

  template <typename Pointer>
  Record& point(Pointer T::* member, Value target) {
    addresses.emplace_back(reinterpret_cast<char*>(&(fields.*member)) - reinterpret_cast<char*>(&fields), target);
    return *this;
  }

  T fields{};
  /// The constants that replace pointer members, by their offsets.
  std::vector<std::pair<size_t, Value>> addresses;
};

enum class Arithmetic : uint8_t { kAdd, kSubtract, kMultiply, kDivideUnsigned, kAnd };
enum class Comparison : uint8_t { kEqual, kNotEqual, kLess, kAtMostUnsigned };

class Emitter {
 public:
  /// Code is made for the baseline of the target's architecture, because it runs before the CPU is checked.
  explicit Emitter(const Target& target);
  ~Emitter();

  // Constants.
  Value number(int64_t value);
  /// The address of a function that is linked into the library.
  Value function_address(const std::string& name);
  Value text(const std::string& text);
  /// The address of a copy of `items`, which hold no pointers.
  template <typename T>
  Value data(const std::vector<T>& items) {
    return raw_data(std::as_bytes(std::span(items)));
  }
  /// Only a table with a name is visible to the runtime.
  template <typename T>
  Value table(const std::vector<Record<T>>& rows, const std::string& name = {}) {
    std::vector<Value> words;
    for (const Record<T>& row : rows) append_words(words, std::as_bytes(std::span(&row.fields, 1)), row.addresses);
    return word_table(words, name);
  }
  /// An array of the target's pointers, which have `pointer_bytes`.
  Value pointer_table(const std::vector<Value>& addresses);
  [[nodiscard]] int64_t pointer_bytes() const;
  /// The address of the weights, which the linker provides.
  Value weights();

  // Functions.
  /// A function of the frame alone, which gives 0 if it failed and 1 otherwise. May be called while emitting another.
  Value procedure(const std::function<void()>& body);
  /// Lets the procedure go on in another function, which keeps LLVM's time linear. Not inside `branch` or `repeat`.
  void split_point();
  /// A function for the runtime to call, whose second argument is the frame. It gives what `body` gives.
  Value entry_point(const Prototype& prototype, const std::function<Value(const std::vector<Value>&)>& body);

  // Instructions.
  Value frame();
  Value load(Slot slot);
  Value load(const SlotSum& sum);
  void store(Slot slot, Value value);
  /// Reads the low `bits` of an integer in memory.
  Value read(Value address, int bits = 64, bool is_signed = true);
  void write(Value address, Value value);
  Value apply(Arithmetic operation, Value a, Value b);
  /// Stays a constant if `address` is one.
  Value offset(Value address, int64_t bytes);
  /// Gives 0 or 1.
  Value compare(Comparison comparison, Value a, Value b);
  Value select(Value condition, Value if_true, Value if_false);
  Value call(const std::string& function, const std::vector<Value>& arguments);
  Value call_procedure(Value procedure);
  void branch(Value condition, const std::function<void()>& if_true, const std::function<void()>& if_false = {});
  void repeat(const std::function<Value()>& condition, const std::function<void()>& body);
  /// Makes the procedure fail if `value` is 0, after running `report`.
  Value require(Value value, const std::function<void()>& report = {});

  /// Compiles everything to an object file.
  std::string finish();

 private:
  Value raw_data(std::span<const std::byte> bytes);
  Value word_table(const std::vector<Value>& words, const std::string& name);
  void append_words(std::vector<Value>& words, std::span<const std::byte> fields,
                    const std::vector<std::pair<size_t, Value>>& addresses);

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::host
