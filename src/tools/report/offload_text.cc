#include "tools/report/offload_text.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "support/diagnostic.h"

namespace kiln {
namespace {

using Json = nlohmann::ordered_json;

bool is_offloaded(const Json& layer) { return layer["device"] != "cpu"; }
bool is_on_gpu(const Json& layer) { return layer["device"] == "gpu"; }
bool is_left_behind(const Json& layer) { return !is_offloaded(layer) && layer["eligible"].get<bool>(); }
bool is_host_only(const Json& layer) { return layer.value("host_only", false) && !is_left_behind(layer); }
bool is_other(const Json& layer) { return !is_offloaded(layer) && !is_left_behind(layer) && !is_host_only(layer); }

std::string text(const Json& value) { return value.get<std::string>(); }
std::string number(const Json& value) { return with_separators(value.get<int64_t>()); }

/// Without quotes, but with what a terminal would act on escaped.
std::string printable(const std::string& words) {
  if (std::ranges::none_of(words, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; })) return words;
  return quote(words);
}

/// Rounded down, so that 100% means all.
std::string percentage(const Json& share) {
  return fmt::format("{:.1f}%", std::floor(share["share"].get<double>() * 1000) / 10);
}

std::string nodes_text(const Json& nodes) {
  std::vector<std::string> names;
  for (const Json& node : nodes)
    names.push_back(fmt::format("{} ({})", quote(text(node["name"])), printable(text(node["op_type"]))));
  return fmt::format("{}", fmt::join(names, ", "));
}

/// A copy bears the name of the node that needs it, which may itself run on the host.
std::string title_of(const Json& layer) {
  if (layer["nodes"].empty()) return text(layer["operator"]);
  return (is_on_gpu(layer) && layer["operator"] == "copy" ? "a copy for " : "") + nodes_text(layer["nodes"]);
}

std::string copies_text(const Json& copies, std::string_view indent) {
  std::string lines;
  for (const Json& one : copies) {
    lines += fmt::format("{}{} {}, {} bytes, from {} to {} ({})\n", indent, number(one["count"]),
                         one["count"] == 1 ? "copy" : "copies", number(one["bytes"]), text(one["from"]),
                         text(one["to"]), text(one["intrinsic"]));
  }
  return lines;
}

/// A node may have layers on both sides. It is the host's if the GPU has none of them, or cannot have one.
std::set<Json> nodes_on_gpu(const Json& report) {
  std::set<Json> nodes;
  for (const Json& layer : report["layers"]) {
    if (!is_on_gpu(layer)) continue;
    for (const char* key : {"nodes", "fused_nodes"}) nodes.insert(layer[key].begin(), layer[key].end());
  }
  for (const Json& layer : report["layers"]) {
    if (!is_host_only(layer) && !is_left_behind(layer)) continue;
    for (const Json& node : layer["nodes"]) nodes.erase(node);
  }
  return nodes;
}

std::string host_nodes_text(const std::set<Json>& nodes, const std::set<Json>& on_gpu) {
  std::map<std::string, int> counts;
  for (const Json& node : nodes) {
    if (!on_gpu.contains(node)) ++counts[text(node["op_type"])];
  }
  std::vector<std::string> kinds;
  kinds.reserve(counts.size());
  for (const auto& [op_type, count] : counts) kinds.push_back(fmt::format("{} {}", count, printable(op_type)));
  return kinds.empty() ? "" : fmt::format("  on the host: {}\n", fmt::join(kinds, ", "));
}

std::string totals_text(const Json& report) {
  std::set<Json> nodes, offloaded_nodes;
  for (const Json& layer : report["layers"]) {
    for (const char* key : {"nodes", "fused_nodes"}) nodes.insert(layer[key].begin(), layer[key].end());
    if (is_offloaded(layer)) offloaded_nodes.insert(layer["nodes"].begin(), layer["nodes"].end());
  }
  const bool is_gpu = report["is_gpu"].get<bool>();
  if (is_gpu) offloaded_nodes = nodes_on_gpu(report);
  std::string lines = fmt::format("{}{} takes {} of {} nodes, with {} of all FLOPs", text(report["accelerator"]),
                                  report["simulated"].get<bool>() ? " (simulated)" : "", offloaded_nodes.size(),
                                  nodes.size(), percentage(report["flops"]));
  if (report["matrix_flops"]["total"] != 0) {
    lines += fmt::format(" and {} of those in matmuls and dense convolutions", percentage(report["matrix_flops"]));
  }
  lines += "\n";
  if (is_gpu) lines += host_nodes_text(nodes, offloaded_nodes);
  std::vector<std::string> sizes;
  for (const auto& [name, size] : report["assumed_sizes"].items())
    sizes.push_back(fmt::format("{} = {}", printable(name), size.dump()));
  if (!sizes.empty()) lines += fmt::format("  counted at {}\n", fmt::join(sizes, ", "));
  lines += copies_text(report["copies"], "  ");
  for (const Json& memory : report["memories"]) {
    lines += fmt::format("  {}: at most {} of {} bytes in use\n", text(memory["name"]), number(memory["most_used"]),
                         number(memory["bytes"]));
  }
  return lines;
}

/// At most `most` of the layers that `is_listed` picks.
std::string section(const Json& report, std::string_view heading, bool (*is_listed)(const Json&),
                    size_t most = SIZE_MAX) {
  std::string lines;
  size_t count = 0;
  for (const Json& layer : report["layers"]) {
    if (!is_listed(layer) || ++count > most) continue;
    lines += fmt::format("  {}: {}{}\n", title_of(layer),
                         printable(text(layer[is_offloaded(layer) ? "intrinsic" : "reason"])),
                         layer["flops"] == 0 ? "" : fmt::format(" [{} FLOPs]", number(layer["flops"])));
    lines += copies_text(layer["copies"], "    ");
    if (most == SIZE_MAX && !layer["fused_nodes"].empty()) {
      lines += fmt::format("    fused with it{}: {}\n", is_on_gpu(layer) ? "" : ", on the CPU",
                           nodes_text(layer["fused_nodes"]));
    }
  }
  if (count > most) lines += fmt::format("  and {} more, which --offload-report FILE lists\n", count - most);
  return count == 0 ? "" : fmt::format("{}:\n{}", heading, lines);
}

/// A string of the DOT language, with a line for each part.
std::string dot_label(const std::vector<std::string>& parts) {
  constexpr size_t kWidth = 60;
  std::string label = "\"";
  for (const std::string& part : parts) {
    size_t column = 0;
    for (const char letter : printable(part)) {
      if (++column > kWidth && letter == ' ') {
        label += "\\n";
        column = 0;
      } else {
        if (letter == '"' || letter == '\\') label += '\\';
        label += letter == '&' ? "&amp;" : std::string(1, letter);
      }
    }
    label += "\\n";
  }
  return label + "\"";
}

}  // namespace

std::string offload_summary(std::string_view json) {
  constexpr size_t kMostShown = 10;
  const Json report = Json::parse(json);
  return totals_text(report) + section(report, "left on the CPU", is_left_behind, kMostShown) +
         section(report, "only on the host", is_host_only, kMostShown);
}

std::string offload_text(std::string_view json) {
  const Json report = Json::parse(json);
  return totals_text(report) + section(report, "left on the CPU", is_left_behind) +
         section(report, "only on the host", is_host_only) +
         section(report, report["is_gpu"].get<bool>() ? "on the GPU" : "on the accelerator", is_offloaded) +
         section(report, "other work on the CPU", is_other);
}

std::string offload_graph(std::string_view json) {
  const Json report = Json::parse(json);
  const std::string totals = totals_text(report);
  std::string graph = fmt::format("digraph offload {{\n  label={};\n  labelloc=t;\n  node [shape=box, style=filled];\n",
                                  dot_label({totals.substr(0, totals.find('\n'))}));
  for (const Json& layer : report["layers"]) {
    std::vector<std::string> lines{title_of(layer), text(layer[is_offloaded(layer) ? "intrinsic" : "reason"])};
    int64_t bytes = 0;
    for (const Json& copies : layer["copies"]) bytes += copies["bytes"].get<int64_t>();
    if (bytes > 0) lines.push_back(with_separators(bytes) + " bytes copied");
    if (!layer["fused_nodes"].empty())
      lines.push_back("with " + nodes_text(layer["fused_nodes"]) + (is_on_gpu(layer) ? "" : " on the CPU"));
    const char* colour = is_offloaded(layer)         ? "palegreen"
                         : !is_left_behind(layer)    ? "gray90"
                         : layer["kept"].get<bool>() ? "khaki"
                                                     : "lightcoral";
    graph += fmt::format("  n{} [label={}, fillcolor={}];\n", layer["id"].dump(), dot_label(lines), colour);
    for (const Json& input : layer["inputs"]) graph += fmt::format("  n{} -> n{};\n", input.dump(), layer["id"].dump());
  }
  return graph + "}\n";
}

}  // namespace kiln
