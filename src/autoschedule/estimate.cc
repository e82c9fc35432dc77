#include "autoschedule/estimate.h"

#include <algorithm>

namespace kiln::autoschedule {
namespace {

constexpr int64_t kTypical = 256;

double evaluated(const Dim& size, const std::function<int64_t(const Dim&)>& guess) try {
  const Dim value = size.substitute([&](const Dim& symbol) -> std::optional<Dim> {
    return std::clamp(guess(symbol), symbol.lower_bound(), symbol.upper_bound());
  });
  return static_cast<double>(std::max<int64_t>(value.value_or(kTypical), 1));
} catch (const Error&) {
  return static_cast<double>(Dim::kMaxExtent);
}

int64_t guess_for(const Pipeline& pipeline, const Dim& symbol) {
  constexpr double kElements = 1 << 18, kFewest = 8, kMost = 1 << 16;
  const auto mentions = [&](const Dim& size) { return std::ranges::count(size.symbols(), symbol) > 0; };
  const auto leads = [&](const BufferDefinition& buffer) { return buffer.type.rank() > 0 && mentions(buffer.type[0]); };
  double largest = 0;
  for (const std::vector<BufferDefinition>* buffers : {&pipeline.inputs(), &pipeline.outputs()}) {
    for (const BufferDefinition& buffer : *buffers) {
      const Shape& shape = buffer.type.shape;
      if (!shape.empty() && std::any_of(shape.begin() + 1, shape.end(), mentions)) return kTypical;
      if (shape.empty() || shape[0] != symbol) continue;
      largest = std::max(largest, evaluated(volume(shape), [&](const Dim& s) { return s == symbol ? 1 : kTypical; }));
    }
  }
  if (largest == 0 || std::ranges::none_of(pipeline.outputs(), leads)) return kTypical;
  const double count = kElements / largest;
  return count < kFewest ? 1 : static_cast<int64_t>(std::min(count, kMost));
}

}  // namespace

double estimate(const Pipeline& pipeline, const Dim& size) {
  if (size.is_static()) return static_cast<double>(std::max<int64_t>(size.value(), 1));
  // Where the guesses cancel, as in `n - m`, or take a select's empty side, they say nothing.
  if (evaluated(size, [](const Dim&) { return kTypical; }) == 1)
    return static_cast<double>(std::clamp<int64_t>(size.upper_bound(), 1, kTypical));
  return evaluated(size, [&](const Dim& symbol) { return guess_for(pipeline, symbol); });
}

}  // namespace kiln::autoschedule
