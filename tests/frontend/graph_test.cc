#include "frontends/onnx/model_limits.h"
#include "frontends/onnx/reference.h"
#include "ir/text.h"
#include "tests/frontend/models.h"

namespace kiln::onnx_frontend {
namespace {

using testing::ElementsAre;
using testing::Field;

pb::ModelProto from_x_to_y(const std::string& nodes, int opset = 18, const std::string& functions = "") {
  return model_of("g (float[2, 3] x) => (float[2, 3] y) {" + nodes + "}" + functions, opset);
}

std::string function(const std::string& signature, const std::string& nodes) {
  return R"(<domain: "local", opset_import: ["": 18, "local": 1]>)" + signature + "{" + nodes + "}";
}

pb::ModelProto nested_ifs(int depth) {
  pb::ModelProto model = model_of("g (bool c, float[2] x) => (float[2] y) {}");
  const pb::NodeProto choice = model_of(R"(g () => () {
    y = If(c) <then_branch = t () => (float[2] y) {}, else_branch = e () => (float[2] x) {}> })")
                                   .graph()
                                   .node(0);
  pb::GraphProto* graph = model.mutable_graph();
  for (int level = 0; level < depth; ++level) graph = (*graph->add_node() = choice).mutable_attribute(0)->mutable_g();
  graph->mutable_output(0)->set_name("x");
  return model;
}

TEST(Graph, SortsNodesAndSkipsThoseThatNothingNeeds) {
  const Module module = imported(from_x_to_y("y = Neg(a) unused = Mystery(a) a = Abs(x)"));
  ASSERT_EQ(module.main.bindings.size(), 2);
  EXPECT_TRUE(module.main.bindings[0].is("abs"));
  EXPECT_EQ(module.main.bindings[0].span.at(0)->name, "a");
}

TEST(Graph, RefusesWiringThatHasNoMeaning) {
  EXPECT_THAT(refusal(from_x_to_y("[one] y = Add(x, back) [two] back = Neg(y)")), mentions("cycle", "one", "two"));
  EXPECT_THAT(refusal(from_x_to_y("[one] y = Abs(x) [two] y = Neg(x)")), mentions("twice", "one", "two"));
  EXPECT_THAT(refusal(from_x_to_y("skip = Abs(x) [sum] y = Add(x, skpi)")), mentions("skpi", "sum", "mean \"skip\""));
  EXPECT_THAT(refusal(from_x_to_y("z = Abs(x)")), mentions("output \"y\""));
}

TEST(Graph, AcceptsARepeatedInitializerOnlyIfItIsTheSame) {
  EXPECT_EQ(result_type(imported(model_of("g () => (w) <float[1] w = {1}, float[1] w = {1}> {}"))), "f32[1]");
  EXPECT_THAT(refusal(model_of("g () => (w) <float[1] w = {1}, float[1] w = {2}> {}")), mentions("\"w\"", "twice"));
}

TEST(Graph, ListsEveryUnsupportedOperatorAtOnce) {
  const pb::ModelProto model = from_x_to_y("[n1] a = Foo(x) [n2] b = other.Bar(a) c = local.F(b) [n4] y = Gelu(c)", 18,
                                           function("F (p) => (q)", "[n3] q = Baz(p)"));
  EXPECT_THAT(refusal(model), mentions("Foo", "other::Bar", "Baz", "Gelu needs opset 20", "n1", "n2", "n3", "n4"));
  EXPECT_THAT(refusal(from_x_to_y("y = Abs(x)", 87)), mentions("opset 87"));
}

TEST(Graph, ChecksNodesAgainstTheirSchemas) {
  EXPECT_THAT(refusal(from_x_to_y("[n] y = Softmax <axis = 1.0> (x)")), mentions("\"n\"", "axis", "INT", "FLOAT"));
  EXPECT_THAT(refusal(from_x_to_y("y = Softmax <axes = 1> (x)")), mentions("axes", "did you mean \"axis\""));
  EXPECT_THAT(refusal(from_x_to_y("y = Concat(x, x)")), mentions("needs the attribute \"axis\""));
  EXPECT_THAT(refusal(from_x_to_y("y = Add(x)")), mentions("input 1"));
  EXPECT_THAT(refusal(from_x_to_y("y = Abs(x, x)")), mentions("takes 1 inputs"));
  EXPECT_THAT(refusal(from_x_to_y("y = Not(x)")), mentions("f32[2, 3]", "bool"));
  EXPECT_THAT(refusal(from_x_to_y("s = Shape(x) y = Add(x, s)")), mentions("same element type", "f32", "i64"));
}

TEST(Graph, ExplainsAConvertersError) {
  EXPECT_THAT(refusal(from_x_to_y("[product] y = MatMul(x, x)")), mentions("product", "MatMul", "\"x\", f32[2, 3]"));
}

TEST(Graph, NarrowsResultsBackToHalfPrecision) {
  const Module module = imported(model_of("g (float16[2] x) => (y, z) { y = Exp(x) z = Less(x, y) }"));
  EXPECT_EQ(result_type(module, 0), "f16[2]");
  EXPECT_EQ(result_type(module, 1), "bool[2]");
}

TEST(Functions, TakeAttributesAndDefaults) {
  const std::string join = function("Join <along: int = 0> (p) => (q)", "q = Concat <axis: int = @along> (p, p)");
  const Module module = imported(from_x_to_y("a = local.Join(x) [outer] y = local.Join <along = 1> (a)", 18, join));
  EXPECT_EQ(result_type(module), "f32[4, 6]");
  EXPECT_EQ(module.main.bindings.back().span.at(0)->name, "outer/q");
}

TEST(Functions, FromOnnxKeepTheUsersNode) {
  const Module module = imported(from_x_to_y("[norm] y = RMSNormalization(x, x)", 23));
  ASSERT_GT(module.main.bindings.size(), 1);
  for (const Binding& binding : module.main.bindings) EXPECT_EQ(binding.span.at(0)->name, "norm");
}

TEST(Functions, MayNotRecurseOrMultiplyWithoutEnd) {
  const std::string mutual = function("F (p) => (q)", "q = local.G(p)") + function("G (p) => (q)", "q = local.F(p)");
  EXPECT_THAT(refusal(from_x_to_y("y = local.F(x)", 18, mutual)), mentions("recursive"));

  std::string doubling = function("F0 (p) => (q)", "q = Neg(p)");
  for (int i = 1; i <= 70; ++i) {
    doubling += function(fmt::format("F{} (p) => (q)", i), fmt::format("r = local.F{0}(p) q = local.F{0}(r)", i - 1));
  }
  EXPECT_THAT(refusal(from_x_to_y("y = local.F70(x)", 18, doubling)), mentions("limit", "nodes"));
}

TEST(ControlFlow, NestsUpToTheLimit) {
  EXPECT_EQ(count_calls(imported(nested_ifs(kMaxNesting)).main, "if"), 1);
  EXPECT_THAT(refusal(nested_ifs(kMaxNesting + 1)), mentions("limit of 256"));
  EXPECT_THAT(refusal(nested_ifs(kMaxNesting + 50)), mentions("limit of 256"));
}

TEST(ControlFlow, InlinesTheBranchOfAStaticCondition) {
  const pb::ModelProto model = model_of(R"(g (float[n] x) => (y) <int64 one = {1}> {
    size = Size(x)
    c = Equal(size, one)
    y = If(c) <then_branch = t () => (a) { zero = Constant <value_ints = [0]> () a = Squeeze(x, zero) },
               else_branch = e () => (b) { b = Neg(x) }> })");
  EXPECT_EQ(result_type(imported(model, {.shapes = {{"x", {1}}}})), "f32[]");
  EXPECT_EQ(result_type(imported(model, {.shapes = {{"x", {4}}}})), "f32[4]");
  const Module open = imported(model);
  EXPECT_EQ(result_type(open), "f32[]");
  EXPECT_THAT(open.remarks, ElementsAre(Field(&Remark::text, mentions("a version for each case"))));
}

TEST(ControlFlow, RefusesWhatStaticTypesCannotHold) {
  EXPECT_THAT(refusal(model_of(R"(g (bool c, float[2] x, int64[2] z) => (y) {
    y = If(c) <then_branch = t () => (x) {}, else_branch = e () => (z) {}> })")),
              mentions("f32[2]", "i64[2]"));
  EXPECT_THAT(refusal(model_of(R"(g (int64 n, float[2] x) => (y) {
    y = Loop(n, "", x) <body = b (i, go, v) => (go, w) { w = Cast <to = 7> (v) }> })")),
              mentions("loop-carried", "i64[2]"));
  EXPECT_THAT(refusal(from_x_to_y(R"(y = Loop("", "", x) <body = b (i, go, v) => (go, v) {}>)")),
              mentions("never ends"));
}

TEST(RareSizes, ShareOneFurtherVersionThatOrdinaryLayersDoNotNeed) {
  const auto versions = [](const std::string& nodes) {
    const pb::ModelProto model = model_of("g (float[n, 2, h, w] x, float[2, 2, 3, 3] k) => (y) {" + nodes + "}");
    return import_cases(*parse_model(model.SerializeAsString()), {}).size();
  };
  EXPECT_EQ(versions(R"(a = Conv <pads = [1, 1, 1, 1]> (x, k)
                        b = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (a)
                        c = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (b)
                        y = Concat <axis = 2> (c, c))"),
            1);
  EXPECT_EQ(versions(R"(a = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
                        b = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a)
                        c = Conv <pads = [2, 2, 2, 2]> (b, k)
                        y = Concat <axis = 2> (c, a))"),
            2);
}

TEST(Sequences, OfKnownLengthLeaveNothingBehind) {
  const Module module = imported(from_x_to_y(
      "s = SequenceEmpty() t = SequenceInsert(s, x) last = Constant <value_int = -1> () y = SequenceAt(t, last)"));
  EXPECT_TRUE(module.main.bindings.empty());
  EXPECT_EQ(module.main.results, module.main.params);
}

class Options : public testing::Test {
 protected:
  pb::ModelProto model_ = model_of(R"(g (float[batch, 3] image, float[batch, ?] mask) => (y, z) {
    [first] inner = Abs(image) y = Neg(inner) z = Neg(mask) })");
};

TEST_F(Options, FixANamedSizeEverywhere) {
  const Module open = imported(model_);
  EXPECT_EQ(open.main.params[0].dim(0), open.main.params[1].dim(0));
  EXPECT_EQ(result_type(imported(model_, {.shapes = {{"image", {5, 3}}}}), 1), "f32[5, mask_dim1]");
  EXPECT_EQ(result_type(imported(model_, {.shapes = {{"image", {5, 3}}, {"mask", {6, 1}}}}), 1), "f32[6, 1]");
}

TEST_F(Options, ThatDoNotFitAreRefused) {
  EXPECT_THAT(refusal(model_, {.shapes = {{"images", {5, 3}}}}), mentions("images", "did you mean \"image\""));
  EXPECT_THAT(refusal(model_, {.shapes = {{"image", {5, 4}}}}), mentions("fixed at 3, not 4"));
  EXPECT_THAT(refusal(model_, {.shapes = {{"image", {5}}}}), mentions("rank 2, not 1"));
  EXPECT_THAT(refusal(model_, {.outputs = {"first"}}), mentions("that is a node", "inner"));
}

TEST_F(Options, CutTheGraph) {
  const Module tail = imported(model_, {.inputs = {"inner"}, .outputs = {"y"}});
  EXPECT_THAT(tail.inputs, ElementsAre(Field(&Port::name, "inner")));
  EXPECT_EQ(result_type(tail), "f32[batch, 3]");
  EXPECT_EQ(count_calls(tail.main, "abs"), 0);

  model_.mutable_graph()->mutable_node(0)->set_op_type("Mystery");
  EXPECT_THAT(refusal(model_, {.inputs = {"inner"}}), mentions("Mystery", "--shape"));
  EXPECT_EQ(result_type(imported(model_, {.shapes = {{"inner", {7}}}, .inputs = {"inner"}})), "f32[7]");
}

TEST_F(Options, GiveARankThatTheModelLacks) {
  model_.mutable_graph()->mutable_input(0)->mutable_type()->mutable_tensor_type()->clear_shape();
  EXPECT_EQ(result_type(imported(model_, {.shapes = {{"image", {-1, 2}}}})), "f32[image_dim0, 2]");
  EXPECT_THAT(refusal(model_of("g (float[] image) => (y) { y = Concat <axis = 9> (image) }")),
              mentions("rank", "image", "--shape"));
}

TEST(Inputs, TakeTheOnlyRankThatFits) {
  const Module module = imported(model_of("g (float[] x) => (float[?, ?, ?] y) { y = Neg(x) }"));
  EXPECT_EQ(module.main.params.at(0).rank(), 3);
}

TEST(Symbols, WithOddNamesPrintAndParse) {
  pb::ModelProto model = model_of("g (float[] x) => (y) { y = Neg(x) }");
  auto& declared = *model.mutable_graph()->mutable_input(0)->mutable_type()->mutable_tensor_type()->mutable_shape();
  for (const char* name : {"2*n + 1", "?", "?", "size#0"}) declared.add_dim()->set_dim_param(name);
  const Module module = imported(model);
  const Shape& shape = module.main.params[0].shape();
  EXPECT_EQ(shape[0].name(), "2*n + 1");
  EXPECT_NE(shape[1], shape[2]);
  EXPECT_EQ(print(parse_function(print(module.main))), print(module.main));
}

TEST(Reference, ListsConvertedExpandedAndMissingOperators) {
  const std::string text = operator_reference();
  EXPECT_LT(text.find("| LSTM | 1, 7, 14, 22 | floats |"), text.find("## Operators expanded"));
  EXPECT_THAT(text.substr(text.find("## Operators expanded")), mentions("| SequenceMap | 17 |"));
  EXPECT_THAT(text.substr(text.find("## Operators that are not")), mentions("StringNormalizer"));
}

}  // namespace
}  // namespace kiln::onnx_frontend
