#pragma once
// An accelerator whose description has been checked, and the process's list of them.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/accelerator.h"
#include "target/accel/formula.h"

namespace kiln::accel {

struct Instruction : Accelerator::Intrinsic {
  /// One for each operand.
  std::vector<DType> types;
  Formula formula;

  [[nodiscard]] const Accelerator::Operand& written() const { return operands[formula.target.operand]; }
  /// The operand that it copies to `written()` unchanged, if that is all that it does; else null.
  [[nodiscard]] const Accelerator::Operand* copied() const;
  /// "for m < 16, n < 16: c[m, n] = 0".
  [[nodiscard]] std::string nest_text() const;
};

/// An operand on chip, and the instruction that moves it there or back.
struct Tile {
  DType dtype = DType::kF32;
  int64_t rows = 0, columns = 0;
  const Accelerator::Memory* memory = nullptr;
  const Instruction* copy = nullptr;

  /// With the padding that the memory's alignment asks for.
  [[nodiscard]] int64_t bytes() const;
};

/// An accepted operator, with the instructions that carry it out.
struct Recipe {
  Accelerator::Operator accepts;
  /// For a product, `result += left * right`. Upsampling loads `left` and stores it as `result`.
  Tile left, right, result;
  /// Null unless it is a product.
  const Instruction *multiply = nullptr, *clear = nullptr;

  /// How many neighbouring steps of the sum lie side by side in a row of `right`.
  [[nodiscard]] int64_t interleave() const { return right.columns / result.columns; }
};

/// Never moved or destroyed once it is listed, so pointers into it stay valid.
class Device {
 public:
  explicit Device(Accelerator described);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  Accelerator description;
  std::vector<Instruction> instructions;
  std::vector<Recipe> recipes;
  /// A hash of the whole description.
  std::string fingerprint;

  /// Each gives null if there is none of that name.
  [[nodiscard]] const Instruction* instruction(std::string_view name) const;
  [[nodiscard]] const Accelerator::Memory* memory(std::string_view name) const;
  [[nodiscard]] const Recipe* recipe(std::string_view op, std::string_view intrinsic) const;

 private:
  [[nodiscard]] Instruction checked(const Accelerator::Intrinsic& intrinsic) const;
  [[nodiscard]] Recipe recipe_for(const Accelerator::Operator& accepts) const;
  [[nodiscard]] Tile tile_of(const Accelerator::Operand& operand, bool is_loaded) const;
};

/// Null for a name that no accelerator has, such as the empty one of a CPU target.
const Device* find_device(std::string_view name);
std::vector<std::string> device_names();

/// The quantities that an operator's constraints may name; empty for an operator that cannot be offloaded.
std::vector<std::string_view> quantities_of(std::string_view op);

/// A target's name that ends with an accelerator's, taken apart.
struct AcceleratedTarget {
  std::string host, accelerator;
};
/// Takes "amx-sim" and "aarch64+amx-sim". Throws Error for a host that the accelerator does not come with.
std::optional<AcceleratedTarget> split_target_name(std::string_view name);

}  // namespace kiln::accel
