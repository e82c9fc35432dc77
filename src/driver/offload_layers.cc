#include "driver/offload_layers.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "codegen/accel/traffic.h"
#include "codegen/flops.h"
#include "codegen/parallel.h"
#include "ir/op.h"
#include "ir/ops/linear.h"
#include "ir/ops/offload.h"
#include "passes/partition.h"

namespace kiln {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kReportVersion = 1;
/// What a size that is not static counts as, unless it is an input's first axis, which counts as 1.
constexpr int64_t kAssumedSize = 224;

class LayerLister {
 public:
  LayerLister(const accel::Device& device, const std::vector<Remark>& remarks, const std::vector<std::string>& kept)
      : device_(device), kept_(kept.begin(), kept.end()) {
    for (const Remark& remark : remarks) {
      for (const auto& node : remark.span) remarks_.emplace(node->name, remark.text);
    }
  }

  std::vector<OffloadLayer> layers;

  void add(const Function& function) {
    for (const Binding& step : function.bindings) {
      std::set<size_t> sources = sources_of(step.args);
      if (step.is("kernel") || step.op->runtime_rule) {
        layers.push_back(judge(step));
        layers.back().inputs = {sources.begin(), sources.end()};
        sources = {layers.size() - 1};
      } else {
        const std::set<size_t> outside = sources;
        for (const FunctionPtr& body : step.bodies) {
          for (const Expr& param : body->params) sources_[param] = outside;
          add(*body);
          sources.merge(sources_of(body->results));
        }
      }
      for (const Expr& result : step.results) sources_[result] = sources;
    }
  }

 private:
  [[nodiscard]] std::set<size_t> sources_of(const std::vector<Expr>& values) const {
    std::set<size_t> all;
    for (const Expr& value : values) {
      if (const auto found = sources_.find(value); found != sources_.end())
        all.insert(found->second.begin(), found->second.end());
    }
    return all;
  }

  [[nodiscard]] OffloadLayer judge(const Binding& step) const {
    const KernelVerdict verdict =
        step.is("kernel") ? judge_kernel(step, device_) : KernelVerdict{&step, topi::accept(step, device_)};
    OffloadLayer layer{.step = &step, .call = verdict.call, .is_eligible = verdict.acceptance.is_eligible};
    if (const OffloadAttrs* offload = offload_of(step)) {
      layer.intrinsic = offload->intrinsic;
      return layer;
    }
    layer.reason = verdict.acceptance.reason;
    for (const auto& node : layer.call->span) {
      layer.is_kept |= kept_.contains(node->name);
      // The importer knows why a Resize is not an upsampling.
      const auto remark = remarks_.find(node->name);
      if (remark != remarks_.end() && layer.call->is("resize")) layer.reason += "; " + remark->second;
    }
    if (layer.reason.empty())
      layer.reason = layer.is_kept ? "named in --keep-on-cpu" : "the pass partition is disabled";
    return layer;
  }

  const accel::Device& device_;
  std::set<std::string> kept_;
  std::map<std::string, std::string> remarks_;
  /// The layers that a value comes from, looking through views.
  std::unordered_map<Expr, std::set<size_t>> sources_;
};

/// A value for each symbol, at which a model of dynamic shape is counted.
class AssumedSizes {
 public:
  explicit AssumedSizes(const Function& function) {
    for (const Expr& input : function.params) {
      for (int axis = 0; axis < input.rank(); ++axis) {
        const Dim& size = input.dim(axis);
        if (size.kind() == Dim::Kind::kSymbol)
          of_inputs.emplace(size.name(), within(size, axis == 0 ? 1 : kAssumedSize));
      }
    }
  }

  std::map<std::string, int64_t> of_inputs;

  int64_t operator()(const Dim& size) const {
    const auto value_of = [&](const Dim& symbol) -> std::optional<Dim> {
      const auto found = of_inputs.find(symbol.name());
      return found != of_inputs.end() ? found->second : within(symbol, 1);
    };
    return std::max<int64_t>(size.substitute(value_of).value_or(0), 0);
  }

 private:
  static int64_t within(const Dim& symbol, int64_t value) {
    return std::clamp(value, symbol.lower_bound(), symbol.upper_bound());
  }
};

/// Layers of one workload are measured once.
std::vector<accel::Traffic> traffic_of(const LibrarySpec& spec, const Version& version,
                                       const std::vector<OffloadLayer>& layers, const AssumedSizes& sizes) {
  struct Workload {
    std::optional<ChosenSchedule> chosen;
    std::vector<size_t> layers;
  };
  const Placements& placements = version.code.placements;
  std::vector<Workload> workloads;
  std::map<std::string, size_t> positions;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (layers[i].intrinsic.empty()) continue;
    const std::string name = workload_of(*layers[i].step, placements);
    const auto [position, is_new] = positions.try_emplace(name, workloads.size());
    if (is_new) workloads.push_back({spec.schedules ? spec.schedules(name, version.target) : std::nullopt});
    workloads[position->second].layers.push_back(i);
  }

  std::vector<accel::Traffic> traffic(layers.size());
  const auto measure = [&](size_t index) {
    const auto& [chosen, members] = workloads[index];
    const auto with = [&](const Trace* wanted) {
      const accel::Traffic one =
          accel::measure_traffic(*layers[members[0]].step, placements, version.target, wanted, std::cref(sizes));
      for (const size_t member : members) traffic[member] = one;
    };
    try {
      with(chosen ? &chosen->trace : nullptr);
    } catch (const Error&) {
      if (!chosen || chosen->is_required) throw;
      with(nullptr);  // As the library has it, after a warning.
    }
  };
  run_in_parallel(workloads.size(), measure, [](size_t) {});
  return traffic;
}

bool is_matrix_product(const Binding& call) {
  const std::string_view op = topi::described_name(call);
  return op == "matmul" || ((op == "conv" || op == "conv_transpose") && call.attrs.as<ConvAttrs>().groups == 1);
}

struct Share {
  int64_t offloaded = 0, total = 0;

  void add(int64_t amount, bool is_offloaded) {
    total += amount;
    if (is_offloaded) offloaded += amount;
  }
  [[nodiscard]] Json json() const {
    const double share = total == 0 ? 0 : static_cast<double>(offloaded) / static_cast<double>(total);
    return {{"offloaded", offloaded}, {"total", total}, {"share", share}};
  }
};

/// The nodes of `span` that are not in `except`.
Json nodes_json(const Span& span, const Span& except = {}) {
  Json nodes = Json::array();
  for (const auto& node : span) {
    if (std::ranges::count(except, node) == 0) nodes.push_back({{"name", node->name}, {"op_type", node->op_type}});
  }
  return nodes;
}

Json copies_json(const std::vector<accel::Copies>& copies) {
  const auto memory = [](const std::string& name) { return name.empty() ? "main memory" : name; };
  Json list = Json::array();
  for (const auto& [intrinsic, from, to, count, bytes] : copies) {
    list.push_back(
        {{"intrinsic", intrinsic}, {"from", memory(from)}, {"to", memory(to)}, {"count", count}, {"bytes", bytes}});
  }
  return list;
}

void add_traffic(accel::Traffic& total, const accel::Traffic& part) {
  for (const auto& [memory, bytes] : part.on_chip_bytes) {
    total.on_chip_bytes[memory] = std::max(total.on_chip_bytes[memory], bytes);
  }
  for (const accel::Copies& copies : part.copies) {
    const auto known = std::ranges::find(total.copies, copies.intrinsic, &accel::Copies::intrinsic);
    if (known == total.copies.end()) {
      total.copies.push_back(copies);
    } else {
      known->count += copies.count;
      known->bytes += copies.bytes;
    }
  }
}

}  // namespace

std::vector<OffloadLayer> list_layers(const Version& version, const std::vector<Remark>& remarks,
                                      const std::vector<std::string>& kept_nodes) {
  LayerLister lister(*accel::find_device(version.target.accelerator), remarks, kept_nodes);
  lister.add(version.code.function);
  return std::move(lister.layers);
}

std::string offload_json(const LibrarySpec& spec, const Version& version, const std::vector<OffloadLayer>& layers) {
  const Accelerator& accelerator = accel::find_device(version.target.accelerator)->description;
  const AssumedSizes sizes(version.code.function);
  const std::vector<accel::Traffic> traffic = traffic_of(spec, version, layers, sizes);
  Share flops, matrix_flops;
  accel::Traffic total_traffic;
  Json list = Json::array();
  for (size_t i = 0; i < layers.size(); ++i) {
    const OffloadLayer& layer = layers[i];
    const bool is_offloaded = !layer.intrinsic.empty();
    const int64_t own_flops = layer.step->is("kernel") ? sizes(flops_of(*layer.call)) : 0;
    if (is_matrix_product(*layer.call)) matrix_flops.add(own_flops, is_offloaded);
    for (const FunctionPtr& body : layer.step->bodies) {
      for (const Binding& call : body->bindings) flops.add(sizes(flops_of(call)), is_offloaded && &call == layer.call);
    }
    add_traffic(total_traffic, traffic[i]);
    list.push_back({{"id", i},
                    {"operator", layer.call->op->name},
                    {"nodes", nodes_json(layer.call->span)},
                    {"fused_nodes", nodes_json(layer.step->span, layer.call->span)},
                    {"device", is_offloaded ? "accelerator" : "cpu"},
                    {"eligible", layer.is_eligible},
                    {"kept", layer.is_kept},
                    {"intrinsic", is_offloaded ? Json(layer.intrinsic) : Json()},
                    {"reason", is_offloaded ? Json() : Json(layer.reason)},
                    {"flops", own_flops},
                    {"copies", copies_json(traffic[i].copies)},
                    {"on_chip_bytes", traffic[i].on_chip_bytes},
                    {"inputs", layer.inputs}});
  }
  Json memories = Json::array();
  for (const Accelerator::Memory& memory : accelerator.memories) {
    memories.push_back(
        {{"name", memory.name}, {"bytes", memory.bytes}, {"most_used", total_traffic.on_chip_bytes[memory.name]}});
  }
  const Json report = {{"version", kReportVersion},
                       {"accelerator", accelerator.name},
                       {"target", version.target.name()},
                       {"simulated", accelerator.simulated},
                       {"assumed_sizes", sizes.of_inputs},
                       {"flops", flops.json()},
                       {"matrix_flops", matrix_flops.json()},
                       {"memories", memories},
                       {"copies", copies_json(total_traffic.copies)},
                       {"layers", list}};
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace kiln
