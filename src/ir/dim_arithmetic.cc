// Sums, products and quotients of Dims.

#include <algorithm>
#include <iterator>

#include "ir/dim_node.h"
#include "ir/polynomial.h"

namespace kiln {
namespace {

using Kind = Dim::Kind;
using Term = Polynomial::Term;

/// Past these, an operand stays closed as one atom, so that no operation costs more than a constant.
constexpr size_t kMaxTerms = 64;
constexpr size_t kMaxDegree = 16;
/// Moving multiples of a larger divisor into the dividend could make it overflow at run time.
constexpr int64_t kMaxRearrangedDivisor = int64_t{1} << 31;

Polynomial closed(const Dim& dim) { return dim.is_static() ? Polynomial(dim) : Polynomial(Term{1, {dim}}); }

Polynomial summand(const Dim& dim) {
  return dim.kind() == Kind::kAdd && dim.node()->operands.size() > kMaxTerms ? closed(dim) : Polynomial(dim);
}

Polynomial multiplicand(const Dim& dim) {
  Polynomial open = summand(dim);
  return !open.terms.empty() && open.terms.front().factors.size() > kMaxDegree ? closed(dim) : open;
}

/// `floor_div(floor_div(p, m) + c, k)` as `floor_div(p + c * m, m * k)`.
std::optional<Dim> merge_quotients(const Polynomial& dividend, int64_t k) {
  if (dividend.variable_term_count() != 1) return std::nullopt;
  const Term& term = dividend.terms.front();
  if (term.coefficient != 1 || term.factors.size() != 1 || term.factors[0].kind() != Kind::kFloorDiv) {
    return std::nullopt;
  }
  const std::vector<Dim>& inner = term.factors[0].node()->operands;
  const int64_t m = inner[1].value_or(0);
  if (m <= 0 || m > kMaxRearrangedDivisor / k) return std::nullopt;
  return floor_div(inner[0] + Dim(dividend.constant()) * m, m * k);
}

Dim divide_by_positive(const Dim& a, int64_t k) {
  if (k == 1) return a;
  if (a.is_static()) return floor_quotient(a.value(), k);
  if (k > kMaxRearrangedDivisor) return make_node(Kind::kFloorDiv, {a, k});

  // a = k * whole + rest, where the constant of `rest` is in [0, k).
  const Polynomial sum(a);
  Polynomial whole;
  Polynomial rest;
  for (const Term& term : sum.terms) {
    if (term.factors.empty()) continue;
    if (term.coefficient % k == 0) {
      whole.terms.push_back({term.coefficient / k, term.factors});
    } else {
      rest.terms.push_back(term);
    }
  }
  whole = whole + Polynomial(Dim(floor_quotient(sum.constant(), k)));
  if (rest.terms.empty()) return whole.to_dim();

  const int64_t common = rest.common_divisor(k);
  for (Term& term : rest.terms) term.coefficient /= common;
  rest = rest + Polynomial(Dim((sum.constant() % k + k) % k / common));
  const std::optional<Dim> merged = merge_quotients(rest, k / common);
  return whole.to_dim() + (merged ? *merged : make_node(Kind::kFloorDiv, {rest.to_dim(), k / common}));
}

/// The factors that every term of both polynomials has.
Term shared_factors(const Polynomial& a, const Polynomial& b) {
  Term shared{1, b.terms.front().factors};
  for (const Polynomial* sum : {&a, &b}) {
    for (const Term& term : sum->terms) {
      std::vector<Dim> kept;
      std::ranges::set_intersection(shared.factors, term.factors, std::back_inserter(kept), precedes);
      shared.factors = std::move(kept);
    }
  }
  return shared;
}

/// A factor on both sides cancels even though it may be zero, so that the -1 of a Reshape stays simple when the batch
/// is dynamic. Only a division by zero can tell.
Dim divide_by_variable(const Dim& a, const Dim& b) {
  const Polynomial dividend(a);
  const Polynomial divisor(b);
  if (const auto quotient = divide_exactly(dividend, divisor)) return quotient->to_dim();
  if (const Term shared = shared_factors(dividend, divisor); !shared.factors.empty()) {
    const auto top = divide_exactly(dividend, Polynomial(shared));
    const auto bottom = divide_exactly(divisor, Polynomial(shared));
    if (top && bottom) return floor_div(top->to_dim(), bottom->to_dim());
  }
  if (a.lower_bound() >= 0 && a.upper_bound() < b.lower_bound()) return 0;
  return make_node(Kind::kFloorDiv, {a, b});
}

}  // namespace

Dim operator+(const Dim& a, const Dim& b) {
  int64_t sum = 0;
  if (a.is_static() && b.is_static() && !__builtin_add_overflow(a.value(), b.value(), &sum)) return sum;
  if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
  return (summand(a) + summand(b)).to_dim();
}

Dim operator-(const Dim& a, const Dim& b) {
  int64_t difference = 0;
  if (a.is_static() && b.is_static() && !__builtin_sub_overflow(a.value(), b.value(), &difference)) return difference;
  if (b.is(0)) return a;
  return (summand(a) - summand(b)).to_dim();
}

Dim operator-(const Dim& a) { return Dim(0) - a; }

Dim operator*(const Dim& a, const Dim& b) {
  int64_t product = 0;
  if (a.is_static() && b.is_static() && !__builtin_mul_overflow(a.value(), b.value(), &product)) return product;
  if (a.is(1) || b.is(1)) return a.is(1) ? b : a;
  const Polynomial x = multiplicand(a);
  const Polynomial y = multiplicand(b);
  if (x.terms.size() * y.terms.size() <= kMaxTerms) {
    if (const Polynomial expanded = x * y; !expanded.overflowed) return expanded.to_dim();
  }
  return (closed(a) * closed(b)).to_dim();
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (a.is(0) || b.is(0)) return 0;
  if (!b.is_static()) return divide_by_variable(a, b);
  if (b.value() > 0) return divide_by_positive(a, b.value());
  if (b.is(-1)) return -a;
  if (a.is_static()) return a.value() / b.value() - (a.value() % b.value() > 0 ? 1 : 0);
  if (b.value() < -kMaxRearrangedDivisor || a.lower_bound() == Dim::kLowest) return make_node(Kind::kFloorDiv, {a, b});
  return divide_by_positive(-a, -b.value());
}

Dim ceil_div(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return floor_div(a, b) + negation(equal(floor_mod(a, b), 0));
  if (b.value_or(0) > 0) return floor_div(a - 1, b) + 1;
  if (b.value_or(0) < 0) return floor_div(a + 1, b) + 1;
  return -floor_div(-a, b);
}

Dim trunc_div(const Dim& a, const Dim& b) {
  if (b.is(0)) return 0;
  if (a.is_static() && b.is_static()) return b.is(-1) ? -a : a.value() / b.value();
  // A dividend of zero gives zero either way, so it takes whichever side makes the condition static.
  const Dim negative = a.upper_bound() <= 0 ? Dim(1) : less(a, 0);
  const Dim same_sign = equal(negative, less(b, 0));
  if (same_sign.is_static()) return same_sign.is(1) ? floor_div(a, b) : ceil_div(a, b);
  return select(same_sign, floor_div(a, b), ceil_div(a, b));
}

Dim floor_mod(const Dim& a, const Dim& b) {
  if (b.is(0) || b.is(-1)) return 0;
  if (a.is_static() && b.is_static()) {
    const int64_t rest = a.value() % b.value();
    return rest != 0 && (rest < 0) != (b.value() < 0) ? rest + b.value() : rest;
  }
  return select(equal(b, 0), 0, a - b * floor_div(a, b));
}

}  // namespace kiln
