#pragma once

#include <optional>
#include <vector>

#include "ir/dim.h"

namespace kiln {

/// A Dim opened up for arithmetic: a sum of products of atoms, which are symbols and the operations other than + and *.
/// A sum or product that has grown too large to multiply out is an atom too.
struct Polynomial {
  struct Term {
    int64_t coefficient = 1;
    /// Sorted by `precedes`, and empty for the constant term.
    std::vector<Dim> factors;
    bool operator==(const Term&) const = default;
  };

  /// In graded lexicographic order, so the constant is last. No coefficient is zero.
  std::vector<Term> terms;
  /// Set for good once a coefficient has overflowed. Only `to_dim` throws, so a simplification can try and give up.
  bool overflowed = false;

  Polynomial() = default;
  explicit Polynomial(const Dim& dim);
  explicit Polynomial(Term term);
  static Polynomial sum_of(const std::vector<Dim>& products);

  [[nodiscard]] Dim to_dim() const;
  [[nodiscard]] int64_t constant() const;
  [[nodiscard]] size_t variable_term_count() const { return terms.size() - (constant() != 0 ? 1 : 0); }
  [[nodiscard]] bool is(int64_t value) const {
    return !overflowed && variable_term_count() == 0 && constant() == value;
  }
  [[nodiscard]] Polynomial without_term(size_t index) const;
  /// The greatest common divisor of `start` and the coefficients of the terms that have factors.
  [[nodiscard]] int64_t common_divisor(int64_t start = 0) const;
};

Polynomial operator+(const Polynomial& a, const Polynomial& b);
Polynomial operator-(const Polynomial& a, const Polynomial& b);
Polynomial operator*(const Polynomial& a, const Polynomial& b);
Polynomial operator*(Polynomial a, int64_t scale);
/// The quotient, if the division leaves nothing over.
std::optional<Polynomial> divide_exactly(Polynomial dividend, const Polynomial& divisor);

/// Rounds down. The divisor must be positive.
inline int64_t floor_quotient(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

}  // namespace kiln
