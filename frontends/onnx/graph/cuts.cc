#include "frontends/onnx/graph/cuts.h"

#include <algorithm>

#include "support/diagnostic.h"
#include "support/suggest.h"

namespace kiln::onnx_frontend {
namespace {

Error unknown_tensor(const pb::GraphProto& graph, const Names& known, const std::string& name,
                     std::string_view option) {
  const auto node = std::ranges::find(graph.node(), name, [](const pb::NodeProto& other) { return other.name(); });
  const bool is_node = node != graph.node().end() && node->output_size() > 0;
  return error("{} names {}, which is not a tensor of the model", option, quote(name))
      .help(is_node ? "that is a node: name its output, " + quote(node->output(0)) : suggest(name, known));
}

}  // namespace

Names without_repeats(const Names& names) {
  Names distinct;
  std::unordered_set<std::string_view> seen;
  std::ranges::copy_if(names, std::back_inserter(distinct), [&](auto name) { return seen.insert(name).second; });
  return distinct;
}

Names checked_cuts(const pb::GraphProto& graph, const std::vector<std::string>& cuts, std::string_view option) {
  if (cuts.empty()) return {};
  const Names known = tensor_names(graph);
  Names found;
  for (size_t first = 0, last = 0; first < cuts.size(); first = ++last) {
    // The command line splits at commas, also those within a name.
    std::string name = cuts[first];
    while (!std::ranges::binary_search(known, name) && ++last < cuts.size()) name += "," + cuts[last];
    if (last == cuts.size()) throw unknown_tensor(graph, known, cuts[first], option);
    found.push_back(*std::ranges::lower_bound(known, name));
  }
  return without_repeats(found);
}

}  // namespace kiln::onnx_frontend
