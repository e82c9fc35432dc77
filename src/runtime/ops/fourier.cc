// Stockham's transform, on two lines at once. A length with a large prime factor goes through Bluestein's convolution,
// whose length is a power of two.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "runtime/host_interface.h"

namespace kiln::runtime {
namespace {

/// An element of each of two lines.
using Pair = double __attribute__((vector_size(16)));

/// std::complex multiplies through a helper of the compiler's own runtime, which a model does not link.
struct Complex {
  Pair re, im;

  Complex operator+(Complex other) const { return {re + other.re, im + other.im}; }
  Complex operator-(Complex other) const { return {re - other.re, im - other.im}; }
  Complex operator*(Complex other) const { return {re * other.re - im * other.im, re * other.im + im * other.re}; }
  [[nodiscard]] Complex conjugate() const { return {re, -im}; }
};

/// exp(-2 pi i part / whole).
Complex root_of_unity(int64_t part, int64_t whole) {
  const double angle = -2 * std::numbers::pi * static_cast<double>(part) / static_cast<double>(whole);
  const double re = std::cos(angle), im = std::sin(angle);
  return {{re, re}, {im, im}};
}

/// A larger prime costs more steps for each sample than Bluestein's method does.
constexpr int64_t kLargestRadix = 31;

/// The next factor to take out of `n`, or 0 if all are too large.
int64_t radix_of(int64_t n) {
  if (n % 4 == 0) return 4;
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    if (n % radix == 0) return radix;
  }
  return 0;
}

bool has_small_factors(int64_t n) {
  while (n > 1 && radix_of(n) != 0) n /= radix_of(n);
  return n == 1;
}

/// The forward transform of a length that has small factors.
struct Stockham {
  int64_t length;
  /// The powers of the root of unity of that length.
  const Complex* roots;

  /// Gives whichever of the two holds the result.
  Complex* run(Complex* line, Complex* spare) const {
    for (int64_t stride = 1, radix = 0; stride < length; stride *= radix) {
      radix = radix_of(length / stride);
      const int64_t apart = length / radix;
      for (int64_t first = 0; first < apart; first += stride) {
        const Complex* from = line + first;
        Complex* to = spare + first * radix;
        if (radix == 4) {
          butterflies_of_four(from, to, stride, first);
        } else {
          butterflies(from, to, stride, first, radix);
        }
      }
      std::swap(line, spare);
    }
    return line;
  }

 private:
  void butterflies_of_four(const Complex* from, Complex* to, int64_t stride, int64_t power) const {
    const int64_t apart = length / 4;
    for (int64_t i = 0; i < stride; ++i) {
      const Complex a = from[i], b = from[i + apart], c = from[i + 2 * apart], d = from[i + 3 * apart];
      const Complex even_sum = a + c, even_gap = a - c, odd_sum = b + d;
      const Complex turned = {b.im - d.im, d.re - b.re};
      to[i] = even_sum + odd_sum;
      to[i + stride] = twiddled(even_gap + turned, power);
      to[i + 2 * stride] = twiddled(even_sum - odd_sum, 2 * power);
      to[i + 3 * stride] = twiddled(even_gap - turned, 3 * power);
    }
  }

  void butterflies(const Complex* from, Complex* to, int64_t stride, int64_t power, int64_t radix) const {
    const int64_t apart = length / radix;
    for (int64_t i = 0; i < stride; ++i) {
      if (radix == 2) {
        to[i] = from[i] + from[i + apart];
        to[i + stride] = twiddled(from[i] - from[i + apart], power);
        continue;
      }
      for (int64_t q = 0; q < radix; ++q) {
        Complex sum = from[i];
        for (int64_t r = 1, turn = 0; r < radix; ++r) {
          turn += turn + q < radix ? q : q - radix;
          sum = sum + twiddled(from[i + r * apart], turn * apart);
        }
        to[i + q * stride] = twiddled(sum, q * power);
      }
    }
  }

  [[nodiscard]] Complex twiddled(Complex value, int64_t power) const {
    return power == 0 ? value : value * roots[power];
  }
};

/// The forward transform of any length.
class Transform {
 public:
  explicit Transform(int64_t length) : length_(length), inner_{length, nullptr} {
    if (!has_small_factors(length)) inner_.length = std::bit_ceil<uint64_t>(2 * length - 1);
  }

  /// Of the tables, and of the room that `run` needs.
  [[nodiscard]] int64_t table_size() const { return convolves() ? 2 * inner_.length + length_ : length_; }
  [[nodiscard]] int64_t room_size() const { return 2 * inner_.length; }

  void fill_tables(Complex* tables, Complex* room) {
    const int64_t size = inner_.length;
    for (int64_t k = 0; k < size; ++k) tables[k] = root_of_unity(k, size);
    inner_.roots = tables;
    if (!convolves()) return;
    filter_ = tables + size;
    chirp_ = filter_ + size;
    std::fill_n(room, size, Complex{});
    const double share = 1 / static_cast<double>(size);
    for (int64_t k = 0; k < length_; ++k) {
      chirp_[k] = root_of_unity(k * k % (2 * length_), 2 * length_);
      room[k] = room[(size - k) % size] = {chirp_[k].re * share, chirp_[k].im * -share};
    }
    std::copy_n(inner_.run(room, room + size), size, filter_);
  }

  /// Takes the line at the start of `room`, and gives where in that the result is.
  const Complex* run(Complex* room) const {
    const int64_t size = inner_.length;
    if (!convolves()) return inner_.run(room, room + size);
    for (int64_t k = 0; k < size; ++k) room[k] = k < length_ ? room[k] * chirp_[k] : Complex{};
    const Complex* spectrum = inner_.run(room, room + size);
    for (int64_t k = 0; k < size; ++k) room[k] = (spectrum[k] * filter_[k]).conjugate();
    const Complex* convolved = inner_.run(room, room + size);
    for (int64_t k = 0; k < length_; ++k) room[k] = convolved[k].conjugate() * chirp_[k];
    return room;
  }

 private:
  [[nodiscard]] bool convolves() const { return inner_.length != length_; }

  int64_t length_;
  Stockham inner_;
  Complex *filter_ = nullptr, *chirp_ = nullptr;
};

}  // namespace

// The integer says whether the exponent is positive.
KILN_RUNTIME_OP(fourier) {
  const Tensor& x = call.inputs[0];
  auto* result = static_cast<double*>(call.result_storage(0, x.shape, x.rank));
  if (result == nullptr) return false;
  if (x.count() == 0) return true;
  const int64_t n = x.shape[1], inner = x.shape[2], lines = x.shape[0] * inner, pairs = (lines + 1) / 2;
  const int parts = call.parts_for(pairs, 4 * x.count());
  Transform transform(n);
  auto* tables = call.temporary<Complex>(transform.table_size());
  auto* rooms = call.temporary<Complex>(parts * transform.room_size());
  if (tables == nullptr || rooms == nullptr) return false;
  transform.fill_tables(tables, rooms);

  // With the real and imaginary parts exchanged, the forward transform is the inverse one.
  const int re = call.integers[0] != 0 ? 1 : 0, im = 1 - re;
  const auto start_of = [&](int64_t line) { return 2 * (line / inner * n * inner + line % inner); };
  call.in_parts(parts, pairs, [&](int part, int64_t pair) {
    Complex* room = rooms + part * transform.room_size();
    const int64_t first = start_of(2 * pair), second = start_of(std::min(2 * pair + 1, lines - 1)), step = 2 * inner;
    const double *a = x.as<double>() + first, *b = x.as<double>() + second;
    for (int64_t k = 0, at = 0; k < n; ++k, at += step) room[k] = {{a[at + re], b[at + re]}, {a[at + im], b[at + im]}};
    const Complex* spectrum = transform.run(room);
    for (int64_t k = 0, at = 0; k < n; ++k, at += step) {
      result[first + at + re] = spectrum[k].re[0];
      result[first + at + im] = spectrum[k].im[0];
      result[second + at + re] = spectrum[k].re[1];
      result[second + at + im] = spectrum[k].im[1];
    }
  });
  return true;
}

}  // namespace kiln::runtime
