#pragma once

#include <Halide.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/type.h"

namespace kiln {

/// One element. An integer is extended to 64 bits as its sign asks, a bool is 0 or 1, and a float is its bits.
using Cell = uint64_t;

/// A dense tensor that a program reads. `data` may be set after the program is made.
struct Storage {
  DType dtype = DType::kF32;
  Ints shape;
  const std::byte* data = nullptr;
};

/// Halide expressions as straight-line steps, each of which works on a batch of points, so that the cost of
/// interpreting is shared among them.
class LaneProgram {
 public:
  /// Thrown by `add` for an expression that has no steps.
  struct Unsupported : std::exception {};
  /// Gives the input or stage that a call reads.
  using Resolver = std::function<const Storage&(const std::string& name)>;
  using Register = std::vector<Cell>;

  LaneProgram(size_t lanes, Resolver resolver) : lanes_(lanes), resolver_(std::move(resolver)) {}

  /// A register that the caller fills with the values of an int32 variable.
  Cell* variable(const std::string& name);
  /// The register that holds `expression` after `run`.
  const Cell* add(const Halide::Expr& expression);
  /// The register that holds the row-major position of `indices`, innermost first, clamped into `shape`.
  const Cell* add_position(const std::vector<Halide::Expr>& indices, const Ints& shape);

  void run(size_t lanes) const {
    for (const auto& step : steps_) step(lanes);
  }
  [[nodiscard]] size_t lanes() const { return lanes_; }
  [[nodiscard]] size_t step_count() const { return steps_.size(); }

 private:
  Cell* new_register(Cell initial = 0);
  /// Adds a step that applies `function` to the operands' cells.
  template <typename Function, typename... Operands>
  const Cell* map(Function function, Operands... operands);
  /// Adds a step that applies a generic `function` to numbers of the operands' type.
  template <typename Function>
  const Cell* binary(const Halide::Expr& a, const Halide::Expr& b, Function function);

  const Cell* translate(const Halide::Expr& expression);
  const Cell* wrap(const Cell* bits, Halide::Type type);
  const Cell* cast(const Halide::Expr& value, Halide::Type to);
  const Cell* let(const Halide::Internal::Let& let);
  const Cell* load(const Halide::Internal::Call& call);
  const Cell* intrinsic(const Halide::Internal::Call& call);
  const Cell* shift_left(const Halide::Expr& value, const Halide::Expr& count, int direction);
  template <typename T>
  const Cell* math_function(const std::string& name, const std::vector<Halide::Expr>& args);
  const Cell* external(const Halide::Internal::Call& call);

  size_t lanes_;
  Resolver resolver_;
  std::vector<Register> registers_;
  std::vector<std::function<void(size_t)>> steps_;
  std::unordered_map<std::string, const Cell*> variables_;
  /// The expression is kept so that its address is not used again.
  std::unordered_map<const void*, std::pair<Halide::Expr, const Cell*>> translated_;
};

}  // namespace kiln
