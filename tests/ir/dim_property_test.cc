// Random expressions are built as Dims and, beside that, computed on plain integers at several points.

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <random>
#include <sstream>

#include "ir/dim.h"

namespace kiln {
namespace {

constexpr int kPoints = 12;

/// An expression, and its value at each point. There is none where it divides by zero or grows large.
struct Sample {
  Dim dim;
  std::array<std::optional<int64_t>, kPoints> values;
};

int64_t floored(int64_t a, int64_t b) {
  return std::llround(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

struct Operation {
  Dim (*on_dims)(const Dim&, const Dim&);
  int64_t (*on_numbers)(int64_t, int64_t);
  bool divides = false;
};

const std::vector<Operation> kOperations = {
    {operator+, [](int64_t a, int64_t b) { return a + b; }},
    {operator-, [](int64_t a, int64_t b) { return a - b; }},
    {operator*, [](int64_t a, int64_t b) { return a * b; }},
    {floor_div, floored, true},
    {ceil_div, [](int64_t a, int64_t b) { return -floored(-a, b); }, true},
    {trunc_div, [](int64_t a, int64_t b) { return a / b; }, true},
    {floor_mod, [](int64_t a, int64_t b) { return a - b * floored(a, b); }, true},
    {min, [](int64_t a, int64_t b) { return std::min(a, b); }},
    {max, [](int64_t a, int64_t b) { return std::max(a, b); }},
    {equal, [](int64_t a, int64_t b) -> int64_t { return a == b ? 1 : 0; }},
    {less, [](int64_t a, int64_t b) -> int64_t { return a < b ? 1 : 0; }},
    {less_equal, [](int64_t a, int64_t b) -> int64_t { return a <= b ? 1 : 0; }},
    {both, [](int64_t a, int64_t b) -> int64_t { return a != 0 && b != 0 ? 1 : 0; }},
    {either, [](int64_t a, int64_t b) -> int64_t { return a != 0 || b != 0 ? 1 : 0; }},
};

class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {
    for (const Dim& symbol : {Dim::symbol("a"), Dim::symbol("b", 1, 9), Dim::symbol("c", -6, 6),
                              Dim::symbol("d", Dim::kLowest, Dim::kHighest)}) {
      Sample& sample = pool_.emplace_back(Sample{symbol, {}});
      for (auto& value : sample.values) {
        value = between(std::max<int64_t>(symbol.lower_bound(), -12), std::min<int64_t>(symbol.upper_bound(), 12));
      }
    }
  }

  Sample next() {
    Sample sample = between(0, 6) == 0 ? choice() : binary();
    if (!sample.dim.is_static()) pool_.push_back(sample);
    return sample;
  }

  [[nodiscard]] Dim evaluate(const Dim& dim, int point) const {
    return dim.substitute([&](const Dim& symbol) { return pool_.at(symbol.name()[0] - 'a').values[point]; });
  }

 private:
  int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(random_); }

  Sample pick(bool may_be_constant) {
    if (!may_be_constant || between(0, 1) == 0) return pool_[between(0, std::ssize(pool_) - 1)];
    Sample constant{between(-4, 6), {}};
    constant.values.fill(constant.dim.value());
    return constant;
  }

  Sample binary() {
    const Operation& operation = kOperations[between(0, between(0, 1) == 0 ? 8 : std::ssize(kOperations) - 1)];
    Sample a = pick(false);
    Sample b = pick(true);
    if (between(0, 3) == 0) std::swap(a, b);
    Sample result{operation.on_dims(a.dim, b.dim), {}};
    for (int i = 0; i < kPoints; ++i) {
      if (!a.values[i] || !b.values[i] || (operation.divides && b.values[i] == 0)) continue;
      const int64_t value = operation.on_numbers(*a.values[i], *b.values[i]);
      if (std::abs(value) < 100'000) result.values[i] = value;
    }
    return result;
  }

  Sample choice() {
    const std::array parts = {pick(false), pick(true), pick(true)};
    Sample result{select(parts[0].dim, parts[1].dim, parts[2].dim), {}};
    for (int i = 0; i < kPoints; ++i) {
      if (!parts[0].values[i] || !parts[1].values[i] || !parts[2].values[i]) continue;
      result.values[i] = parts[parts[0].values[i] != 0 ? 1 : 2].values[i];
    }
    return result;
  }

  std::mt19937 random_;
  std::vector<Sample> pool_;
};

void for_each_sample(const std::function<void(const Generator&, const Sample&)>& check) {
  for (unsigned seed = 0; seed < 500 && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Generator generator(seed);
    for (int i = 0; i < 20; ++i) check(generator, generator.next());
  }
}

TEST(DimProperty, SimplifyingKeepsTheValueAndBoundsHoldIt) {
  for_each_sample([](const Generator& generator, const Sample& sample) {
    for (int point = 0; point < kPoints; ++point) {
      const std::optional<int64_t> value = sample.values[point];
      if (!value) continue;
      ASSERT_EQ(generator.evaluate(sample.dim, point), *value) << sample.dim;
      ASSERT_LE(sample.dim.lower_bound(), *value) << sample.dim;
      ASSERT_GE(sample.dim.upper_bound(), *value) << sample.dim;
    }
  });
}

TEST(DimProperty, TextReadsBack) {
  for_each_sample([](const Generator& /*generator*/, const Sample& sample) {
    std::stringstream text;
    text << sample.dim;
    Dim read;
    ASSERT_TRUE(text >> read) << sample.dim;
    ASSERT_EQ(read, sample.dim);
  });
}

}  // namespace
}  // namespace kiln
