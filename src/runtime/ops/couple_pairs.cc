// The second method of Wu, Lin and Weng, "Probability estimates for multi-class classification by pairwise coupling":
// the p that sums to 1 and minimises p' Q p. It starts and stops as LIBSVM does, whose answers users compare with.
#include <algorithm>
#include <cmath>

#include "runtime/host_interface.h"

namespace kiln::runtime {
namespace {

constexpr int kMostSweeps = 100;
constexpr double kTolerance = 0.005;

void fill_quadratic(const float* pairs, int64_t n, double* q) {
  std::fill_n(q, n * n, 0);
  for (int64_t first = 0; first < n; ++first) {
    for (int64_t second = first + 1; second < n; ++second) {
      const double wins = *pairs++, loses = 1 - wins;
      q[first * n + first] += loses * loses;
      q[second * n + second] += wins * wins;
      q[first * n + second] = q[second * n + first] = -wins * loses;
    }
  }
}

double dot(const double* a, const double* b, int64_t n) {
  double sum = 0;
  for (int64_t i = 0; i < n; ++i) sum += a[i] * b[i];
  return sum;
}

/// At the minimum, each element of `slope`, which is Q p, equals p' Q p.
void minimise(const double* q, int64_t n, double* p, double* slope) {
  std::fill_n(p, n, 1 / static_cast<double>(n));
  for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
    for (int64_t i = 0; i < n; ++i) slope[i] = dot(q + i * n, p, n);
    const double level = dot(p, slope, n), limit = kTolerance / static_cast<double>(n);
    if (std::all_of(slope, slope + n, [&](double each) { return std::abs(each - level) < limit; })) return;
    for (int64_t i = 0; i < n; ++i) {
      const double step = (dot(p, slope, n) - slope[i]) / q[i * n + i];
      p[i] += step;
      for (int64_t j = 0; j < n; ++j) {
        p[j] /= 1 + step;
        slope[j] = (slope[j] + step * q[i * n + j]) / (1 + step);
      }
    }
  }
}

}  // namespace

KILN_RUNTIME_OP(couple_pairs) {
  const Tensor& x = call.inputs[0];
  const int64_t rows = x.shape[0], n = call.integers[0];
  auto* const result = call.result<float>(0, {rows, n});
  if (result == nullptr) return false;
  auto* const q = call.temporary<double>((n + 2) * n);
  if (q == nullptr) return false;
  double* const p = q + n * n;
  for (int64_t row = 0; row < rows; ++row) {
    fill_quadratic(x.as<float>() + row * x.shape[1], n, q);
    minimise(q, n, p, p + n);
    std::copy_n(p, n, result + row * n);
  }
  return true;
}

}  // namespace kiln::runtime
