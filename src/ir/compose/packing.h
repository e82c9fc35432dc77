#pragma once
// Operations on sequences, in both of their representations.

#include "ir/builder.h"
#include "ir/compose/value.h"

namespace kiln::compose {

/// Gives a packed sequence whose table has at least `columns` columns.
Sequence pack(Builder& b, const Sequence& sequence, const Dim& columns = 0);

/// The elements of an integer tensor as sizes, with a guard that they can be.
Shape read_sizes(Builder& b, const Expr& sizes);
/// Adds a guard that every element of a bool tensor is false.
void require_none(Builder& b, const Expr& faults, const std::string& message, const std::string& help = {});

// Positions count from the start, and are in range.

/// The items must be known to have one rank, unless the sequence is a list and the position is static.
Expr item_at(Builder& b, const Sequence& sequence, const Dim& position);
Sequence insert_item(Builder& b, const Sequence& sequence, const Dim& position, const Expr& item);
Sequence erase_item(Builder& b, const Sequence& sequence, const Dim& position);
/// Stacks the items of a packed sequence on a new first axis. They must be known to have one rank.
Expr stack_items(Builder& b, const Sequence& sequence);
/// Gives a packed sequence whose items are known to have `rank`, with a guard that they do.
Sequence assume_rank(Builder& b, const Sequence& sequence, int rank);

}  // namespace kiln::compose
