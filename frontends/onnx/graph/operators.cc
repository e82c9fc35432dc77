#include "frontends/onnx/graph/operators.h"

#include <algorithm>
#include <limits>

#include "frontends/onnx/graph/forms.h"
#include "frontends/onnx/graph/schemas.h"
#include "frontends/onnx/model_limits.h"

namespace kiln::onnx_frontend {
namespace {

std::string qualified_name(const pb::NodeProto& node) {
  return canonical_domain(node.domain()).empty() ? node.op_type() : node.domain() + "::" + node.op_type();
}

std::string printable(const std::string& name) {
  const auto is_plain = [](char letter) { return letter > ' ' && letter <= '~'; };
  return !name.empty() && std::ranges::all_of(name, is_plain) ? name : quote(name);
}

/// ONNX Runtime saves such operators at its highest level of optimisation.
bool is_laid_out_for_one_machine(std::string_view domain) {
  return domain == "com.microsoft.nchwc" || domain == "com.ms.internal.nhwc";
}

class OperatorCheck {
 public:
  OperatorCheck(const Operators& operators, Planner& planner) : operators_(operators), planner_(planner) {}

  /// Gives the number of nodes that the plan expands to.
  int64_t visit(const Plan& plan, const Opsets& opsets, int depth) {
    if (depth > kMaxNesting) throw nesting_too_deep();
    int64_t size = 0;
    for (const pb::NodeProto* node : plan.nodes) {
      const Implementation found = operators_.find(*node, opsets);
      if (!found.obstacle.empty()) unsupported_[{qualified_name(*node), found.obstacle}].push_back(node);
      size += 1 + (found.function != nullptr ? visit_function(*found.function, *node, depth + 1) : 0);
      for (const auto& attribute : node->attribute()) {
        if (attribute.has_g()) size += visit(planner_.plan(attribute.g()), opsets, depth + 1);
      }
      if (size > kMaxNodes) throw too_many_nodes();
    }
    return size;
  }

  void report() const {
    if (unsupported_.empty()) return;
    constexpr size_t kMostNamed = 3;
    std::string lines;
    for (const auto& [kind, nodes] : unsupported_) {
      std::vector<std::string> names;
      for (size_t i = 0; i < std::min(nodes.size(), kMostNamed); ++i) names.push_back(quote(node_name(*nodes[i])));
      if (nodes.size() > kMostNamed) names.push_back(fmt::format("and {} more", nodes.size() - kMostNamed));
      lines += fmt::format("\n   | {} {}: node{} {}", printable(kind.first), kind.second, nodes.size() == 1 ? "" : "s",
                           fmt::join(names, ", "));
    }
    Error fault = error("the model has {} unsupported operator{}{}", unsupported_.size(),
                        unsupported_.size() == 1 ? "" : "s", lines);
    const auto is_local = [](const auto& entry) { return is_laid_out_for_one_machine(entry.second[0]->domain()); };
    if (std::ranges::any_of(unsupported_, is_local)) {
      throw std::move(fault)
          .help("compile the model as it was before ONNX Runtime optimised it")
          .help("or save it again with graph_optimization_level = ORT_ENABLE_EXTENDED");
    }
    throw std::move(fault)
        .help("export again with standard operators in their place, or define them as functions in the model")
        .help("or give them converters with --plugin (see docs/guide/adding-a-converter.md)")
        .help("or cut the graph around them with --inputs and --outputs");
  }

 private:
  int64_t visit_function(const pb::FunctionProto& function, const pb::NodeProto& call, int depth) {
    constexpr int64_t kBeingVisited = -1;
    const auto [entry, is_new] = function_sizes_.emplace(&function, kBeingVisited);
    if (is_new) {
      const Plan& plan = planner_.plan(function);
      if (!plan.free_names.empty()) {
        throw undefined_tensor(plan.free_names.front(), {}).note("in the function " + quote(function.name()));
      }
      entry->second = visit(plan, operators_.opsets().with(function.opset_import()), depth);
    }
    if (entry->second != kBeingVisited) return entry->second;
    throw error("the function {} is recursive: its calls form a cycle, which ONNX does not allow",
                quote(function.name()))
        .at(describe(call))
        .help("write the repetition as a Loop");
  }

  const Operators& operators_;
  Planner& planner_;
  std::map<const pb::FunctionProto*, int64_t> function_sizes_;
  /// By operator and obstacle.
  std::map<std::pair<std::string, std::string>, std::vector<const pb::NodeProto*>> unsupported_;
};

}  // namespace

Opsets Opsets::with(const Imports& imports) const {
  std::map<std::string_view, int> imported;
  for (const auto& import : imports) {
    const std::string_view domain = canonical_domain(import.domain());
    if (domain.empty() && (import.version() < 1 || import.version() > newest_opset() + kOpsetsAhead)) {
      throw error("the model imports opset {}, but the known opsets are 1 to {}", import.version(), newest_opset())
          .help(fmt::format("export again with an opset of at most {}", newest_opset()));
    }
    // ONNX binds a node to the highest version of a domain that is imported more than once.
    int& version = imported[domain];
    version = static_cast<int>(std::clamp<int64_t>(import.version(), version, std::numeric_limits<int>::max()));
  }
  Opsets result = *this;
  for (const auto& [domain, version] : imported) result.versions_[domain] = version;
  return result;
}

Opsets Opsets::with_default(int version) const {
  Opsets result = *this;
  result.versions_[""] = version;
  return result;
}

int Opsets::version(std::string_view domain) const {
  const auto found = versions_.find(canonical_domain(domain));
  return found == versions_.end() ? 0 : found->second;
}

Operators::Operators(const pb::ModelProto& model, ConverterTable plugins)
    : plugins_(std::move(plugins)),
      opsets_(model.opset_import().empty() ? Opsets().with_default(1) : Opsets().with(model.opset_import())) {
  for (const pb::FunctionProto& function : model.functions()) {
    const auto [entry, is_new] =
        functions_.try_emplace({canonical_domain(function.domain()), function.name(), function.overload()}, &function);
    if (!is_new && entry->second->SerializeAsString() != function.SerializeAsString()) {
      throw error("the function {} is defined twice", quote(function.name())).help("remove or rename one of the two");
    }
  }
}

Implementation Operators::find(const pb::NodeProto& node, const Opsets& opsets) const {
  const auto plugin = plugins_.empty() ? plugins_.end() : plugins_.find(qualified_name(node));
  if (plugin == plugins_.end()) return find_without_plugins(node, opsets);
  const bool is_standard = canonical_domain(node.domain()).empty();
  return {.converter = plugin->second.get(),
          .schema = is_standard ? find_schema(node.op_type(), opsets.version("")) : nullptr};
}

Implementation Operators::find_without_plugins(const pb::NodeProto& node, const Opsets& opsets) const {
  const std::string_view domain = canonical_domain(node.domain());
  if (const auto local = functions_.find({domain, node.op_type(), node.overload()}); local != functions_.end()) {
    return {.function = local->second};
  }
  const int opset = opsets.version(domain);
  const Converter* converter = dmlc::Registry<Converter>::Find(qualified_name(node));
  if (!domain.empty()) {
    const pb::OpSchema* schema = find_schema(qualified_name(node), std::max(opset, 1));
    if (converter != nullptr) return {.converter = converter, .schema = schema};
    if (schema != nullptr && has_function(*schema)) return {.schema = schema};
    if (domain == kMicrosoftDomain) return {.obstacle = "is an operator of ONNX Runtime that is not implemented"};
    if (domain == kMlDomain) return {.obstacle = "is not implemented, as nothing that takes strings or maps is"};
    if (is_laid_out_for_one_machine(domain)) return {.obstacle = "has its data laid out for the machine that saved it"};
    return {.obstacle = "is outside the standard domain, and the model does not define it"};
  }
  if (opset == 0) return {.obstacle = "is in the default domain, for which the model imports no opset"};

  const std::vector<int> versions = schema_versions(node.op_type());
  if (opset > newest_opset() && (versions.empty() || versions.front() > kSettledOpset)) {
    return {.obstacle = fmt::format("may be new or redefined in opset {}, and only opsets up to {} are known", opset,
                                    newest_opset())};
  }
  const pb::OpSchema* schema = find_schema(node.op_type(), opset);
  if (schema == nullptr) {
    if (!versions.empty()) {
      return {.obstacle = fmt::format("needs opset {}, and the model imports opset {}", versions.front(), opset)};
    }
    if (converter == nullptr) return {.obstacle = "is not an operator of ONNX"};
  }
  if (converter != nullptr && opset >= converter->first_opset) return {.converter = converter, .schema = schema};
  if (schema != nullptr && has_function(*schema)) return {.schema = schema};
  if (converter == nullptr) return {.obstacle = "is not implemented"};
  return {.obstacle =
              fmt::format("is implemented from opset {}, and the model imports {}", converter->first_opset, opset)};
}

void check_operators(const Plan& plan, const Operators& operators, Planner& planner) {
  OperatorCheck check(operators, planner);
  check.visit(plan, operators.opsets(), 0);
  check.report();
}

Error too_many_nodes() {
  return error("the model expands to more than the limit of {} nodes", with_separators(kMaxNodes))
      .help("write repeated parts as a Loop, or compile the model in parts with --inputs and --outputs");
}

}  // namespace kiln::onnx_frontend
