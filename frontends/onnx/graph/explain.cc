#include "frontends/onnx/graph/explain.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "frontends/onnx/graph/origin.h"
#include "frontends/onnx/graph/provenance.h"
#include "frontends/onnx/post_processing.h"

namespace kiln::onnx_frontend {
namespace {

constexpr int kMostInputs = 8;
constexpr size_t kMostTraced = 3;

/// The sizes that a message singles out. Those within a shape, or that say which axis or input is meant, are not.
Ints quoted_sizes(std::string_view message) {
  constexpr std::string_view kBeforeIndex[] = {"axis ", "position ", "input ", "output ", "rank ", "opset ", "index "};
  Ints sizes;
  int depth = 0;
  for (size_t at = 1; at < message.size(); ++at) {
    depth += message[at] == '[' ? 1 : message[at] == ']' && depth > 0 ? -1 : 0;
    if (depth > 0 || message[at - 1] != ' ' || std::isdigit(static_cast<unsigned char>(message[at])) == 0) continue;
    int64_t size = 0;
    const std::string_view rest(std::from_chars(&message[at], message.end(), size).ptr, message.end());
    const bool continues = rest.size() > 1 && (rest[0] == ',' || rest[0] == '.') && rest[1] >= '0' && rest[1] <= '9';
    const auto precedes = [&](std::string_view word) { return message.substr(0, at).ends_with(word); };
    if (continues || size < 2 || std::ranges::any_of(kBeforeIndex, precedes)) continue;
    if (std::ranges::find(sizes, size) == sizes.end()) sizes.push_back(size);
  }
  return sizes;
}

/// A size may be in several operands. The one that the others lack on that axis is the one at issue.
std::optional<std::pair<int, Number>> find_size(const Node::State& node, int64_t size) {
  std::optional<std::pair<int, Number>> found;
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    const Expr& tensor = node.inputs[input].tensor;
    if (!tensor) continue;
    const std::string_view name = node.proto.input(input);
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      if (!tensor.dim(axis).is(size)) continue;
      const auto has_too = [&](const Value& other) {
        const int there = other.tensor ? axis + other.tensor.rank() - tensor.rank() : -1;
        return &other != &node.inputs[input] && there >= 0 && other.tensor.dim(there).is(size);
      };
      if (std::ranges::none_of(node.inputs, has_too)) return std::pair(input, Number{name, size, axis});
      if (!found) found = {input, Number{name, size, axis}};
    }
    if (holds_element(tensor, size)) return std::pair(input, Number{name, size});
  }
  return found;
}

}  // namespace

Error explain(Error fault, const Node::State& node, const Span& span) {
  const Ints sizes = quoted_sizes(fault.what());
  fault = std::move(fault).at(describe(span));
  const Origin origin = origin_of(node.proto);
  if (const std::string source = describe(origin); !source.empty()) {
    fault = std::move(fault).note("it was exported from " + source +
                                  (origin.code.empty() ? "" : "\n          " + origin.code));
  }
  for (int i = 0; i < std::min<int>(kMostInputs, static_cast<int>(node.inputs.size())); ++i) {
    if (!node.inputs[i]) continue;
    fault = std::move(fault).note(
        fmt::format("input {} is {}, {}", i, quote(node.proto.input(i)), describe_value(node.inputs[i])));
  }

  size_t traced = 0;
  for (const int64_t size : sizes) {
    const auto found = find_size(node, size);
    if (!found || traced == kMostTraced) continue;
    const auto& [input, number] = *found;
    const std::vector<std::string> steps = trace_number(node.scope, number);
    if (steps.empty()) continue;
    ++traced;
    const std::string where = number.axis ? fmt::format("on axis {} of", *number.axis) : "in";
    fault = std::move(fault).note(fmt::format("the {} {} input {} comes from\n          {}", size, where, input,
                                              fmt::join(steps, "\n          ")));
  }

  if (!fault.has_help()) fault = std::move(fault).help("correct this node or what feeds it, and export again");
  const bool is_in_main_graph = node.scope.graph == &node.importer.file.proto().graph();
  if (!is_in_main_graph || node.inputs.empty() || !node.inputs[0]) return fault;
  const auto gives_it = [&](const pb::NodeProto& other) {
    return std::ranges::count(other.output(), node.proto.input(0));
  };
  if (std::ranges::none_of(node.scope.graph->node(), gives_it)) return fault;
  return std::move(fault).help("or stop before this node with " + outputs_flag({node.proto.input(0)}));
}

}  // namespace kiln::onnx_frontend
