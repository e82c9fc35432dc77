// Comparisons and choices of Dims. Each is decided by the bounds of a difference where it can be.
//
// A condition that stays open is `equal` or `less` with a positive leading term on its left, or 1 minus that, so the
// many ways to write one condition give one Dim.

#include <algorithm>

#include "ir/dim_bounds.h"
#include "ir/dim_node.h"
#include "ir/polynomial.h"

namespace kiln {
namespace {

using Kind = Dim::Kind;

/// A min or max with more operands is not merged into another, which bounds the work of pruning.
constexpr size_t kMaxMergedOperands = 8;

Polynomial difference(const Dim& a, const Dim& b) { return Polynomial(a) - Polynomial(b); }

bool known_at_most(const Dim& a, const Dim& b) {
  if (a == b || a.upper_bound() <= b.lower_bound()) return true;
  return !a.is_static() && !b.is_static() && bounds_of(difference(a, b)).upper <= 0;
}

bool is_condition(const Dim& dim) { return dim.lower_bound() >= 0 && dim.upper_bound() <= 1; }
Dim truth(const Dim& dim) { return is_condition(dim) ? dim : 1 - equal(dim, 0); }

/// `gap == 0` or `gap < 0`, with the terms arranged so that none is subtracted. Empty if a side could overflow.
std::optional<Dim> compare_with_zero(Kind kind, Polynomial gap) {
  const int64_t common = gap.common_divisor();
  const int64_t constant = gap.constant();
  if (kind == Kind::kEqual && constant % common != 0) return 0;
  Polynomial left;
  Polynomial right;
  for (Polynomial::Term& term : gap.terms) {
    if (term.factors.empty()) continue;
    term.coefficient /= common;
    (term.coefficient > 0 ? left : right).terms.push_back(term);
  }
  right = (right + Polynomial(Dim(floor_quotient(constant, common)))) * -1;
  if (!bounds_of(left).is_bounded() || !bounds_of(right).is_bounded()) return std::nullopt;
  const Dim a = left.to_dim();
  const Dim b = right.to_dim();
  if (is_condition(a) && b.is(1)) return kind == Kind::kEqual ? a : 1 - a;
  if (is_condition(a) && b.is(0) && kind == Kind::kEqual) return 1 - a;
  return make_node(kind, {a, b});
}

/// Adds the operands that `dim` brings to a min or max: `max(a, b) + 1` brings `a + 1` and `b + 1` to a max.
void add_candidates(Kind kind, const Dim& dim, std::vector<Dim>& candidates) {
  const Polynomial sum(dim);
  if (sum.variable_term_count() == 1 && sum.terms[0].coefficient == 1 && sum.terms[0].factors.size() == 1) {
    const DimNode& atom = *sum.terms[0].factors[0].node();
    const auto is_bounded = [](const Dim& operand) { return bounds_of(operand).is_bounded(); };
    const bool is_small_shift = sum.constant() > -Dim::kMaxExtent && sum.constant() < Dim::kMaxExtent;
    if (atom.kind == kind && atom.operands.size() <= kMaxMergedOperands &&
        (sum.constant() == 0 || (is_small_shift && std::ranges::all_of(atom.operands, is_bounded)))) {
      for (const Dim& operand : atom.operands) candidates.push_back(operand + sum.constant());
      return;
    }
  }
  candidates.push_back(dim);
}

Dim extremum(Kind kind, const Dim& a, const Dim& b) {
  const auto beats = [kind](const Dim& x, const Dim& y) {
    return kind == Kind::kMin ? known_at_most(x, y) : known_at_most(y, x);
  };
  if (beats(a, b)) return a;
  if (beats(b, a)) return b;
  std::vector<Dim> candidates;
  add_candidates(kind, a, candidates);
  add_candidates(kind, b, candidates);
  std::ranges::sort(candidates, precedes);
  std::vector<Dim> kept;
  for (const Dim& candidate : candidates) {
    if (std::ranges::any_of(kept, [&](const Dim& other) { return beats(other, candidate); })) continue;
    std::erase_if(kept, [&](const Dim& other) { return beats(candidate, other); });
    kept.push_back(candidate);
  }
  return kept.size() == 1 ? kept.front() : make_node(kind, std::move(kept));
}

/// Recognises a select that only spells out one of its sides, a min or a max.
std::optional<Dim> select_on_comparison(const DimNode& comparison, const Dim& if_true, const Dim& if_false) {
  const Polynomial tested = difference(comparison.operands[0], comparison.operands[1]);
  const Polynomial chosen = difference(if_true, if_false);
  const Polynomial alike = chosen - tested;
  const Polynomial opposed = chosen + tested;
  if (comparison.kind == Kind::kEqual) return alike.is(0) || opposed.is(0) ? std::optional(if_false) : std::nullopt;
  if (!bounds_of(if_true).is_bounded() || !bounds_of(if_false).is_bounded()) return std::nullopt;
  if (alike.is(0) || alike.is(1)) return min(if_true, if_false);
  if (opposed.is(0) || opposed.is(-1)) return max(if_true, if_false);
  return std::nullopt;
}

/// The side of `dim` that is taken when `condition` has the given value.
const Dim& assuming(const Dim& dim, const Dim& condition, bool holds) {
  if (dim.kind() != Kind::kSelect || dim.node()->operands[0] != condition) return dim;
  return dim.node()->operands[holds ? 1 : 2];
}

}  // namespace

Dim min(const Dim& a, const Dim& b) { return extremum(Kind::kMin, a, b); }
Dim max(const Dim& a, const Dim& b) { return extremum(Kind::kMax, a, b); }
Dim clamp(const Dim& x, const Dim& low, const Dim& high) { return min(max(x, low), high); }

Dim equal(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  if (a.upper_bound() < b.lower_bound() || b.upper_bound() < a.lower_bound()) return 0;
  const Polynomial gap = difference(a, b);
  const Interval range = bounds_of(gap);
  if (range.lower > 0 || range.upper < 0) return 0;
  if (range.is_point()) return 1;
  if (range.is_bounded()) {
    if (auto normal = compare_with_zero(Kind::kEqual, gap.terms[0].coefficient < 0 ? gap * -1 : gap)) return *normal;
  }
  return precedes(a, b) ? make_node(Kind::kEqual, {a, b}) : make_node(Kind::kEqual, {b, a});
}

Dim less(const Dim& a, const Dim& b) {
  if (a.upper_bound() < b.lower_bound()) return 1;
  if (a == b || a.lower_bound() >= b.upper_bound()) return 0;
  const Polynomial gap = difference(a, b);
  const Interval range = bounds_of(gap);
  if (range.upper < 0) return 1;
  if (range.lower >= 0) return 0;
  if (range.is_bounded()) {
    const bool flip = gap.terms[0].coefficient < 0;
    if (auto normal = compare_with_zero(Kind::kLess, flip ? Polynomial(Dim(-1)) - gap : gap)) {
      return flip ? 1 - *normal : *normal;
    }
  }
  return make_node(Kind::kLess, {a, b});
}

Dim less_equal(const Dim& a, const Dim& b) { return 1 - less(b, a); }
Dim negation(const Dim& condition) { return 1 - truth(condition); }
Dim both(const Dim& a, const Dim& b) { return min(truth(a), truth(b)); }
Dim either(const Dim& a, const Dim& b) { return max(truth(a), truth(b)); }

Dim select(const Dim& condition, const Dim& if_true, const Dim& if_false) {
  Dim test = truth(condition);
  if (test.is_static()) return test.is(1) ? if_true : if_false;
  const bool flip = Polynomial(test).terms[0].coefficient < 0;
  if (flip) test = 1 - test;
  const Dim& a = assuming(flip ? if_false : if_true, test, true);
  const Dim& b = assuming(flip ? if_true : if_false, test, false);
  if (a == b) return a;
  if (a.is(1) && b.is(0)) return test;
  if (a.is(0) && b.is(1)) return 1 - test;
  if (test.kind() == Kind::kEqual || test.kind() == Kind::kLess) {
    if (auto simpler = select_on_comparison(*test.node(), a, b)) return *simpler;
  }
  return make_node(Kind::kSelect, {test, a, b});
}

}  // namespace kiln
