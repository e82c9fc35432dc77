// PyTorch's two exporters record a node's origin differently:
//
//   torch.export   metadata "pkg.torch.onnx.name_scopes"   ['', 'head', 'head.m.0', 'conv2d']
//                  metadata "pkg.torch.onnx.stack_trace"   File "head.py", line 57, in forward   (outermost first)
//   TorchScript    the node's name                         /head/m.0/Conv
//                  doc_string, if verbose                  head.py(57): forward                  (innermost first)
#include "frontends/onnx/graph/origin.h"

#include <algorithm>
#include <vector>

#include "support/diagnostic.h"

namespace kiln::onnx_frontend {
namespace {

constexpr size_t kLongestShown = 200;
constexpr size_t kNone = std::string_view::npos;

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = text.find(separator)) != kNone; text.remove_prefix(end + 1)) {
    parts.push_back(text.substr(0, end));
  }
  parts.push_back(text);
  return parts;
}

/// Trimmed, short, and with nothing that a terminal would act on.
std::string shown(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  std::string result(text.substr(0, kLongestShown));
  std::erase_if(result, [](unsigned char letter) { return letter < 0x20 || letter == 0x7f; });
  return text.size() > kLongestShown ? result + "..." : result;
}

std::string_view metadata(const pb::NodeProto& node, std::string_view key) {
  for (const auto& entry : node.metadata_props()) {
    if (entry.key() == key) return entry.value();
  }
  return {};
}

std::string module_from_scopes(std::string_view scopes) {
  // Every second part lies between quotes, and the last of those names the operator.
  const std::vector<std::string_view> parts = split(scopes, '\'');
  return parts.size() >= 5 ? shown(parts[parts.size() - 4]) : "";
}

std::string module_from_name(std::string_view name) {
  if (!name.starts_with('/')) return {};
  std::vector<std::string_view> scopes = split(name.substr(1), '/');
  scopes.pop_back();
  // An item of a Sequential repeats its container: /layer1/layer1.0/conv1/Conv.
  std::vector<std::string_view> path;
  for (const std::string_view scope : scopes) {
    if (!path.empty() && scope.starts_with(std::string(path.back()) + ".")) path.pop_back();
    path.push_back(scope);
  }
  return shown(fmt::format("{}", fmt::join(path, ".")));
}

bool is_users(std::string_view file) { return file.find("/torch/") == kNone && !file.starts_with("<eval_with_key>"); }

std::string_view leading_digits(std::string_view text) { return text.substr(0, text.find_first_not_of("0123456789")); }

void read_traceback(std::string_view trace, Origin& origin) {
  constexpr std::string_view kFile = "File \"", kLine = "\", line ";
  const std::vector<std::string_view> lines = split(trace, '\n');
  for (size_t i = 0; i < lines.size(); ++i) {
    const size_t start = lines[i].find(kFile);
    const size_t end = start == kNone ? kNone : lines[i].find(kLine, start + kFile.size());
    if (end == kNone) continue;
    const std::string_view file = lines[i].substr(start + kFile.size(), end - start - kFile.size());
    if (!is_users(file)) continue;
    origin.line = shown(fmt::format("{}:{}", file, leading_digits(lines[i].substr(end + kLine.size()))));
    origin.code = i + 1 < lines.size() && lines[i + 1].find(kFile) == kNone ? shown(lines[i + 1]) : "";
  }
}

void read_script_frames(std::string_view frames, Origin& origin) {
  constexpr std::string_view kEnd = ".py(";
  for (const std::string_view line : split(frames, '\n')) {
    const size_t end = line.find(kEnd);
    if (end == kNone || !is_users(line.substr(0, end))) continue;
    const std::string_view number = leading_digits(line.substr(end + kEnd.size()));
    if (number.empty()) continue;
    origin.line = shown(fmt::format("{}.py:{}", line.substr(0, end), number));
    return;
  }
}

}  // namespace

Origin origin_of(const pb::NodeProto& node) {
  const std::string_view scopes = metadata(node, "pkg.torch.onnx.name_scopes");
  Origin origin{.module = scopes.empty() ? module_from_name(node.name()) : module_from_scopes(scopes)};
  read_traceback(metadata(node, "pkg.torch.onnx.stack_trace"), origin);
  if (origin.line.empty()) read_traceback(node.doc_string(), origin);
  if (origin.line.empty()) read_script_frames(node.doc_string(), origin);
  return origin;
}

std::string describe(const Origin& origin) {
  if (origin.module.empty()) return origin.line;
  return "module " + origin.module + (origin.line.empty() ? "" : ", at " + origin.line);
}

}  // namespace kiln::onnx_frontend
