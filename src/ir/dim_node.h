#pragma once
// How a Dim is stored. For the files that implement Dim, and for those that limit its growth.

#include <memory>
#include <string>
#include <vector>

#include "ir/dim.h"

namespace kiln {

/// Bounds on a value. Dim::kLowest as `lower` and Dim::kHighest as `upper` mean that there is no bound.
struct Interval {
  int64_t lower = Dim::kLowest;
  int64_t upper = Dim::kHighest;

  [[nodiscard]] bool is_bounded() const { return lower != Dim::kLowest && upper != Dim::kHighest; }
  [[nodiscard]] bool is_point() const { return lower == upper && is_bounded(); }
  bool operator==(const Interval&) const = default;
};

inline Interval bounds_of(const Dim& dim) { return {dim.lower_bound(), dim.upper_bound()}; }

/// Nodes are interned, so Dims with one structure have one node and compare in constant time.
struct DimNode : std::enable_shared_from_this<DimNode> {
  /// Keeps recursion over a Dim within a thread's stack.
  static constexpr int kMaxDepth = 2000;

  Dim::Kind kind = Dim::Kind::kSymbol;
  std::vector<Dim> operands;
  std::string name;
  Interval bounds;
  size_t hash = 0;
  int depth = 1;
  /// How many nodes it would have if none were shared. Saturates.
  int64_t tree_size = 1;
};

/// A Dim whose coefficients overflow, or which nests past DimNode::kMaxDepth.
class DimLimitError : public Error {
 public:
  explicit DimLimitError(Error error) : Error(std::move(error)) {}
};

/// The node with exactly these operands, or a number if its bounds leave only one.
Dim make_node(Dim::Kind kind, std::vector<Dim> operands);
/// Applies the operation that `kind` stands for, and simplifies.
Dim apply_operation(Dim::Kind kind, const std::vector<Dim>& operands);
/// `hint#N`, where no symbol made so far ends in that number.
std::string unused_symbol_name(std::string_view hint);

/// The order of operands in the normal form. Numbers come last.
bool precedes(const Dim& a, const Dim& b);
inline int64_t tree_size(const Dim& dim) { return dim.is_static() ? 1 : dim.node()->tree_size; }

}  // namespace kiln
