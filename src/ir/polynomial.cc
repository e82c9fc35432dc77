#include "ir/polynomial.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "ir/dim_node.h"

namespace kiln {
namespace {

using Term = Polynomial::Term;

bool comes_first(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, precedes);
}

Term to_term(const Dim& dim) {
  if (dim.is_static()) return {dim.value(), {}};
  if (dim.kind() != Dim::Kind::kMul) return {1, {dim}};
  const std::vector<Dim>& operands = dim.node()->operands;
  if (!operands.front().is_static()) return {1, operands};
  return {operands.front().value(), {operands.begin() + 1, operands.end()}};
}

Dim from_term(const Term& term) {
  if (term.factors.empty()) return term.coefficient;
  if (term.coefficient == 1 && term.factors.size() == 1) return term.factors.front();
  std::vector<Dim> operands;
  if (term.coefficient != 1) operands.emplace_back(term.coefficient);
  operands.insert(operands.end(), term.factors.begin(), term.factors.end());
  return make_node(Dim::Kind::kMul, std::move(operands));
}

/// Sorts the terms and adds up those with the same factors.
void normalize(Polynomial& sum) {
  if (!std::ranges::is_sorted(sum.terms, comes_first)) std::ranges::sort(sum.terms, comes_first);
  std::vector<Term> merged;
  merged.reserve(sum.terms.size());
  for (Term& term : sum.terms) {
    if (merged.empty() || merged.back().factors != term.factors) {
      merged.push_back(std::move(term));
      continue;
    }
    int64_t& total = merged.back().coefficient;
    sum.overflowed |= __builtin_add_overflow(total, term.coefficient, &total);
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  sum.terms = std::move(merged);
}

}  // namespace

Polynomial::Polynomial(const Dim& dim) {
  if (dim.kind() == Dim::Kind::kAdd) {
    *this = sum_of(dim.node()->operands);
  } else if (!dim.is(0)) {
    terms.push_back(to_term(dim));
  }
}

Polynomial::Polynomial(Term term) {
  if (term.coefficient != 0) terms.push_back(std::move(term));
}

Polynomial Polynomial::sum_of(const std::vector<Dim>& products) {
  Polynomial sum;
  sum.terms.reserve(products.size());
  for (const Dim& product : products) sum.terms.push_back(to_term(product));
  normalize(sum);
  return sum;
}

Dim Polynomial::to_dim() const {
  if (overflowed) {
    throw DimLimitError(error("a computation on sizes overflows 64 bits")
                            .help("check the sizes and shape values in the model, and those given for its inputs"));
  }
  if (terms.empty()) return 0;
  if (terms.size() == 1) return from_term(terms.front());
  std::vector<Dim> operands;
  operands.reserve(terms.size());
  for (const Term& term : terms) operands.push_back(from_term(term));
  return make_node(Dim::Kind::kAdd, std::move(operands));
}

int64_t Polynomial::constant() const {
  return !terms.empty() && terms.back().factors.empty() ? terms.back().coefficient : 0;
}

Polynomial Polynomial::without_term(size_t index) const {
  Polynomial rest = *this;
  rest.terms.erase(rest.terms.begin() + static_cast<ptrdiff_t>(index));
  return rest;
}

int64_t Polynomial::common_divisor(int64_t start) const {
  for (const Term& term : terms) {
    if (term.factors.empty()) continue;
    if (term.coefficient == Dim::kLowest) return 1;
    start = std::gcd(start, term.coefficient);
  }
  return start;
}

Polynomial operator+(const Polynomial& a, const Polynomial& b) {
  Polynomial sum;
  sum.overflowed = a.overflowed || b.overflowed;
  sum.terms.reserve(a.terms.size() + b.terms.size());
  std::ranges::merge(a.terms, b.terms, std::back_inserter(sum.terms), comes_first);
  normalize(sum);
  return sum;
}

Polynomial operator-(const Polynomial& a, const Polynomial& b) { return a + b * -1; }

Polynomial operator*(Polynomial a, int64_t scale) {
  if (scale == 0) return {};
  for (Term& term : a.terms) a.overflowed |= __builtin_mul_overflow(term.coefficient, scale, &term.coefficient);
  return a;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  product.overflowed = a.overflowed || b.overflowed;
  for (const Term& x : a.terms) {
    for (const Term& y : b.terms) {
      Term& term = product.terms.emplace_back();
      product.overflowed |= __builtin_mul_overflow(x.coefficient, y.coefficient, &term.coefficient);
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), precedes);
    }
  }
  normalize(product);
  return product;
}

std::optional<Polynomial> divide_exactly(Polynomial dividend, const Polynomial& divisor) {
  constexpr size_t kMaxSteps = 64;
  const Term& leading = divisor.terms.at(0);
  Polynomial quotient;
  while (!dividend.terms.empty()) {
    const Term& next = dividend.terms.front();
    if (quotient.terms.size() == kMaxSteps || next.coefficient == Dim::kLowest) return std::nullopt;
    if (next.coefficient % leading.coefficient != 0) return std::nullopt;
    if (!std::ranges::includes(next.factors, leading.factors, precedes)) return std::nullopt;
    Term step{next.coefficient / leading.coefficient, {}};
    std::ranges::set_difference(next.factors, leading.factors, std::back_inserter(step.factors), precedes);
    dividend = dividend - divisor * Polynomial(step);
    if (dividend.overflowed) return std::nullopt;
    quotient.terms.push_back(std::move(step));
  }
  return quotient;
}

}  // namespace kiln
