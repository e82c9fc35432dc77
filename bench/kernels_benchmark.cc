// Single layers on one thread, each against the FMA peak measured just before it.
//
// Images are channels-last, as they are between the layers of a model. Operations are those of the direct algorithm, so
// a Winograd convolution can pass 100%.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <limits>
#include <random>

#include "entry/compilation.h"
#include "ir/ops/linear.h"
#include "kiln/model.h"
#include "remote/contest/peak.h"
#include "support/temporary_folder.h"

namespace kiln {
namespace {

std::vector<float> random_values(const Ints& shape) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values(volume(to_shape(shape)).value());
  for (float& value : values) value = uniform(random);
  return values;
}

Model compile_layer(Function function) {
  const Module module{std::move(function), {{"x"}}, {{"y"}}};
  const TemporaryFolder folder;
  build_library(prepare_library({{module}}, Compilation(CompileOptions()).plan), folder.path() / "layer.so");
  return Model(folder.path() / "layer.so");
}

/// Times `op(x, weights)`, of which each element takes `depth` multiplications and additions.
void time_layer(benchmark::State& state, std::string_view op, const Ints& input, const Ints& weights, Attrs attrs,
                int64_t depth) {
  Builder builder;
  const Expr x = builder.parameter({DType::kF32, to_shape(input)}, "x");
  const Expr y = builder.call(op, {x, Expr::constant(DType::kF32, weights, random_values(weights))}, std::move(attrs));
  const Model model = compile_layer(builder.finish({y}));

  // A tensor inside a model is aligned to a cache line, and a vector's elements are not.
  struct alignas(64) Line {
    float values[16];
  };
  const std::vector<float> values = random_values(input);
  std::vector<Line> lines(values.size() / 16 + 1);
  std::memcpy(lines.data(), values.data(), values.size() * sizeof(float));
  const std::array inputs{kiln_tensor(model.info().inputs.tensors, lines.data(), nullptr)};

  KilnOptions options = kiln_default_options();
  options.threads = 1;
  Context context(model, options);
  context.run(inputs);
  const double peak = measure_peak_flops(1);
  double total = 0;
  double fastest = std::numeric_limits<double>::infinity();
  for ([[maybe_unused]] auto iteration : state) {
    const auto start = std::chrono::steady_clock::now();
    context.run(inputs);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    total += elapsed.count();
    fastest = std::min(fastest, elapsed.count());
  }

  const auto flops = static_cast<double>(2 * volume(y.shape()).value() * depth);
  const double rate = flops * static_cast<double>(state.iterations()) / total;
  state.counters["GFLOP/s"] = rate / 1e9;
  state.counters["percent_of_peak"] = 100 * rate / peak;
  // The peak is the fastest of many bursts, so on a shared machine this is the figure that compares with it.
  state.counters["fastest_percent_of_peak"] = 100 * flops / fastest / peak;
}

void time_convolution(benchmark::State& state, int64_t size, int64_t in, int64_t out, int64_t window, int64_t stride,
                      int64_t groups) {
  ConvAttrs attrs;
  attrs.strides = Ints{stride, stride};
  attrs.dilations = Ints{1, 1};
  attrs.before = attrs.after = Shape{window / 2, window / 2};
  attrs.groups = groups;
  time_layer(state, "conv", {1, size, size, in}, {out, in / groups, window, window}, Attrs(attrs),
             in / groups * window * window);
}

void conv3x3(benchmark::State& state) {
  time_convolution(state, state.range(0), state.range(1), state.range(2), 3, state.range(3), 1);
}
BENCHMARK(conv3x3)
    ->ArgNames({"size", "in", "out", "stride"})
    ->Args({56, 64, 64, 1})
    ->Args({28, 128, 128, 1})
    ->Args({14, 256, 256, 1})
    ->Args({7, 512, 512, 1})
    ->Args({56, 128, 128, 2})
    ->Args({224, 3, 32, 2});

void conv1x1(benchmark::State& state) {
  time_convolution(state, state.range(0), state.range(1), state.range(2), 1, 1, 1);
}
BENCHMARK(conv1x1)
    ->ArgNames({"size", "in", "out"})
    ->Args({56, 64, 256})
    ->Args({56, 256, 64})
    ->Args({28, 512, 128})
    ->Args({14, 256, 1024})
    ->Args({7, 2048, 512});

void depthwise(benchmark::State& state) {
  const int64_t channels = state.range(1);
  time_convolution(state, state.range(0), channels, channels, state.range(2), state.range(3), channels);
}
BENCHMARK(depthwise)
    ->ArgNames({"size", "channels", "window", "stride"})
    ->Args({112, 32, 3, 1})
    ->Args({112, 96, 3, 2})
    ->Args({14, 384, 3, 1})
    ->Args({14, 672, 5, 1});

void matmul(benchmark::State& state) {
  time_layer(state, "matmul", {state.range(0), state.range(1)}, {state.range(1), state.range(2)}, {}, state.range(1));
}
BENCHMARK(matmul)
    ->ArgNames({"m", "k", "n"})
    ->Args({128, 384, 1536})
    ->Args({197, 1536, 384})
    ->Args({512, 512, 512})
    ->Args({1024, 1024, 1024})
    ->Args({1, 2048, 1000});

}  // namespace
}  // namespace kiln

BENCHMARK_MAIN();
