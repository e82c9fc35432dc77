#include <cmath>
#include <numbers>

#include "runtime/host_interface.h"

namespace kiln::runtime {
namespace {

/// std::complex multiplies through a helper of the compiler's own runtime, which a model does not link.
struct Complex {
  double re, im;

  Complex operator+(Complex other) const { return {re + other.re, im + other.im}; }
  Complex operator-(Complex other) const { return {re - other.re, im - other.im}; }
  Complex operator*(Complex other) const { return {re * other.re - im * other.im, re * other.im + im * other.re}; }
};

int64_t least_factor(int64_t n) {
  for (int64_t factor = 2; factor * factor <= n; ++factor) {
    if (n % factor == 0) return factor;
  }
  return n;
}

/// Mixed-radix Cooley-Tukey. It takes the length times the sum of the length's prime factors.
struct Transform {
  int64_t length;
  /// The powers of the root of unity of that length.
  const Complex* roots;
  Complex* scratch;

  /// Transforms `n` elements that lie `stride` apart. Recurses once for each prime factor of `n`.
  void run(const Complex* from, int64_t stride, int64_t n, Complex* to) const {
    if (n == 1) {
      *to = *from;
      return;
    }
    const int64_t radix = least_factor(n);
    const int64_t part = n / radix;
    for (int64_t r = 0; r < radix; ++r) run(from + r * stride, stride * radix, part, to + r * part);
    const int64_t root_step = length / n;
    for (int64_t k = 0; k < part; ++k) {
      for (int64_t r = 0; r < radix; ++r) scratch[r] = to[r * part + k] * roots[r * k * root_step];
      butterfly(radix, root_step * part, to + k, part);
    }
  }

  /// The direct transform of the first `radix` elements of `scratch`.
  void butterfly(int64_t radix, int64_t root_step, Complex* to, int64_t stride) const {
    if (radix == 2) {
      to[0] = scratch[0] + scratch[1];
      to[stride] = scratch[0] - scratch[1];
      return;
    }
    for (int64_t q = 0; q < radix; ++q) {
      Complex sum = scratch[0];
      for (int64_t r = 1, power = 0; r < radix; ++r) {
        power += power + q < radix ? q : q - radix;
        sum = sum + scratch[r] * roots[power * root_step];
      }
      to[q * stride] = sum;
    }
  }
};

}  // namespace

// The integer says whether the exponent is positive.
KILN_RUNTIME_OP(fourier) {
  const Tensor& x = call.inputs[0];
  auto* result = static_cast<Complex*>(call.result_storage(0, x.shape, x.rank));
  if (result == nullptr) return false;
  if (x.count() == 0) return true;
  const int64_t n = x.shape[1];
  const int64_t inner = x.shape[2];
  auto* roots = call.temporary<Complex>(3 * n);
  if (roots == nullptr) return false;
  Complex* line = roots + n;
  const double angle = (call.integers[0] != 0 ? 2 : -2) * std::numbers::pi / static_cast<double>(n);
  for (int64_t k = 0; k < n; ++k) {
    roots[k] = {std::cos(angle * static_cast<double>(k)), std::sin(angle * static_cast<double>(k))};
  }

  const Transform transform = {n, roots, line + n};
  for (int64_t i = 0; i < x.shape[0] * inner; ++i) {
    const int64_t first = i / inner * n * inner + i % inner;
    transform.run(x.as<Complex>() + first, inner, n, line);
    for (int64_t k = 0; k < n; ++k) result[first + k * inner] = line[k];
  }
  return true;
}

}  // namespace kiln::runtime
