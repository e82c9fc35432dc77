// What becomes of a GPU's schedule, read from its OpenCL C. tests/python/test_gpu_schedules.py runs such code.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <regex>

#include "codegen/gpu/kernel.h"

namespace kiln {
namespace {

using testing::HasSubstr;
using testing::Not;

/// out[m, n] = sum over k of left[m, k] * right[k, n], where `left` and `right` copy the inputs.
class Product {
 public:
  explicit Product(const std::string& trace, const Dim& rows = 64) : schedule_(pipeline_, parse_trace(trace, "trace")) {
    const Axes axes{{"m", rows}, {"n", 64}};
    const Tensor left = pipeline_.map("left", DType::kF32, {{"m", rows}, {"k", 512}}, input({rows, 512}));
    const Tensor right = pipeline_.map("right", DType::kF32, {{"k", 512}, {"n", 64}}, input({512, 64}));
    const auto step = [&](const Value& so_far, const Indices& at, const Indices& k) {
      return so_far + left({at[0], k[0]}) * right({k[0], at[1]});
    };
    pipeline_.output("out", pipeline_.reduce("sum", DType::kF32, axes, {{"k", 512}}, 0, step), {64, 1}, axes);
    schedule_.finish();
    const gpu::ScheduledKernel code(pipeline_, schedule_.steps(), std::vector<KernelBuffer>(3), {},
                                    Target::parse("opencl"));
    code.describe(kernel);
    source = code.source("product", false);
  }

  [[nodiscard]] int64_t count(const std::string& pattern) const {
    const std::regex wanted(pattern);
    return std::distance(std::sregex_iterator(source.begin(), source.end(), wanted), {});
  }

  Kernel kernel;
  std::string source;

 private:
  Tensor input(const Shape& shape) { return pipeline_.input({DType::kF32, shape}, dense_strides(shape)); }

  Pipeline pipeline_;
  Schedule schedule_;
};

std::string tile(const std::string& stage, int each = 4) {
  return fmt::format("{0}: split m by {1} -> row m\n{0}: split n by 4 -> column n\n", stage, each);
}

std::string bound(const std::string& stage) {
  return fmt::format("{0}: bind row to thread\n{0}: bind column to thread\n{0}: unroll m n\n", stage);
}

std::string loaded_together(const std::string& stage, const std::string& first, const std::string& second) {
  return fmt::format("{0}: compute_at sum.steps\n{0}: bind {1} to thread\n{0}: bind {2} to thread\n", stage, first,
                     second);
}

std::string tiled(int rows_of_out = 4) {
  return "out: split m by 32 -> top m\nout: split n by 32 -> side n\n" + tile("out", rows_of_out) +
         "out: reorder top side row column m n\nout: bind top to block\nout: bind side to block\n" + bound("out") +
         "sum: compute_at out.side\n" + tile("sum.initial") + "sum.initial: reorder row column m n\n" +
         bound("sum.initial") + tile("sum") + "sum: split k by 8 -> steps k\nsum: reorder steps row column k m n\n" +
         bound("sum") + loaded_together("left", "m", "k") + loaded_together("right", "k", "n");
}

constexpr const char* kInRegisters = "sum: store_in registers\n";

std::string error_of(const std::string& trace) {
  try {
    const Product product(trace);
  } catch (const Error& fault) {
    return fault.what();
  }
  return "no error";
}

TEST(GpuLowering, ATiledProductKeepsSumsInRegistersAndOperandsInSharedMemory) {
  const Product product(tiled() + kInRegisters);
  ASSERT_EQ(product.kernel.launches.size(), 1);
  EXPECT_TRUE(product.kernel.launches[0].blocks.is(4));
  EXPECT_EQ(product.kernel.launches[0].threads, 256);
  EXPECT_EQ(product.count(R"(local float (left|right)_\d+\[256\])"), 2) << product.source;
  EXPECT_EQ(product.count(R"(\n  float sum_\d+\[turns\]\[16\])"), 1) << product.source;
  // One before the operands are overwritten, and one before they are read.
  EXPECT_EQ(product.count("barrier"), 2) << product.source;
}

TEST(GpuLowering, ABlocksStageIsSharedUnlessItAsksForRegisters) {
  const Product product(tiled());
  EXPECT_EQ(product.count(R"(local float sum_\d+\[1024\])"), 1) << product.source;
  EXPECT_GT(product.count("barrier"), 2);
}

TEST(GpuLowering, EachDefinitionThatIsComputedWholeIsALaunch) {
  const Dim rows = Dim::symbol("rows");
  const Product product("out: bind m to block\nout: bind n to thread\nsum: bind m to block\n", rows);
  const std::vector<Launch>& launches = product.kernel.launches;
  ASSERT_EQ(launches.size(), 5);
  EXPECT_TRUE(launches[2].blocks.is(1));
  EXPECT_EQ(launches[3].blocks, rows);
  EXPECT_EQ(launches[4].threads, 64);
  ASSERT_EQ(product.kernel.buffers.size(), 3);
  EXPECT_EQ(product.kernel.buffers[0].value.shape(), (Shape{rows, 512}));
  EXPECT_THAT(product.source, Not(HasSubstr("barrier")));
}

TEST(GpuLowering, TheCodeIsTheSameEachTime) { EXPECT_EQ(Product(tiled()).source, Product(tiled()).source); }

TEST(GpuLowering, RegistersMustBelongToOneThread) {
  EXPECT_THAT(error_of(tiled(2) + kInRegisters), HasSubstr("several threads need one element of sum"));
  const std::string rolled = std::regex_replace(tiled(), std::regex("sum: unroll m n\n"), "");
  EXPECT_THAT(error_of(rolled + kInRegisters), HasSubstr("not at constant places"));
}

TEST(GpuLowering, ATileThatIsCutShortStillFitsInRegisters) {
  // With 6 rows, only the first row of threads has a third and a fourth.
  for (const int rows : {1, 5, 6, 31})
    EXPECT_EQ(Product(tiled() + kInRegisters, rows).count(R"(local float sum)"), 0) << rows;
}

TEST(GpuLowering, AMisuseNamesItsCause) {
  const std::string rows = "out: bind m to block\nout: bind n to thread\n";
  const std::pair<std::string, const char*> misuses[] = {
      {"out: bind m to warp", "cannot be bound to \"warp\""},
      {"sum: bind k to thread", "threads would race"},
      {"out: parallel m", "bind m to block"},
      {"out: bind m to thread\nout: bind n to thread", "4,096 threads, and its limit is 1,024"},
      {rows + "sum: compute_at out.m\nsum: bind n to block", "computed within one block"},
      {rows + "sum: compute_at out.n\nsum: bind n to thread", "computed within one thread"},
      {rows + "sum: compute_at out.n\nsum: store_in shared", "computed within one thread"},
      {rows + "sum: compute_at out.m\nsum: store_in stack", "no memory named \"stack\""},
      {"sum: store_in shared", "lies in the GPU's main memory"},
      {rows + "sum: compute_at out.m\nright: compute_at out.m\nright: bind n to thread",
       "shared memory would hold 131,328 bytes"},
      {rows + "sum: compute_at out.n\nleft: compute_at out.n\nright: compute_at out.n",
       "own memory would hold 4,112 bytes"},
  };
  for (const auto& [trace, words] : misuses) EXPECT_THAT(error_of(trace), HasSubstr(words)) << trace;
}

TEST(GpuLowering, TheCpuRefusesAGpusSteps) {
  for (const char* trace : {"out: bind m to block", "sum: store_in shared"})
    EXPECT_THROW(refuse_gpu_steps(parse_trace(trace, "trace").steps.value(), Target::parse("native")), Error) << trace;
}

}  // namespace
}  // namespace kiln
