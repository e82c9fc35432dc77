#include "tools/report/page.h"

#include <ranges>

namespace kiln::report {
namespace {

using Json = nlohmann::json;

/// JSON in which no name can end the script element around it, or start a comment.
std::string inert_text(const Json& data) {
  std::string text;
  for (const char letter : data.dump(-1, ' ', true, Json::error_handler_t::replace)) {
    if (letter == '<') {
      text += "\\u003c";
    } else {
      text += letter;
    }
  }
  return text;
}

Json graph_json(const GraphSummary& graph, const TensorTypes& types) {
  Json nodes = Json::array();
  for (const NodeSummary& node : graph.nodes) {
    nodes.push_back({{"name", node.name},
                     {"op", node.op},
                     {"inputs", node.inputs},
                     {"outputs", node.outputs},
                     {"attributes", node.attributes},
                     {"origin", node.origin}});
  }
  const auto weights = graph.weights | std::views::keys;
  return {{"nodes", std::move(nodes)},
          {"types", std::vector<std::pair<std::string, std::string>>(types.begin(), types.end())},
          {"weights", std::vector<std::string>(weights.begin(), weights.end())},
          {"inputs", graph.inputs},
          {"outputs", graph.outputs}};
}

}  // namespace

std::string page_html(const Page& page) {
  Json data = {{"title", page.title}, {"graph", graph_json(page.graph, page.types)}, {"timing", page.timing}};
  data["graph"]["run_types"] =
      std::vector<std::pair<std::string, std::string>>(page.run_types.begin(), page.run_types.end());
  for (const auto& [before, flag] : page.cuts) data["cuts"].push_back({{"before", before}, {"flag", flag}});
  if (!page.offload.empty()) data["offload"] = Json::parse(page.offload);
  if (!page.plan.is_null()) data["plan"] = page.plan;
  if (!page.fault.empty()) data["fault"] = page.fault;
  constexpr std::string_view kPlace = "/* DATA */";
  std::string html(kPageTemplate);
  return html.replace(html.find(kPlace), kPlace.size(), inert_text(data));
}

}  // namespace kiln::report
