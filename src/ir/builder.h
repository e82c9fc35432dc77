#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/op.h"

namespace kiln {

/// Computes the results of a binding whose operands are constants; empty if it declines.
using Evaluator = std::function<std::optional<std::vector<Expr>>(const Binding&)>;

/// Builds a Function, inferring types as it goes.
///
/// A call whose result an operator's track rule knows becomes a constant or a `from_dims`. With an evaluator, a call
/// on small constants becomes a constant.
class Builder {
 public:
  explicit Builder(Evaluator evaluator = {});
  Builder(Builder&&) noexcept;
  Builder& operator=(Builder&&) noexcept;
  ~Builder();
  /// A builder for a body. It shares the evaluator and the span, and knows what has been required so far.
  [[nodiscard]] Builder nested() const;

  /// Given to every binding from now on, and to every Error that a relation throws.
  void set_span(Span span);
  [[nodiscard]] const Span& span() const;

  Expr parameter(TensorType type, std::string name = {});
  Expr call(std::string_view op, std::vector<Expr> args, Attrs attrs = {});
  std::vector<Expr> call_multi(std::string_view op, std::vector<Expr> args, Attrs attrs = {},
                               std::vector<FunctionPtr> bodies = {});
  /// Adds a binding that is already typed, with its own results and span.
  void append(Binding binding);
  /// The binding of this function that makes `value`, or null. The pointer stays valid until `finish`.
  [[nodiscard]] const Binding* producer(const Expr& value) const;

  /// Throws now if `condition` is statically false, and otherwise adds a `guard` unless it is known to hold.
  /// Each "{}" in `message` stands for one of `numbers`.
  void require(const Dim& condition, std::string message, std::vector<Dim> numbers = {}, std::string help = {});
  /// A symbol whose name no other has.
  Dim fresh_symbol(std::string_view hint, int64_t lower = 0, int64_t upper = Dim::kMaxExtent);

  /// A tensor of the given elements: a constant if all are static.
  Expr from_dims(std::vector<Dim> elements, const Ints& shape, DType dtype = DType::kI64);
  /// The elements of an integer or bool tensor of static shape: known ones as they are, and the others as fresh symbols
  /// that a `read_dims` defines at run time.
  std::vector<Dim> to_dims(const Expr& tensor);

  Function finish(std::vector<Expr> results);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln
