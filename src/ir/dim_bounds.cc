#include "ir/dim_bounds.h"

#include <algorithm>
#include <optional>

namespace kiln {
namespace {

using Kind = Dim::Kind;
using Wide = __int128;

/// How many cases one question about a polynomial may look at.
constexpr int kCaseBudget = 24;

int64_t saturate(Wide value) { return static_cast<int64_t>(std::clamp<Wide>(value, Dim::kLowest, Dim::kHighest)); }

Interval add(Interval a, Interval b) {
  return {a.lower == Dim::kLowest || b.lower == Dim::kLowest ? Dim::kLowest : saturate(Wide{a.lower} + b.lower),
          a.upper == Dim::kHighest || b.upper == Dim::kHighest ? Dim::kHighest : saturate(Wide{a.upper} + b.upper)};
}

Interval multiply(Interval a, Interval b) {
  // One past the highest, so that an absent bound still saturates when it is negated.
  const auto top = [](Interval x) { return x.upper == Dim::kHighest ? Wide{x.upper} + 1 : Wide{x.upper}; };
  const auto [low, high] = std::minmax({Wide{a.lower} * b.lower, a.lower * top(b), top(a) * b.lower, top(a) * top(b)});
  return {saturate(low), saturate(high)};
}

Interval divide(Interval a, int64_t positive) {
  return {a.lower == Dim::kLowest ? a.lower : floor_quotient(a.lower, positive),
          a.upper == Dim::kHighest ? a.upper : floor_quotient(a.upper, positive)};
}

Interval divide(Interval a, Interval b) {
  if (b.lower > 0 && b.is_point()) return divide(a, b.lower);
  const Interval with_zero = {std::min<int64_t>(a.lower, 0), std::max<int64_t>(a.upper, 0)};
  return b.lower >= 0 ? with_zero : multiply(with_zero, {-1, 1});
}

/// The bounds of a min, a max or a select of two values.
Interval choose(Kind kind, Interval a, Interval b) {
  return {kind == Kind::kMax ? std::max(a.lower, b.lower) : std::min(a.lower, b.lower),
          kind == Kind::kMin ? std::min(a.upper, b.upper) : std::max(a.upper, b.upper)};
}

Interval bounds_term_by_term(const Polynomial& sum) {
  Interval total = {0, 0};
  for (const Polynomial::Term& term : sum.terms) {
    Interval product = {term.coefficient, term.coefficient};
    for (const Dim& factor : term.factors) product = multiply(product, bounds_of(factor));
    total = add(total, product);
  }
  return total;
}

bool can_open(const DimNode& atom) {
  if (atom.kind == Kind::kFloorDiv) return atom.operands[1].value_or(0) > 0;
  return atom.kind == Kind::kMin || atom.kind == Kind::kMax || atom.kind == Kind::kSelect;
}

/// The deepest atom is the likeliest to hold the others, and so to cancel against them.
std::optional<size_t> term_to_open(const Polynomial& sum) {
  std::optional<size_t> best;
  int best_depth = 0;
  for (size_t i = 0; i < sum.terms.size(); ++i) {
    if (sum.terms[i].factors.size() != 1) continue;
    const DimNode& atom = *sum.terms[i].factors[0].node();
    if (!can_open(atom) || atom.depth <= best_depth) continue;
    best = i;
    best_depth = atom.depth;
  }
  return best;
}

Interval bounds_by_cases(const Polynomial& sum, int budget);

/// With q = floor_div(p, k), `k * (rest + scale * q)` is `k * rest + scale * (p - r)` for some r in [0, k).
Interval open_quotient(const Polynomial& rest, int64_t scale, const DimNode& quotient, int budget) {
  const int64_t k = quotient.operands[1].value();
  const Interval scaled = add(bounds_by_cases(rest * k + Polynomial(quotient.operands[0]) * scale, budget - 1),
                              multiply({scale, scale}, {1 - k, 0}));
  Interval result = divide(scaled, k);
  if (scaled.lower != Dim::kLowest && scaled.lower % k != 0) ++result.lower;
  return result;
}

Interval open_choice(const Polynomial& rest, int64_t scale, const DimNode& choice, int budget) {
  Kind kind = choice.kind;
  if (scale < 0 && kind != Kind::kSelect) kind = kind == Kind::kMin ? Kind::kMax : Kind::kMin;
  const size_t first = kind == Kind::kSelect ? 1 : 0;
  const int share = budget / static_cast<int>(choice.operands.size() - first);
  Interval result;
  for (size_t i = first; i < choice.operands.size(); ++i) {
    const Interval one = bounds_by_cases(rest + Polynomial(choice.operands[i]) * scale, share);
    result = i == first ? one : choose(kind, result, one);
  }
  return result;
}

Interval bounds_by_cases(const Polynomial& sum, int budget) {
  if (sum.overflowed) return {};
  const Interval plain = bounds_term_by_term(sum);
  if (budget <= 1 || sum.variable_term_count() < 2) return plain;
  const std::optional<size_t> index = term_to_open(sum);
  if (!index) return plain;
  const Polynomial::Term& term = sum.terms[*index];
  const DimNode& atom = *term.factors[0].node();
  const auto open = atom.kind == Kind::kFloorDiv ? open_quotient : open_choice;
  const Interval opened = open(sum.without_term(*index), term.coefficient, atom, budget);
  return {std::max(plain.lower, opened.lower), std::min(plain.upper, opened.upper)};
}

}  // namespace

Interval bounds_of(const Polynomial& sum) { return bounds_by_cases(sum, kCaseBudget); }

Interval derive_bounds(Kind kind, const std::vector<Dim>& operands) {
  switch (kind) {
    case Kind::kAdd:
      return bounds_of(Polynomial::sum_of(operands));
    case Kind::kFloorDiv:
      return divide(bounds_of(operands[0]), bounds_of(operands[1]));
    case Kind::kEqual:
    case Kind::kLess:
      return {0, 1};
    case Kind::kSelect:
      return choose(kind, bounds_of(operands[1]), bounds_of(operands[2]));
    default:
      break;
  }
  Interval result = bounds_of(operands[0]);
  for (size_t i = 1; i < operands.size(); ++i) {
    const Interval next = bounds_of(operands[i]);
    result = kind == Kind::kMul ? multiply(result, next) : choose(kind, result, next);
  }
  return result;
}

}  // namespace kiln
