#include "frontends/onnx/graph/schemas.h"

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "frontends/onnx/graph/forms.h"

namespace kiln_onnx {

#define KILN_ONNX_SCHEMA(name, version)                           \
  class ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(Onnx, version, name); \
  template <>                                                     \
  OpSchema GetOpSchema<ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(Onnx, version, name)>();
#include <onnx/schema_list.inc>
#undef KILN_ONNX_SCHEMA

class ONNX_PREVIEW_OPERATOR_SET_SCHEMA_CLASS_NAME(1, FlexAttention);
template <>
OpSchema GetOpSchema<ONNX_PREVIEW_OPERATOR_SET_SCHEMA_CLASS_NAME(1, FlexAttention)>();

}  // namespace kiln_onnx

namespace kiln::onnx_frontend {
namespace {

struct Definition {
  const char* name;
  int version;
  pb::OpSchema (*build)();
};

/// In ascending order of version.
constexpr Definition kDefinitions[] = {
#define KILN_ONNX_SCHEMA(name, version) \
  {#name, version, &pb::GetOpSchema<pb::ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(Onnx, version, name)>},
#include <onnx/schema_list.inc>
#undef KILN_ONNX_SCHEMA
};

struct Revision {
  int version;
  std::function<pb::OpSchema()> build;
};
using History = std::vector<Revision>;

const std::map<std::string, History, std::less<>>& histories() {
  static const auto by_name = [] {
    std::map<std::string, History, std::less<>> result;
    for (const pb::OpSchema& schema : unofficial_schemas()) {
      result[schema.Name()].push_back({1, [&schema] { return schema; }});
    }
    for (const auto& [name, version, build] : kDefinitions) result[name].push_back({version, build});
    for (auto& [name, build] : microsoft_schemas()) result[name].push_back({1, std::move(build)});
    for (auto& [name, build] : ml_schemas()) result[name].push_back({1, std::move(build)});
    result["ai.onnx.preview::FlexAttention"].push_back(
        {1, &pb::GetOpSchema<pb::ONNX_PREVIEW_OPERATOR_SET_SCHEMA_CLASS_NAME(1, FlexAttention)>});
    return result;
  }();
  return by_name;
}

const History& history_of(std::string_view op_type) {
  static const History none;
  const auto found = histories().find(op_type);
  return found == histories().end() ? none : found->second;
}

}  // namespace

int newest_opset() { return std::prev(std::end(kDefinitions))->version; }

std::vector<std::string> schema_names() {
  std::vector<std::string> names;
  for (const auto& [name, history] : histories()) names.emplace_back(name);
  return names;
}

std::vector<int> schema_versions(std::string_view op_type) {
  std::vector<int> versions;
  for (const Revision& revision : history_of(op_type)) versions.push_back(revision.version);
  return versions;
}

const pb::OpSchema* find_schema(std::string_view op_type, int opset) {
  const History& history = history_of(op_type);
  const auto later = std::ranges::upper_bound(history, opset, {}, &Revision::version);
  if (later == history.begin()) return nullptr;
  const Revision& revision = *std::prev(later);

  static std::mutex mutex;
  static std::map<const Revision*, std::unique_ptr<pb::OpSchema>> built;
  const std::scoped_lock lock(mutex);
  std::unique_ptr<pb::OpSchema>& schema = built[&revision];
  if (!schema) {
    schema = std::make_unique<pb::OpSchema>(revision.build());
    schema->Finalize();
  }
  return schema.get();
}

}  // namespace kiln::onnx_frontend
