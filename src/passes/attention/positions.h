#pragma once
// Reads the tensors that a mask is made from at a symbolic position, which takes no memory whatever their size.

#include <functional>
#include <optional>

#include "ir/builder.h"

namespace kiln {

/// An index for each axis.
using Position = std::vector<Dim>;

/// Where an elementwise call, or a view that keeps axes apart, reads `operand` for the element `at` of its result.
std::optional<Position> position_in(const Binding& call, const Expr& operand, const Position& at);
/// Repeats such a view on `x`, which broadcasts to the view's operand. The result broadcasts to the view's own.
Expr view_again(Builder& b, const Binding& view, const Expr& x);

/// `x` without the axes along which it was expanded, even where elementwise calls came after.
Expr unexpanded(Builder& b, const Expr& x);

/// The number in every element, if `x` is a constant or a view of one.
std::optional<double> uniform_value(const Builder& b, Expr x);
/// An element of an integer tensor that is made of ranges, sizes and their sums.
std::optional<Dim> integer_at(const Builder& b, const Expr& x, const Position& at);
/// For a constant matrix whose elements satisfy `holds` on a band of diagonals and nowhere else: numbers that are all
/// positive just if `at` is on the band.
std::optional<std::vector<Dim>> band_margins(const Expr& constant, const Position& at,
                                             const std::function<bool(double)>& holds);

}  // namespace kiln
