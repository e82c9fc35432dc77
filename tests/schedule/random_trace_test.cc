// Whatever trace the checks let through gives the unscheduled result, and stays inside its buffers.
#include <gmock/gmock.h>

#include "codegen/kernel_builder.h"
#include "codegen/library.h"
#include "kiln/model.h"
#include "passes/passes.h"
#include "schedule/check.h"
#include "schedule/launch.h"
#include "schedule/restructure.h"
#include "tests/codegen/folder.h"
#include "tests/topi/cases.h"

namespace kiln {
namespace {

using namespace variant_test;
using Kind = Step::Kind;

class TraceMaker {
 public:
  TraceMaker(const Version& version, unsigned seed)
      : call_(*std::ranges::find_if(version.code.function.bindings,
                                    [](const Binding& call) { return call.is("kernel"); })),
        placements_(version.code.placements),
        target_(version.target),
        random_(seed) {}

  /// Any algorithm and knobs, with some or none of their usual steps, and then random ones.
  Trace make() {
    Trace trace{.algorithm = pick(algorithms_for(call_, placements_, target_)), .is_approximate = true};
    for (size_t i = 0; i < lower(trace).knobs.size(); ++i) {
      Knob knob = lower(trace).knobs[i];
      knob.value = between(knob.choices.front(), knob.choices.back());
      trace.knobs.push_back(knob);
    }
    trace = lower(trace);
    Pipeline pipeline;
    Schedule schedule(pipeline, trace);
    KernelBuilder(call_, placements_, target_, pipeline, schedule).build();

    std::vector<Step> steps = between(0, 1) == 0 ? *trace.steps : std::vector<Step>();
    restructure(pipeline, steps);
    for (int64_t changes = between(4, 16), tries = 0; changes > 0 && tries < 200; ++tries) {
      std::vector<Step> changed = steps;
      if (!changed.empty() && between(0, 5) == 0) {
        const auto erased = changed.begin() + between(0, std::ssize(changed) - 1);
        if (erased->changes_stages()) continue;
        changed.erase(erased);
      } else {
        changed.push_back(any_step(pipeline, check_steps(pipeline, steps)));
      }
      if (!is_small_and_legal(pipeline, changed)) continue;
      steps = changed;
      --changes;
    }
    trace.steps = steps;
    return trace;
  }

 private:
  int64_t between(int64_t least, int64_t most) { return least + static_cast<int64_t>(random_() % (most - least + 1)); }
  template <typename Items>
  Items::value_type pick(const Items& items) {
    return *std::next(items.begin(), between(0, std::ssize(items) - 1));
  }
  [[nodiscard]] Trace lower(const Trace& trace) const {
    return lower_kernel(call_, placements_, target_, &trace).trace;
  }

  bool is_small_and_legal(Pipeline& pipeline, std::vector<Step>& steps) const try {
    if (target_.has_gpu()) plan_launches(pipeline, steps);
    int64_t copies = 0;
    for (const auto& [key, nest] : check_steps(pipeline, steps)) {
      int64_t own = 1;
      for (const auto& loop : nest.loops()) {
        if (loop.is(Kind::kUnroll)) own *= loop.extent.most;
        if (loop.is_vector()) own *= (loop.extent.most + 7) / 8;
      }
      copies += own;
    }
    return copies < 120;
  } catch (const Error&) {
    return false;
  }

  Step any_step(const Pipeline& pipeline, const LoopNests& nests) {
    const auto [key, nest] = pick(nests);
    const auto any_loop = [&](const LoopNest& loops) {
      return loops.loops().empty() ? "none" : pick(loops.loops()).name;
    };
    const auto fresh = [&] { return fmt::format("loop{}", ++names_); };
    const StageDefinition& consumer = pick_stage(pipeline);
    const std::string level = nests.contains({&consumer, false}) ? any_loop(nests.at({&consumer, false})) : "none";
    const std::string loop = any_loop(nest), other = any_loop(nest), third = any_loop(nest);
    const auto step = [stage = key](Kind kind, Names names, Ints numbers = {}) {
      return Step{kind, stage.first->name, stage.second, std::move(names), std::move(numbers)};
    };
    const Step split =
        step(Kind::kSplit, {loop, fresh(), fresh(), pick(Names{"auto", "guard", "shift", "none"})}, {between(1, 9)});
    if (target_.has_gpu() && between(0, 2) > 0) {
      const Step thread = step(Kind::kBind, {loop, "thread"}), place = step(Kind::kComputeAt, {consumer.name, level});
      return pick(std::vector{thread, thread, place, place, step(Kind::kBind, {loop, "block"}),
                              step(Kind::kStoreIn, {pick(Names{"shared", "registers"})})});
    }
    if (!target_.has_gpu() && between(0, 3) == 0) {
      const Step store = step(Kind::kStoreAt, {consumer.name, level});
      const std::string test = pick(Names{"multiple_of", "at_least", "equal_to"});
      return pick(std::vector{store, store, step(Kind::kReorderStorage, {loop, other}),
                              step(Kind::kSpecialize, {loop, test}, {between(1, 9)})});
    }
    return pick(std::vector{
        split, split, step(Kind::kFuse, {loop, other, fresh()}), step(Kind::kReorder, {loop, other}),
        step(Kind::kReorder, {loop, other, third}), step(Kind::kVectorize, {loop}),
        step(Kind::kVectorizeReduction, {loop}), step(Kind::kUnroll, {loop}), step(Kind::kParallel, {loop}),
        step(Kind::kPeelBorders, {loop}), step(Kind::kComputeAt, {consumer.name, level}),
        step(Kind::kComputeAt, {consumer.name, level}),
        step(Kind::kComputeTileAt, {consumer.name, level}, {between(0, 4)}), step(Kind::kInline, {}),
        step(Kind::kStoreIn, {pick(Names{"stack", "heap"})}), step(Kind::kPadStorage, {loop}, {between(1, 40)}),
        step(Kind::kPrefetch, {"input_0", loop, other}, {between(1, 64), between(0, 999), between(1, 4)})});
  }
  const StageDefinition& pick_stage(const Pipeline& pipeline) {
    return pipeline.stages()[between(0, std::ssize(pipeline.stages()) - 1)];
  }

  const Binding& call_;
  const Placements& placements_;
  const Target& target_;
  std::mt19937 random_;
  int names_ = 0;
};

class RandomTraces : public FolderTest, public testing::WithParamInterface<const char*> {
 protected:
  /// --gtest_repeat goes on to further seeds.
  void check(const std::vector<Case>& cases) {
    static std::map<std::string, unsigned> seeds;
    unsigned& seed = seeds[testing::UnitTest::GetInstance()->current_test_info()->name()];
    for (const Case& test : cases) {
      for (const bool dynamic : {false, true}) check(test, dynamic, seed);
    }
  }

 private:
  void check(const Case& test, bool dynamic, unsigned& seed) {
    LibrarySpec plain = specify(test, dynamic, "native"), spec = specify(test, dynamic, GetParam());
    const std::vector<float> expected =
        run(plain, test, {.algorithm = std::string(kReferenceAlgorithm), .steps = std::vector<Step>()}, false);
    for (int done = 0, refused = 0; done < (dynamic ? 1 : 2);) {
      const std::string text = to_string(TraceMaker(spec.versions[0], ++seed).make());
      SCOPED_TRACE(fmt::format("seed {}, shapes {}, dynamic {}\n{}", seed, test.shapes, dynamic, text));
      try {
        const std::vector<float> actual = run(spec, test, parse_trace(text, "random"), seed % 2 == 0);
        const auto close = [](float want, float got) { return std::abs(want - got) < 2e-4F; };
        const auto [want, got] = std::ranges::mismatch(expected, actual, close);
        ASSERT_TRUE(want == expected.end())
            << "element " << want - expected.begin() << ": " << *got << ", not " << *want;
        ++done;
      } catch (const Error& refusal) {
        // Only Halide knows whether a reduction's steps may be reordered, and only lowering what fits on a GPU's chip.
        ASSERT_THAT(refusal.what(), testing::ContainsRegex("may depend on the order|would hold|keep it on chip|"
                                                           "cannot be in registers|not at constant places"));
        ASSERT_LT(++refused, 20);
      }
    }
  }

  static LibrarySpec specify(const Case& test, bool dynamic, const char* target_name) {
    Builder b;
    LibrarySpec spec{.outputs = {{"y"}}, .prefix = "test"};
    std::vector<Expr> params;
    for (const Ints& shape : test.shapes) {
      Shape dims;
      for (const int64_t size : shape)
        dims.push_back(size < 0 && dynamic ? Dim::symbol(fmt::format("is{}", -size)) : std::abs(size));
      params.push_back(b.parameter({DType::kF32, dims}));
      spec.inputs.push_back({fmt::format("x{}", params.size())});
    }
    const Target target = Target::parse(target_name);
    Function whole = b.finish({with_epilogue(b, test.call(b, params))});
    for (const char* pass : {"fuse", "partition"}) whole = find_pass(pass).body(whole, target);
    spec.versions.push_back({place(whole, true, target), target});
    return spec;
  }

  std::vector<float> run(LibrarySpec& spec, const Case& test, const Trace& trace, bool at_end) {
    spec.schedules = [&](const std::string&, const Target&) { return ChosenSchedule{trace}; };
    build_library(spec, folder_ / "model.so");
    const Model model(folder_ / "model.so");
    std::deque<Fenced> memory;
    std::deque<Ints> shapes;
    std::vector<DLTensor> inputs;
    for (const Ints& shape : test.shapes) {
      const Expr values = random_tensor(shapes.emplace_back(sizes_of(shape)), 1, inputs.size());
      char* data = memory.emplace_back(values.bytes().view.size(), at_end).data;
      std::ranges::copy(values.elements<char>(), data);
      inputs.push_back(kiln_tensor(&model.info().inputs.tensors[inputs.size()], data, shapes.back().data()));
    }
    KilnOptions options = kiln_default_options();
    options.threads = 3;
    Context context(model, options);
    const DLTensor sized = context.run(inputs)[0];
    const Ints shape(sized.shape, sized.shape + sized.ndim);
    const int64_t count = volume(to_shape(shape)).value();
    const Fenced result(4 * count, at_end);
    std::array outputs{kiln_tensor(&model.info().outputs.tensors[0], result.data, shape.data())};
    context.run(inputs, outputs);
    const auto* first = reinterpret_cast<const float*>(result.data);
    return {first, first + count};
  }
};

TEST_P(RandomTraces, OfConvolutions) {
  check({conv("", {-2, -7, -9, 11}, 13, {}), conv("", {-1, -11, -5, 17}, 7, {.stride = 2, .before = 0, .after = 2}),
         conv("", {-2, -5, -13, 11}, 11, {.groups = 11})});
}

TEST_P(RandomTraces, OfMatrixProducts) { check({dense({-2, -13, 24}, 29), batched({-2, -11, 9}, {1, 9, -21})}); }

TEST_P(RandomTraces, OfPools) {
  check({max_pool({-2, -11, -7, 19}, {.stride = 2, .after = 2}), unary("", {-1, -7, -9, 5}, "pool",
                                                                       PoolAttrs{.pooling = Pooling::kSum,
                                                                                 .window = {3, 2},
                                                                                 .strides = {1, 2},
                                                                                 .dilations = {1, 1},
                                                                                 .before = {1, 0},
                                                                                 .after = {1, 1}})});
}

TEST_P(RandomTraces, OfSoftmax) {
  check({unary("", {-3, -2, -67}, "softmax", SoftmaxAttrs{.axis = 2}),
         unary("", {-3, -7, 13}, "softmax", SoftmaxAttrs{.axis = 1, .logarithm = true})});
}

INSTANTIATE_TEST_SUITE_P(Targets, RandomTraces, testing::Values("native", "opencl"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace kiln
