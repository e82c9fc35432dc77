// Each tuned variant against the reference compute, at awkward sizes, with schedules for every register file.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "codegen/evaluate.h"
#include "codegen/library.h"
#include "ir/elements.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "kiln/model.h"
#include "passes/pass.h"
#include "tests/codegen/folder.h"

namespace kiln {
namespace {

/// Floats that touch an unmapped page at one end, so that an access past that end faults.
class Fenced {
 public:
  Fenced(int64_t count, bool at_end) : bytes_((count * 4 + kPage - 1) / kPage * kPage + 2 * kPage) {
    mapping_ = static_cast<char*>(mmap(nullptr, bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(mapping_ + kPage, bytes_ - 2 * kPage, PROT_READ | PROT_WRITE);
    data = reinterpret_cast<float*>(at_end ? mapping_ + bytes_ - kPage - count * 4 : mapping_ + kPage);
    std::fill_n(data, count, NAN);
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { munmap(mapping_, bytes_); }

  float* data;

 private:
  static constexpr int64_t kPage = 4096;
  size_t bytes_;
  char* mapping_;
};

using Call = std::function<Expr(Builder&, const std::vector<Expr>&)>;

struct Case {
  std::string variant;
  /// The operands' shapes. In the dynamic run, the sizes written as negative numbers are symbols.
  std::vector<Ints> shapes;
  Call call;
};

Expr random_tensor(const Ints& shape, float scale, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> values(volume(to_shape(shape)).value());
  std::ranges::generate(values, [&] { return std::uniform_real_distribution<float>(-scale, scale)(random); });
  return Expr::constant(DType::kF32, shape, values);
}

Ints sizes_of(Ints shape) {
  for (int64_t& size : shape) size = std::abs(size);
  return shape;
}

/// With a bias, so that a result stored in the wrong column shows.
Expr with_epilogue(Builder& b, const Expr& x) {
  return x.dim(-1).is_static() ? op::add(b, x, random_tensor({x.dim(-1).value()}, 1, 7)) : x;
}

struct Window {
  int64_t taps = 3, stride = 1, before = 1, after = 1, dilation = 1, groups = 1;
  bool channels_first = false;
};

Case conv(std::string variant, const Ints& input, int64_t filters, const Window& w) {
  return {std::move(variant), {input}, [=](Builder& b, const std::vector<Expr>& args) {
            const Expr x = w.channels_first ? op::to_channels_last(b, args[0]) : args[0];
            const int64_t channels = x.dim(3).value() / w.groups;
            const float scale = 2 / std::sqrt(static_cast<float>(channels * w.taps * w.taps));
            return b.call("conv", {x, random_tensor({filters, channels, w.taps, w.taps}, scale, 3)},
                          ConvAttrs{.strides = {w.stride, w.stride},
                                    .dilations = {w.dilation, w.dilation},
                                    .before = {w.before, w.before},
                                    .after = {w.after, w.after},
                                    .groups = w.groups});
          }};
}

Case dense(const Ints& input, int64_t columns) {
  return {"dense", {input}, [=](Builder& b, const std::vector<Expr>& args) {
            return op::matmul(
                b, args[0], random_tensor({input.back(), columns}, 2 / std::sqrt(static_cast<float>(input.back())), 3));
          }};
}

Case batched(const Ints& left, const Ints& right) {
  return {"batched", {left, right}, [](Builder& b, const std::vector<Expr>& args) {
            return op::matmul(b, args[0], args[1]);
          }};
}

Case unary(std::string variant, const Ints& input, const std::string& name, const Attrs& attrs) {
  return {std::move(variant), {input}, [=](Builder& b, const std::vector<Expr>& args) {
            return b.call(name, args, attrs);
          }};
}

Case max_pool(const Ints& input, const Window& w) {
  return unary("max_pool", input, "pool",
               PoolAttrs{.window = {w.taps, w.taps},
                         .strides = {w.stride, w.stride},
                         .dilations = {1, 1},
                         .before = {w.before, w.before},
                         .after = {w.after, w.after}});
}

struct Setting {
  Target::Isa registers;
  bool dynamic;
};

class Variants : public FolderTest, public testing::WithParamInterface<Setting> {
 protected:
  void check(const std::vector<Case>& cases) {
    Builder b;
    LibrarySpec spec{.prefix = "test"};
    std::vector<Expr> results;
    for (const Case& test : cases) {
      std::vector<Expr> params, constants;
      for (const Ints& shape : test.shapes) {
        params.push_back(b.parameter({DType::kF32, declared(shape)}));
        constants.push_back(inputs_.emplace_back(random_tensor(sizes_of(shape), 1, inputs_.size())));
        spec.inputs.push_back({fmt::format("in{}", inputs_.size())});
      }
      results.push_back(with_epilogue(b, test.call(b, params)));
      expected_.push_back(reference(test, constants, results.back().dim(-1).is_static()));
      spec.outputs.push_back({fmt::format("out{}", results.size())});
    }
    Target target = Target::parse("native");
    target.registers_of = GetParam().registers;
    target.l2_bytes = 256 << 10;
    const Function fused = dmlc::Registry<Pass>::Find("fuse")->body(b.finish(results), target);
    spec.versions.push_back({place(fused, true), target});
    expect_variants(spec.versions[0], cases);
    build_library(spec, folder_ / "model.so");
    for (const bool at_end : {false, true}) run(Model(folder_ / "model.so"), at_end);
  }

 private:
  [[nodiscard]] static Shape declared(const Ints& shape) {
    Shape dims;
    for (const int64_t size : shape) {
      dims.push_back(size < 0 && GetParam().dynamic ? Dim::symbol(fmt::format("is{}", -size)) : std::abs(size));
    }
    return dims;
  }

  static Expr reference(const Case& test, const std::vector<Expr>& constants, bool has_bias) {
    Builder b;
    const Expr plain = test.call(b, constants);

    const Function function = b.finish({has_bias ? with_epilogue(b, plain) : plain});
    std::unordered_map<Expr, Expr> known;
    for (Binding call : function.bindings) {
      for (Expr& arg : call.args) arg = arg.is_constant() ? arg : known.at(arg);
      known[call.result()] = evaluate_constants(call).value_or(std::vector<Expr>()).at(0);
    }
    return known.at(function.results[0]);
  }

  static void expect_variants(const Version& version, const std::vector<Case>& cases) {
    size_t next = 0;
    for (const Binding& call : version.code.function.bindings) {
      if (!call.is("kernel")) continue;
      const std::string name = lower_kernel(call, version.code.placements, version.target).name;
      EXPECT_THAT(name, testing::EndsWith("." + cases.at(next).variant)) << "case " << next;
      ++next;
    }
    EXPECT_EQ(next, cases.size());
  }

  void run(const Model& model, bool at_end) {
    std::deque<Fenced> memory;
    std::deque<Ints> shapes;
    const auto tensors = [&](const std::vector<Expr>& values, const auto& declared, bool fill) {
      std::vector<DLTensor> list;
      for (const Expr& value : values) {
        float* data = memory.emplace_back(element_count(value), at_end).data;
        if (fill) std::ranges::copy(value.elements<float>(), data);
        list.push_back(
            kiln_tensor(&declared.tensors[list.size()], data, shapes.emplace_back(to_ints(value.shape())).data()));
      }
      return list;
    };
    const std::vector<DLTensor> inputs = tensors(inputs_, model.info().inputs, true);
    std::vector<DLTensor> outputs = tensors(expected_, model.info().outputs, false);
    KilnOptions options = kiln_default_options();
    options.threads = at_end ? 3 : 1;
    Context(model, options).run(inputs, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto wanted = expected_[i].elements<float>();
      const auto close = [](float want, float got) { return std::abs(want - got) < 2e-4F; };
      const auto [want, got] =
          std::mismatch(wanted.begin(), wanted.end(), static_cast<const float*>(outputs[i].data), close);
      EXPECT_TRUE(want == wanted.end()) << "case " << i << ", element " << want - wanted.begin() << ": " << *got
                                        << ", not " << *want;
    }
  }

  std::vector<Expr> inputs_, expected_;
};

TEST_P(Variants, Products) {
  check({dense({-1, 37}, 3), dense({-2, -13, 24}, 29), dense({-101, 300}, 131), dense({-3, 1}, 70),
         conv("pointwise", {-2, -7, -5, 19}, 21, {.taps = 1, .before = 0, .after = 0}),
         batched({-2, 3, -11, 9}, {1, 3, 9, -21}), batched({-2, -5}, {-5, -3})});
}

TEST_P(Variants, DirectConvolutions) {
  check(
      {conv("direct", {-2, 3, -23, -29}, 10, {.taps = 7, .stride = 2, .before = 3, .after = 3, .channels_first = true}),
       conv("direct", {-1, -3, -2, 1}, 3, {}),
       conv("direct", {-2, -19, -13, 20}, 18, {.before = 2, .after = 1, .dilation = 2}),
       conv("direct", {-1, -9, -11, 12}, 15, {.stride = 3, .before = 0, .groups = 3}),
       conv("direct", {-2, -7, -9, 150}, 250, {.taps = 1, .stride = 2, .before = 0, .after = 0})});
}

TEST_P(Variants, DepthwiseConvolutions) {
  check({conv("depthwise", {-2, -13, -23, 21}, 21, {.groups = 21}),
         conv("depthwise", {-1, -9, -4, 3}, 3, {.taps = 5, .stride = 2, .before = 1, .after = 2, .groups = 3}),
         conv("depthwise", {-1, -5, -17, 32}, 32, {.before = 4, .after = 4, .dilation = 2, .groups = 32})});
}

TEST_P(Variants, WinogradConvolutions) {
  check({conv("winograd", {-2, -45, -31, 19}, 37, {}),
         conv("winograd", {-1, -21, -17, 64}, 64, {.before = 0, .after = 2}),
         conv("winograd", {-1, -62, -65, 32}, 7, {.taps = 5, .before = 2, .after = 2}),
         conv("winograd", {-1, -121, -118, 17}, 128, {.stride = 2})});
}

TEST_P(Variants, PoolsAndRows) {
  check({max_pool({-2, -11, -14, 19}, {.stride = 2, .after = 2}),
         max_pool({-1, -3, -2, 3}, {.taps = 5, .before = 2, .after = 2}),
         unary("softmax_rows", {-3, -2, -197}, "softmax", SoftmaxAttrs{.axis = 2}),
         unary("softmax_rows", {-17}, "softmax", SoftmaxAttrs{.logarithm = true}),
         unary("normalize_rows", {-41, 163}, "normalize", NormalizeAttrs{.epsilon = 1e-5F}),
         unary("reduce_rows", {-5, -35}, "reduce", ReduceAttrs{.reducer = Reducer::kMax, .reduced = {0, 1}})});
}

INSTANTIATE_TEST_SUITE_P(EachRegisterFile, Variants,
                         testing::Values(Setting{Target::Isa::kX86V2, false}, Setting{Target::Isa::kX86V3, false},
                                         Setting{Target::Isa::kX86V3, true}, Setting{Target::Isa::kX86V4, false}),
                         [](const auto& info) {
                           return fmt::format("v{}_{}", static_cast<int>(info.param.registers) + 2,
                                              info.param.dynamic ? "dynamic" : "static");
                         });

}  // namespace
}  // namespace kiln
