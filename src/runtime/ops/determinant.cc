#include <algorithm>
#include <cmath>

#include "runtime/host_interface.h"

namespace kiln::runtime {
namespace {

/// Gaussian elimination with partial pivoting, in place.
double eliminate(double* matrix, int64_t n) {
  double product = 1;
  for (int64_t k = 0; k < n; ++k) {
    double* top = matrix + k * n;
    double* pivot = top;
    for (double* row = top + n; row < matrix + n * n; row += n) {
      if (std::abs(row[k]) > std::abs(pivot[k]) || std::isnan(row[k])) pivot = row;
    }
    if (pivot != top) {
      std::swap_ranges(top + k, top + n, pivot + k);
      product = -product;
    }
    product *= top[k];
    if (top[k] == 0) continue;
    for (double* row = top + n; row < matrix + n * n; row += n) {
      const double factor = row[k] / top[k];
      for (int64_t column = k + 1; column < n; ++column) row[column] -= factor * top[column];
    }
  }
  return product;
}

}  // namespace

KILN_RUNTIME_OP(determinant) {
  const Tensor& x = call.inputs[0];
  const int64_t n = x.shape[x.rank - 1];
  const Tensor result = {call.result_storage(0, x.shape, x.rank - 2), x.shape, x.rank - 2, x.dtype};
  if (result.data == nullptr) return false;
  const int64_t count = result.count();
  if (count == 0) return true;
  auto* matrix = call.temporary<double>(n * n);
  if (matrix == nullptr) return false;
  for (int64_t i = 0; i < count; ++i) {
    std::copy_n(x.as<double>() + i * n * n, n * n, matrix);
    result.as<double>()[i] = eliminate(matrix, n);
  }
  return true;
}

}  // namespace kiln::runtime
