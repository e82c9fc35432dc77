#include "topi/cpu/winograd_transform.h"

#include <algorithm>
#include <cmath>

namespace kiln::topi {
namespace {

using Row = std::vector<double>;

/// The coefficients, lowest first, of the product of (x - root) over all roots but the one at `skipped`.
Row product_of_roots(const Row& roots, size_t skipped) {
  Row product(roots.size() + 1, 0);
  product[0] = 1;
  for (size_t i = 0; i < roots.size(); ++i) {
    if (i == skipped) continue;
    for (size_t power = product.size(); power-- > 0;)
      product[power] = (power > 0 ? product[power - 1] : 0) - roots[i] * product[power];
  }
  return product;
}

/// The coefficients of these transforms are all whole. An unsigned type takes a negative one modulo its range.
Value coefficient(Halide::Type type, double whole) {
  return Halide::Internal::make_const(type, static_cast<int64_t>(whole));
}

/// The sum of row[i] * values[i] over every `step`th i from `first`. A term with the factor 1 goes first, so that each
/// other term takes one instruction.
Value combine(const Row& row, const std::vector<Value>& values, size_t first = 0, size_t step = 1) {
  std::vector<size_t> terms;
  for (size_t i = first; i < row.size(); i += step) {
    if (row[i] != 0) terms.push_back(i);
  }
  std::ranges::sort(terms, {}, [&](size_t i) { return std::pair(row[i] != 1, i); });
  Value sum;
  for (const size_t i : terms) {
    const Value term = row[i] == 1 ? values[i] : values[i] * coefficient(values[i].type(), row[i]);
    sum = !sum.defined() ? term : row[i] == -1 ? sum - values[i] : sum + term;
  }
  return sum;
}

}  // namespace

WinogradTransform::WinogradTransform(int64_t outputs, int64_t taps) : output_(outputs) {
  const int64_t points = outputs + taps - 1;
  Row roots{0, 1, -1, 2, -2};
  ensure(points >= 4 && points <= 6, "no Winograd transform has that size");
  roots.resize(points - 1);
  for (size_t i = 0; i <= roots.size(); ++i) {
    const bool at_infinity = i == roots.size();
    input_.push_back(product_of_roots(roots, i));
    double scale = 1;
    for (size_t j = 0; !at_infinity && j < roots.size(); ++j) scale *= j == i ? 1 : roots[i] - roots[j];
    const auto power = [&](int64_t exponent, int64_t count) {
      return at_infinity ? static_cast<double>(exponent == count - 1) : std::pow(roots[i], exponent);
    };
    Row& weights = weight_.emplace_back();
    for (int64_t tap = 0; tap < taps; ++tap) weights.push_back(power(tap, taps) / scale);
    for (int64_t output = 0; output < outputs; ++output) output_[output].push_back(power(output, outputs));
  }
}

std::vector<Value> WinogradTransform::transform_weights(const std::vector<Value>& taps) const {
  std::vector<Value> result;
  for (Row row : weight_) {
    // Each row is whole numbers times its first that is not zero.
    const double scale = *std::ranges::find_if(row, [](double factor) { return factor != 0; });
    for (double& factor : row) factor = std::round(factor / scale);
    result.push_back(combine(row, taps) * static_cast<float>(scale));
  }
  return result;
}

std::vector<Value> WinogradTransform::transform_input(const std::vector<Value>& inputs) const {
  std::vector<Value> result;
  while (std::ssize(result) < points()) {
    const Row& row = input_[result.size()];
    if (!starts_pair(std::ssize(result)) || points() % 2 == 1) {
      result.push_back(combine(row, inputs));
      continue;
    }
    // The odd terms are divided by their last factor, which then fuses with the final addition.
    const double factor = row[points() - 3];
    Row odd_row = row;
    for (double& coefficient : odd_row) coefficient /= factor;
    const Value even = combine(row, inputs, 0, 2);
    const Value odd = combine(odd_row, inputs, 1, 2);
    result.push_back(combine({1, factor}, {even, odd}));
    result.push_back(combine({1, -factor}, {even, odd}));
  }
  return result;
}

std::vector<Value> WinogradTransform::transform_output(const std::vector<Value>& products) const {
  std::vector<Value> sums = products;
  std::vector<Value> differences = products;
  for (int64_t i = 0; i < points(); ++i) {
    if (!starts_pair(i)) continue;
    sums[i] = products[i] + products[i + 1];
    differences[i] = products[i] - products[i + 1];
  }
  std::vector<Value> result;
  for (Row row : output_) {
    for (int64_t i = 0; i < points(); ++i) {
      if (starts_pair(i)) row[i + 1] = 0;
    }
    result.push_back(combine(row, result.size() % 2 == 0 ? sums : differences));
  }
  return result;
}

}  // namespace kiln::topi
