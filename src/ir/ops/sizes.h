#pragma once
// Reasoning about sizes that several operators share.

#include <string>
#include <string_view>
#include <vector>

#include "ir/builder.h"

namespace kiln {

/// Of two Dims that a guard has made equal, the one that is easier to reason about.
const Dim& simpler(const Dim& first, const Dim& second);

/// Whether `dim` is made of sizes alone, and of no integer that is read from a tensor at run time.
bool is_made_of_sizes(const Dim& dim);

/// `dim` limited to just past what an index can be, so that sums and products of a few cannot overflow.
Dim within_index_range(const Dim& dim);

/// Requires that `dim` can be the size of an axis, and gives it with bounds that say so. `what` names it in the error.
Dim checked_size(Builder& b, const Dim& dim, std::string_view what);

/// "[1, 3, height]".
std::string shape_text(const Shape& shape);

/// "[{}, {}]", which shows a shape of that rank in the message of a guard.
std::string shape_placeholders(size_t rank);

/// `first`, then `second`.
Shape joined(Shape first, const Shape& second);
/// With axes of 1 in front, as broadcasting adds them.
inline Shape with_rank(const Shape& shape, size_t rank) { return joined(Shape(rank - shape.size(), 1), shape); }

/// The sizes of the axes from `begin` up to `end`.
Shape axes_between(const Shape& shape, int begin, int end);

/// Neighbouring axes of a reshape's operand that hold the same elements as neighbouring axes of its result.
struct AxisGroup {
  std::vector<int> from, to;
};
/// The smallest groups that can be proved, for shapes of equal volume. Axes of size 1 are in none.
std::vector<AxisGroup> reshape_groups(const Shape& from, const Shape& to);

}  // namespace kiln
