// Builds libraries from IR text, loads them and runs them.
#include "codegen/library.h"

#include <gmock/gmock.h>

#include "ir/ops/selection.h"
#include "ir/text.h"
#include "kiln/model.h"
#include "passes/passes.h"
#include "tests/codegen/folder.h"

namespace kiln {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

/// The int64 elements of a tensor. A bool of rank 0 is the low byte of its one element.
struct Array {
  Ints shape, values;
  bool operator==(const Array&) const = default;
};
Array scalar(int64_t value) { return {{}, {value}}; }
Array list(const Ints& values) { return {{std::ssize(values)}, values}; }
Array column(const Ints& values) { return {{std::ssize(values), 1}, values}; }

class LibraryTest : public FolderTest {
 protected:
  Model build(const std::vector<Function>& versions) {
    LibrarySpec spec{.prefix = "test", .cache = folder_ / "cache"};
    for (size_t i = 0; i < versions.back().params.size(); ++i) spec.inputs.push_back({fmt::format("in{}", i)});
    for (size_t i = 0; i < versions.back().results.size(); ++i) spec.outputs.push_back({fmt::format("out{}", i)});
    for (const Function& function : versions) spec.versions.push_back({place(function, true), Target::parse("native")});
    spec.progress = [&](std::string_view phase, int, int total) {
      if (phase == "compiling kernels") compiled_ = total;
    };
    compiled_ = 0;
    build_library(spec, folder_ / "model.so");
    return Model(folder_ / "model.so");
  }

  void load(const std::vector<Function>& versions) {
    const Model model = build(versions);
    KilnOptions options = kiln_default_options();
    options.threads = 1;
    options.profile = 1;
    const auto allocate = [](void* count, size_t size, size_t alignment) {
      ++*static_cast<int*>(count);
      return std::aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment);
    };
    options.allocator = {allocate, [](void*, void* memory, size_t) { std::free(memory); }, &allocations_};
    info_ = &model.info();
    context_ = std::make_unique<Context>(model, options);
  }
  void load(std::string_view text) { load({parse_function(text)}); }

  std::vector<Array> run(const std::vector<Array>& arrays) {
    std::vector<DLTensor> inputs;
    for (const Array& array : arrays) {
      inputs.push_back(kiln_tensor(&info_->inputs.tensors[inputs.size()], array.values.data(), array.shape.data()));
    }
    std::vector<Array> results;
    for (const DLTensor& output : context_->run(inputs)) {
      const Ints shape(output.shape, output.shape + output.ndim);
      const auto* first = static_cast<const int64_t*>(output.data);
      results.push_back({shape, Ints(first, first + volume(to_shape(shape)).value())});
    }
    return results;
  }

  template <typename Matcher>
  void expect_error(const std::vector<Array>& arrays, const Matcher& message) {
    EXPECT_THAT([&] { run(arrays); }, ThrowsMessage<Error>(message));
  }

  int compiled_ = 0;
  int allocations_ = 0;
  const KilnModelInfo* info_ = nullptr;
  std::unique_ptr<Context> context_;
};

TEST_F(LibraryTest, CopiesInputsConstantsAndRepeatedResults) {
  load(R"(fn(%x: i64[n, 1]) {
    %c = const i64[2] [7, 8]
    %first, %inverse, %counts = unique(%x)
    return %x, %c, %counts, %counts, %inverse
  })");
  const Array x = column({6, 5, 6});
  EXPECT_THAT(run({x}), ElementsAre(x, list({7, 8}), list({1, 2}), list({1, 2}), list({1, 0, 1})));
  EXPECT_THAT(run({column({})}), ElementsAre(column({}), list({7, 8}), list({}), list({}), list({})));
}

TEST_F(LibraryTest, ComputesSizesAsTheCompilerDoes) {
  Builder builder;
  const std::vector<Dim> symbols = builder.to_dims(builder.parameter({DType::kI64, {2}}));
  const Dim& a = symbols[0];
  const Dim& b = symbols[1];
  const std::vector<Dim> dims{a - b,
                              a * b + 3,
                              floor_div(a, b),
                              trunc_div(a, b),
                              floor_mod(a, 4),
                              min(a, b),
                              max(a, b),
                              less(a, b),
                              equal(a, b),
                              floor_div(max(a, 0), 3),
                              select(less(a, 0), a + 100, a)};
  builder.require(equal(a, 12345), fmt::format("<{}>", fmt::join(std::vector<std::string>(dims.size(), "{}"), " ")),
                  dims);
  load({builder.finish({Expr::scalar(DType::kI64, 0)})});

  for (const int64_t x : {-9, -4, 0, 1, 7, 8}) {
    for (const int64_t y : {-3, -1, 0, 2, 7}) {
      Ints expected;
      for (const Dim& dim : dims)
        expected.push_back(dim.substitute([&](const Dim& s) { return s == a ? x : y; }).value());
      expect_error({list({x, y})}, HasSubstr(fmt::format("<{}>", fmt::join(expected, " "))));
    }
  }
  // Overflow saturates, and leaves no trace if it is on the side that a select discards.
  expect_error({list({INT64_MAX, 2})},
               AllOf(HasSubstr("<9223372036854775805 9223372036854775807 "), HasSubstr(" 9223372036854775807>")));
  expect_error({list({INT64_MIN, INT64_MIN})}, HasSubstr("<0 "));
  expect_error({list({INT64_MIN, -1})}, HasSubstr(" 9223372036854775807 9223372036854775807 "));
}

TEST_F(LibraryTest, AGuardNamesItsNodeAndRunsBeforeEarlierSteps) {
  Builder builder;
  const Dim n = Dim::symbol("n");
  const Expr first = builder.call_multi("unique", {builder.parameter({DType::kI64, {n, 1}})}, UniqueAttrs{})[0];
  builder.set_span({std::make_shared<const SourceNode>(SourceNode{"odd {} name", "Reshape", 13})});
  builder.require(less(n, 3), "{} is too long", {n}, "shorten it");
  load({builder.finish({first})});
  expect_error({column({1, 2, 3})},
               AllOf(HasSubstr("3 is too long"), HasSubstr("odd {} name"), HasSubstr("shorten it")));
  EXPECT_THAT(context_->profile(), IsEmpty());
  EXPECT_THAT(run({column({9, 2})}), ElementsAre(list({1, 0})));
}

TEST_F(LibraryTest, BranchesMayGiveDifferentSizes) {
  load(R"(fn(%c: bool[], %x: i64[n, 1]) {
    %y = if(%c, %x) fn(%a: i64[n, 1]) {
      %first, %inverse, %counts = unique(%a)
      return %inverse
    } fn(%b: i64[n, 1]) {
      %first2, %inverse2, %counts2 = unique(%b)
      return %counts2
    }
    return %y
  })");
  EXPECT_THAT(run({scalar(1), column({0, 4, 0})}), ElementsAre(list({0, 1, 0})));
  EXPECT_THAT(run({scalar(0), column({0, 4, 0})}), ElementsAre(list({2, 1})));
}

TEST_F(LibraryTest, LoopsSwapCarriedValuesAndStackScannedOnes) {
  load(R"(fn(%trips: i64[], %go: bool[], %x: i64[n], %y: i64[m]) {
    %a, %b, %steps = loop(%trips, %go, %x, %y) {carried=2} fn(%i: i64[], %on: bool[], %p: i64[j], %q: i64[k]) {
      return %on, %q, %p, %i
    }
    return %a, %b, %steps
  })");
  const Array x = list({1, 2});
  const Array y = list({3});
  EXPECT_THAT(run({scalar(3), scalar(1), x, y}), ElementsAre(y, x, list({0, 1, 2})));
  EXPECT_THAT(run({scalar(3), scalar(0), x, y}), ElementsAre(x, y, list({})));
  EXPECT_THAT(run({scalar(-1), scalar(1), x, y}), ElementsAre(x, y, list({})));
  for (int i = 0; i < 3; ++i) EXPECT_EQ(run({scalar(1000), scalar(1), x, y})[2].values.back(), 999);
  const int settled = allocations_;
  run({scalar(1000), scalar(1), x, y});
  EXPECT_EQ(allocations_, settled);
}

TEST_F(LibraryTest, AScanOutputMustKeepItsShape) {
  load(R"(fn(%trips: i64[], %go: bool[], %x: i64[n], %y: i64[m]) {
    %a, %b, %all = loop(%trips, %go, %x, %y) {carried=2} fn(%i: i64[], %on: bool[], %p: i64[j], %q: i64[k]) {
      return %on, %q, %p, %p
    }
    return %all
  })");
  EXPECT_THAT(run({scalar(2), scalar(1), list({1}), list({2})}), ElementsAre(Array{{2, 1}, {1, 2}}));
  expect_error({scalar(2), scalar(1), list({1, 2}), list({3})}, HasSubstr("size 1 in trip 1, but 2"));
}

TEST_F(LibraryTest, VersionsAreChosenByShapeAndShareWeights) {
  constexpr int64_t kElements = 1 << 17;
  const auto version = [&](const Dim& size, double mark) {
    Builder builder;
    builder.parameter({DType::kI64, {size}});
    return builder.finish(
        {Expr::scalar(DType::kI64, mark), Expr::constant(DType::kI64, {kElements}, Ints(kElements, 5))});
  };
  load({version(2, 1), version(Dim::symbol("n"), 2)});
  EXPECT_THAT(run({list({0, 0})}), ElementsAre(scalar(1), list(Ints(kElements, 5))));
  EXPECT_THAT(run({list({0})}), ElementsAre(scalar(2), list(Ints(kElements, 5))));
  EXPECT_LT(std::filesystem::file_size(folder_ / "model.so"), kElements * 8 * 3 / 2);
}

TEST_F(LibraryTest, ALongProgramIsSplitIntoFunctions) {
  Builder builder;
  const Expr x = builder.parameter({DType::kI64, {Dim::symbol("n"), 1}});
  std::vector<Expr> counts(300);
  for (Expr& count : counts) count = builder.call_multi("unique", {x}, UniqueAttrs{})[2];
  load({builder.finish(counts)});
  EXPECT_EQ(run({column({9, 1, 9})}), std::vector(counts.size(), list({1, 2})));
  EXPECT_EQ(context_->profile().size(), 300);
}

constexpr std::string_view kDoubling = R"(fn(%x: i64[n]) {
  %a = add(%x, %x)
  %b = add(%a, %a)
  %c = add(%b, %b)
  %d = add(%c, %a)
  return %d, %b
})";

TEST_F(LibraryTest, KernelsRunAtAnySizeWithoutAllocatingAgain) {
  load(kDoubling);
  EXPECT_THAT(run({list({1, 2})}), ElementsAre(list({10, 20}), list({4, 8})));
  EXPECT_THAT(run({list({})}), ElementsAre(list({}), list({})));
  run({list(Ints(1000, 3))});
  const int settled = allocations_;
  EXPECT_THAT(run({list(Ints(1000, 1))}), ElementsAre(list(Ints(1000, 10)), list(Ints(1000, 4))));
  EXPECT_EQ(allocations_, settled);
  ASSERT_EQ(context_->profile().size(), 4);
  EXPECT_EQ(context_->profile()[0].calls, 3) << "a kernel with an empty result is skipped";
}

TEST_F(LibraryTest, AnInputBetweenTheLastOutputsCostsNoAllocation) {
  alignas(64) static std::array<std::byte, 1 << 20> pool;
  size_t used = 0;
  KilnOptions options = kiln_default_options();
  options.threads = 1;
  // Leaves a gap of 64 bytes after each block.
  const auto allocate = [](void* cursor, size_t size, size_t) -> void* {
    size_t& end = *static_cast<size_t*>(cursor);
    return &pool.at(std::exchange(end, end + (size + 127) / 64 * 64));
  };
  options.allocator = {allocate, [](void*, void*, size_t) {}, &used};
  const Model model = build({parse_function(kDoubling)});
  Context context(model, options);
  const Ints first{1, 2}, shape{2};
  const auto* input = &model.info().inputs.tensors[0];
  const auto outputs = context.run(std::array{kiln_tensor(input, first.data(), shape.data())});
  const std::byte* gap = static_cast<std::byte*>(std::min(outputs[0].data, outputs[1].data)) + 64;
  ASSERT_LT(gap, std::max(outputs[0].data, outputs[1].data));

  const size_t settled = used;
  context.run(std::array{kiln_tensor(input, gap, shape.data())});
  EXPECT_EQ(used, settled);
}

TEST_F(LibraryTest, KernelsCompileOnceAndTheCacheChangesNothing) {
  build({parse_function(kDoubling)});
  EXPECT_THAT(compiled_, AllOf(testing::Ge(1), testing::Le(2)));
  const std::string first = contents(folder_ / "model.so");
  build({parse_function(kDoubling)});
  EXPECT_EQ(compiled_, 0);
  EXPECT_TRUE(contents(folder_ / "model.so") == first);
}

}  // namespace
}  // namespace kiln
