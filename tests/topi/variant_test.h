#pragma once
// Compares variants with the reference compute, in buffers that end at unmapped pages.

#include <gmock/gmock.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <random>

#include "codegen/library.h"
#include "fold/evaluate.h"
#include "ir/elements.h"
#include "ir/ops/elementwise.h"
#include "kiln/model.h"
#include "passes/passes.h"
#include "tests/codegen/folder.h"

namespace kiln::variant_test {

/// Bytes that touch an unmapped page at one end, so that an access past that end faults.
class Fenced {
 public:
  Fenced(int64_t count, bool at_end) : bytes_((count + kPage - 1) / kPage * kPage + 2 * kPage) {
    mapping_ = static_cast<char*>(mmap(nullptr, bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(mapping_ + kPage, bytes_ - 2 * kPage, PROT_READ | PROT_WRITE);
    data = at_end ? mapping_ + bytes_ - kPage - count : mapping_ + kPage;
    std::memset(data, 0xFF, count);  // As floats, NaN.
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { munmap(mapping_, bytes_); }

  char* data;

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
  /// The operands' type.
  DType dtype = DType::kF32;
};

inline Expr random_tensor(const Ints& shape, float scale, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> values(volume(to_shape(shape)).value());
  std::ranges::generate(values, [&] { return std::uniform_real_distribution<float>(-scale, scale)(random); });
  return Expr::constant(DType::kF32, shape, values);
}

/// Half of them are `low` or `high`.
inline Expr random_integers(DType dtype, const Ints& shape, int low, int high, unsigned seed) {
  std::mt19937 random(seed);
  return with_element_type(dtype, [&]<typename T>(T) {
    std::vector<T> values(volume(to_shape(shape)).value());
    const int margin = (high - low) / 2;
    std::uniform_int_distribution<int> beyond(low - margin, high + margin);
    std::ranges::generate(values, [&] { return static_cast<T>(std::clamp(beyond(random), low, high)); });
    return Expr::constant(dtype, shape, values);
  });
}

inline Expr random_values(DType dtype, const Ints& shape, unsigned seed) {
  if (dtype == DType::kF32) return random_tensor(shape, 1, seed);
  return dtype == DType::kU8 ? random_integers(dtype, shape, 0, 255, seed)
                             : random_integers(dtype, shape, -128, 127, seed);
}

inline Ints sizes_of(Ints shape) {
  for (int64_t& size : shape) size = std::abs(size);
  return shape;
}

/// With a bias, so that a result stored in the wrong column shows.
inline Expr with_epilogue(Builder& b, const Expr& x) {
  return x.dim(-1).is_static() ? op::add(b, x, random_values(x.dtype(), {x.dim(-1).value()}, 7)) : x;
}

struct Window {
  int64_t taps = 3, stride = 1, before = 1, after = 1, dilation = 1, groups = 1;
  bool channels_first = false;
};

struct Setting {
  const Isa* registers;
  bool dynamic;
};

/// What this CPU can run of schedules for those registers. Its instructions are never wider than they are: LLVM cannot
/// split the 512-bit intrinsics that Halide would choose.
inline Target stand_in_for(const Isa* registers) {
  Target target = Target::parse("native");
  if (registers != &kX86V4) target = {.isa = registers == &kX86V2 || target.isa == &kX86V2 ? &kX86V2 : &kX86V3};
  target.registers_of = registers;
  target.l2_bytes = 256 << 10;
  return target;
}

class VariantTest : public FolderTest, public testing::WithParamInterface<Setting> {
 protected:
  void check(const std::vector<Case>& cases) {
    Builder b;
    LibrarySpec spec{.prefix = "test"};
    std::vector<Expr> results;
    for (const Case& test : cases) {
      std::vector<Expr> params, constants;
      for (const Ints& shape : test.shapes) {
        params.push_back(b.parameter({test.dtype, declared(shape)}));
        constants.push_back(inputs_.emplace_back(random_values(test.dtype, sizes_of(shape), inputs_.size())));
        spec.inputs.push_back({fmt::format("in{}", inputs_.size())});
      }
      results.push_back(with_epilogue(b, test.call(b, params)));
      expected_.push_back(reference(test, constants, results.back().dim(-1).is_static()));
      spec.outputs.push_back({fmt::format("out{}", results.size())});
    }
    const Target target = stand_in_for(GetParam().registers);
    const Function fused = find_pass("fuse").body(b.finish(results), target);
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
      const size_t dot = name.find('.');
      EXPECT_EQ(dot == std::string::npos ? "" : name.substr(dot + 1), cases.at(next).variant) << "case " << next;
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
        char* data = memory.emplace_back(value.bytes().view.size(), at_end).data;
        if (fill) std::ranges::copy(value.elements<char>(), data);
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
      const std::vector<double> wanted = expected_[i].to_doubles();
      const Bytes bytes = Bytes::copy_of(outputs[i].data, expected_[i].bytes().view.size());
      const std::vector<double> computed = Expr::constant(expected_[i].type(), bytes).to_doubles();
      const auto close = [](double want, double got) { return std::abs(want - got) < 2e-4; };
      const auto [want, got] = std::ranges::mismatch(wanted, computed, close);
      EXPECT_TRUE(want == wanted.end()) << "case " << i << ", element " << want - wanted.begin() << ": " << *got
                                        << ", not " << *want;
    }
  }

  std::vector<Expr> inputs_, expected_;
};

inline std::string name_of(const testing::TestParamInfo<Setting>& info) {
  const Isa* registers = info.param.registers;
  return fmt::format("{}_{}", registers == &kAarch64 ? "arm" : registers->name.substr(std::size("x86-64")),
                     info.param.dynamic ? "dynamic" : "static");
}

}  // namespace kiln::variant_test
