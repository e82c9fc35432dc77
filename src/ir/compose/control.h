#pragma once
// Builds the IR's `if` and `loop` from bodies that work on Values and may read the values around them.

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "ir/compose/form.h"

namespace kiln::compose {

/// A body being built. The IR's bodies are closed, so each outer value that it reads becomes an operand.
class Closure {
 public:
  explicit Closure(const Builder& outer) : builder_(outer.nested()) {}

  Builder& builder() { return builder_; }
  Expr capture(const Expr& outer);
  Value capture(const Value& outer);

  /// Notes that the symbols of these sizes are defined outside.
  void share(const Outline& outline);
  /// Leaves open each size that only the body can name.
  [[nodiscard]] Outline seen_from_outside(Outline outline) const;

  [[nodiscard]] const std::vector<Expr>& operands() const { return operands_; }
  /// The function's parameters are `leading`, then one for each of `operands`, which include this closure's.
  FunctionPtr finish(std::vector<Expr> leading, const std::vector<Expr>& operands, std::vector<Expr> results);

 private:
  Builder builder_;
  std::vector<Expr> operands_;
  std::unordered_map<Expr, Expr> captured_;
  std::unordered_set<Dim> outer_symbols_;
};

/// One side of an `if`.
struct Branch {
  Closure closure;
  std::vector<Value> results;
};

/// The results of the branches must have forms that join.
std::vector<Value> build_if(Builder& b, const Expr& condition, Branch if_true, Branch if_false);

/// What one trip gives, and what the whole loop does, with `scanned` stacked on a new first axis.
struct LoopValues {
  std::vector<Value> carried;
  std::vector<Expr> scanned;
  /// Whether to go on: a bool of rank 0, or null for always.
  Expr go;
};

/// It is called again each time the carried values turn out to vary in more ways than was assumed.
using LoopBody = std::function<LoopValues(Closure&, const Expr& trip, const std::vector<Value>& carried)>;

/// `trips` is an i64 and `go` a bool, both of rank 0.
LoopValues build_loop(Builder& b, const Expr& trips, const Expr& go, const std::vector<Value>& initial,
                      const LoopBody& body);
/// A loop that makes exactly `trips` trips.
LoopValues build_counted_loop(Builder& b, const Dim& trips, const std::vector<Value>& initial, const LoopBody& body);

}  // namespace kiln::compose
