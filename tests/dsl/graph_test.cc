#include "kiln/graph.h"

#include <gmock/gmock.h>

#include "kiln/model.h"
#include "kiln/plugin.h"
#include "tests/codegen/folder.h"

namespace kiln {
namespace {

using dsl::Tensor;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Graphs = FolderTest;

/// The first `count` elements of the first output.
std::vector<float> run(const std::filesystem::path& library, std::vector<float> elements, std::vector<int64_t> shape,
                       int count) {
  Context context{Model(library)};
  const std::vector<DLTensor> inputs = {{.data = elements.data(),
                                         .device = {kDLCPU, 0},
                                         .ndim = static_cast<int32_t>(shape.size()),
                                         .dtype = {kDLFloat, 32, 1},
                                         .shape = shape.data()}};
  const auto* result = static_cast<const float*>(context.run(inputs).at(0).data);
  return {result, result + count};
}

TEST_F(Graphs, CallsAndComputesCompileWithOpenAndFixedSizes) {
  const Graph graph;
  const dsl::Value rows = dsl::size("rows"), i = dsl::axis("i", rows);
  const Tensor x = graph.input("x", {rows, 2});
  const Tensor y = graph.call("relu", {graph.call("matmul", {x, graph.constant({1, -1}, {2, 1})})});
  graph.output("backwards", dsl::compute("backwards", {i}, y(rows - 1 - i, 0)));

  compile(graph, folder_ / "open.so");
  EXPECT_THAT(run(folder_ / "open.so", {5, 1, 1, 5, 3, 2}, {3, 2}, 3), ElementsAre(1, 0, 4));
  compile(graph, folder_ / "fixed.so", {.shapes = {{"x", {{2, 2}}}}});
  EXPECT_THAT(run(folder_ / "fixed.so", {5, 1, 3, 2}, {2, 2}, 2), ElementsAre(1, 4));
  EXPECT_THROW(run(folder_ / "fixed.so", {5, 1}, {1, 2}, 1), Error);
}

TEST_F(Graphs, AMistakeThrowsAtOnceAndNamesItsLabel) {
  const Graph graph;
  const Tensor x = graph.input("x", {2, 3});
  graph.label("head", "Dense", "net.cfg:7");
  EXPECT_THAT([&] { return graph.call("matmul", {x, x}); },
              ThrowsMessage<Error>(HasSubstr("node \"head\" (Dense, from net.cfg:7)")));
  EXPECT_THAT([&] { Graph().output("y", x); }, ThrowsMessage<Error>(HasSubstr("not a tensor of this graph")));
  const std::vector<float> five(5);
  EXPECT_THROW((void)graph.constant_from_bytes(std::as_bytes(std::span(five)), {2, 3}, "float32"), Error);
  EXPECT_THAT([&] { compile(graph, folder_ / "none.so"); }, ThrowsMessage<Error>(HasSubstr("has no output")));
}

TEST_F(Graphs, AConverterAnswersWithOnnxNodes) {
  const auto converters = std::make_shared<Converters>();
  int converted = 0;
  converters->add("Relu", [&](Node& node) {
    ++converted;
    const Tensor leaky = node.onnx("LeakyRelu", {node.input(0)}, {{"alpha", 0.5}}).front();
    return node.onnx("Clip", {leaky, node.constant({0}), std::nullopt});
  });
  compile_file(KILN_DIGITS_MODEL, folder_ / "ours.so", {.converters = converters});
  compile_file(KILN_DIGITS_MODEL, folder_ / "standard.so");
  EXPECT_GT(converted, 0);

  std::vector<float> image(8 * 8);
  for (size_t at = 0; at < image.size(); ++at) image[at] = static_cast<float>(at % 7) / 7;
  EXPECT_THAT(run(folder_ / "ours.so", image, {1, 1, 8, 8}, 10),
              testing::Pointwise(testing::FloatNear(1e-4F), run(folder_ / "standard.so", image, {1, 1, 8, 8}, 10)));
}

}  // namespace
}  // namespace kiln
