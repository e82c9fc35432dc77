#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/diagnostic.h"

namespace kiln {

struct DimNode;

/// An int64 expression over named symbols: a size, an index, or a condition (0 or 1).
///
/// Dims are kept in a normal form (sums of products of atoms), so `(h + 2 - 3) / 1 + 1 == h` holds structurally.
/// Arithmetic that overflows throws an Error.
class Dim {
 public:
  enum class Kind : uint8_t { kStatic, kSymbol, kAdd, kMul, kFloorDiv, kMin, kMax, kEqual, kLess, kSelect };
  static constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  static constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
  /// The most elements that a tensor holds, and so the largest size of an axis: kernels index with 32 bits.
  static constexpr int64_t kMaxExtent = std::numeric_limits<int32_t>::max();

  Dim() = default;
  Dim(int64_t value) : value_(value) {}  // NOLINT(google-explicit-constructor)
  explicit Dim(std::shared_ptr<const DimNode> node);
  /// Symbols of one name are one symbol. Whoever defines it at run time keeps it within the bounds.
  static Dim symbol(std::string name, int64_t lower = 0, int64_t upper = kMaxExtent);

  [[nodiscard]] bool is_static() const { return node_ == nullptr; }
  [[nodiscard]] bool is(int64_t value) const { return is_static() && value_ == value; }
  /// Throws InternalError unless static.
  [[nodiscard]] int64_t value() const;
  [[nodiscard]] int64_t value_or(int64_t guess) const { return is_static() ? value_ : guess; }
  /// Bounds that hold for every value of the symbols.
  [[nodiscard]] int64_t lower_bound() const;
  [[nodiscard]] int64_t upper_bound() const;

  /// The expression as a tree. kAdd, kMul, kMin and kMax have two or more operands, kSelect three.
  [[nodiscard]] Kind kind() const;
  [[nodiscard]] std::vector<Dim> operands() const;
  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] std::vector<Dim> symbols() const;
  /// Replaces each symbol for which `replacement` gives a value.
  [[nodiscard]] Dim substitute(const std::function<std::optional<Dim>(const Dim&)>& replacement) const;

  [[nodiscard]] size_t hash() const;
  [[nodiscard]] const DimNode* node() const { return node_.get(); }
  /// Structural: false means "not known to be equal". `equal` builds the run-time comparison.
  bool operator==(const Dim& other) const;

 private:
  std::shared_ptr<const DimNode> node_;
  int64_t value_ = 0;
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
/// Division and remainder by zero give zero.
Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
Dim trunc_div(const Dim& a, const Dim& b);
Dim floor_mod(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
Dim clamp(const Dim& x, const Dim& low, const Dim& high);

Dim equal(const Dim& a, const Dim& b);
Dim less(const Dim& a, const Dim& b);
Dim less_equal(const Dim& a, const Dim& b);
Dim negation(const Dim& condition);
Dim both(const Dim& a, const Dim& b);
Dim either(const Dim& a, const Dim& b);
Dim select(const Dim& condition, const Dim& if_true, const Dim& if_false);

std::string to_string(const Dim& dim);
std::ostream& operator<<(std::ostream& out, const Dim& dim);
std::istream& operator>>(std::istream& in, Dim& dim);

}  // namespace kiln

KILN_FORMATTABLE(kiln::Dim);

template <>
struct std::hash<kiln::Dim> {
  size_t operator()(const kiln::Dim& dim) const { return dim.hash(); }
};
