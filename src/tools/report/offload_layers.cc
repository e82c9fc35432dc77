#include "tools/report/offload_layers.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "codegen/accel/traffic.h"
#include "codegen/flops.h"
#include "ir/op.h"
#include "ir/ops/linear.h"
#include "ir/ops/offload.h"
#include "ir/ops/transfer.h"
#include "passes/assumed_sizes.h"
#include "passes/gpu/choose.h"
#include "passes/partition.h"
#include "support/parallel.h"

namespace kiln {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kReportVersion = 1;
constexpr const char* kKept = "named in --keep-on-cpu";
constexpr const char* kNotPartitioned = "the pass partition is disabled";

class LayerLister {
 public:
  LayerLister(const Target& target, const std::vector<Remark>& remarks, const Plan& plan)
      : target_(target), kept_(plan.kept_on_cpu), is_partitioned_(!plan.disabled_passes.contains("partition")) {
    for (const Remark& remark : remarks) {
      for (const auto& node : remark.span) remarks_.emplace(node->name, remark.text);
    }
  }

  std::vector<OffloadLayer> list(const Function& function) && {
    may_use_float64_ = gpu_may_use_float64(function, target_);
    add(function);
    if (!layers_.empty()) std::ranges::copy(unclaimed_, std::back_inserter(layers_.back().transfers));
    return std::move(layers_);
  }

 private:
  void add(const Function& function) {
    for (const Binding& step : function.bindings) {
      std::set<size_t> sources = sources_of(step.args);
      if (step.is("kernel") || step.op->runtime_rule) {
        layers_.push_back(target_.has_gpu() ? judge_for_gpu(step) : judge(step));
        if (offload_of(step) != nullptr) layers_.back().transfers = std::exchange(unclaimed_, {});
        layers_.back().inputs = {sources.begin(), sources.end()};
        sources = {layers_.size() - 1};
      } else if (is_transfer(step)) {
        (step.is("to_host") && !sources.empty() ? layers_[*sources.rbegin()].transfers : unclaimed_).push_back(&step);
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

  [[nodiscard]] std::set<size_t> sources_of(const std::vector<Expr>& values) const {
    std::set<size_t> all;
    for (const Expr& value : values) {
      if (const auto found = sources_.find(value); found != sources_.end())
        all.insert(found->second.begin(), found->second.end());
    }
    return all;
  }

  [[nodiscard]] OffloadLayer judge(const Binding& step) const {
    const accel::Device& device = *accel::find_device(target_.accelerator);
    const KernelVerdict verdict =
        step.is("kernel") ? judge_kernel(step, device) : KernelVerdict{&step, topi::accept(step, device)};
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
    if (layer.reason.empty()) layer.reason = layer.is_kept ? kKept : kNotPartitioned;
    return layer;
  }

  [[nodiscard]] OffloadLayer judge_for_gpu(const Binding& step) const {
    const bool is_kernel = step.is("kernel");
    OffloadLayer layer{
        .step = &step, .call = is_kernel ? &main_call(step) : &step, .is_eligible = is_kernel && is_heavy(step)};
    if (const OffloadAttrs* offload = offload_of(step)) {
      layer.intrinsic = offload->intrinsic;
      return layer;
    }
    layer.is_kept = std::ranges::any_of(step.span, [&](const auto& node) { return kept_.contains(node->name); });
    if (const std::optional<std::string> obstacle = gpu_obstacle(step, target_, may_use_float64_)) {
      layer.reason = *obstacle;
      layer.is_host_only = !step.is("check_indices");
    } else if (layer.is_kept || !is_partitioned_) {
      layer.reason = layer.is_kept ? kKept : kNotPartitioned;
    } else {
      layer.reason = "light work on values that the host has or needs";
    }
    return layer;
  }

  const Target& target_;
  const std::set<std::string>& kept_;
  bool is_partitioned_, may_use_float64_ = true;
  std::vector<OffloadLayer> layers_;
  /// Transfers that wait for a layer to be counted with.
  std::vector<const Binding*> unclaimed_;
  std::map<std::string, std::string> remarks_;
  /// The layers that a value comes from, looking through views.
  std::unordered_map<Expr, std::set<size_t>> sources_;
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
    const std::string name = workload_of(*layers[i].step, placements, version.target);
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
  return op == "matmul" || op == "narrow_matmul" ||
         ((op == "conv" || op == "conv_transpose") && call.attrs.as<ConvAttrs>().groups == 1);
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

accel::Traffic gpu_copy(const std::string& name, bool is_upload, int64_t bytes) {
  const std::string gpu = "the GPU";
  accel::Traffic traffic;
  traffic.copies.push_back({name, is_upload ? "" : gpu, is_upload ? gpu : "", 1, bytes});
  return traffic;
}

std::vector<accel::Traffic> gpu_traffic_of(const std::vector<OffloadLayer>& layers, const AssumedSizes& sizes) {
  std::vector<accel::Traffic> traffic(layers.size());
  for (size_t i = 0; i < layers.size(); ++i) {
    for (const Binding* call : layers[i].transfers)
      add_traffic(traffic[i], gpu_copy(call->op->name, call->is("to_gpu"), sizes.bytes(call->result())));
  }
  return traffic;
}

/// What the runtime copies for a caller whose tensors are all on the host.
accel::Traffic staging_traffic(const PlacedFunction& code, const AssumedSizes& sizes) {
  accel::Traffic traffic;
  for (const Expr& input : code.function.params) {
    if (code.on_gpu.contains(input)) add_traffic(traffic, gpu_copy("inputs", true, sizes.bytes(input)));
  }
  for (const Expr& output : code.function.results) {
    if (code.on_gpu.contains(output)) add_traffic(traffic, gpu_copy("outputs", false, sizes.bytes(output)));
  }
  return traffic;
}

}  // namespace

std::vector<OffloadLayer> list_layers(const Version& version, const std::vector<Remark>& remarks, const Plan& plan) {
  return LayerLister(version.target, remarks, plan).list(version.code.function);
}

std::string offload_json(const LibrarySpec& spec, const Version& version, const std::vector<OffloadLayer>& layers) {
  const bool is_gpu = version.target.has_gpu();
  const Accelerator* accelerator = is_gpu ? nullptr : &accel::find_device(version.target.accelerator)->description;
  const AssumedSizes sizes(version.code.function);
  const std::vector<accel::Traffic> traffic =
      is_gpu ? gpu_traffic_of(layers, sizes) : traffic_of(spec, version, layers, sizes);
  Share flops, matrix_flops;
  accel::Traffic total_traffic = staging_traffic(version.code, sizes);
  Json list = Json::array();
  for (size_t i = 0; i < layers.size(); ++i) {
    const OffloadLayer& layer = layers[i];
    const bool is_offloaded = !layer.intrinsic.empty();
    const int64_t own_flops = layer.step->is("kernel") ? sizes(flops_of(*layer.call)) : 0;
    if (is_matrix_product(*layer.call)) matrix_flops.add(own_flops, is_offloaded);
    for (const FunctionPtr& body : layer.step->bodies) {
      for (const Binding& call : body->bindings)
        flops.add(sizes(flops_of(call)), is_offloaded && (is_gpu || &call == layer.call));
    }
    add_traffic(total_traffic, traffic[i]);
    list.push_back({{"id", i},
                    {"operator", layer.call->op->name},
                    {"nodes", nodes_json(layer.call->span)},
                    {"fused_nodes", nodes_json(layer.step->span, layer.call->span)},
                    {"device", !is_offloaded ? "cpu"
                               : is_gpu      ? "gpu"
                                             : "accelerator"},
                    {"eligible", layer.is_eligible},
                    {"kept", layer.is_kept},
                    {"intrinsic", is_offloaded ? Json(layer.intrinsic) : Json()},
                    {"reason", is_offloaded ? Json() : Json(layer.reason)},
                    {"flops", own_flops},
                    {"copies", copies_json(traffic[i].copies)},
                    {"on_chip_bytes", traffic[i].on_chip_bytes},
                    {"inputs", layer.inputs}});
    if (is_gpu) list.back()["host_only"] = layer.is_host_only;
  }
  Json memories = Json::array();
  if (!is_gpu) {
    for (const Accelerator::Memory& memory : accelerator->memories) {
      memories.push_back(
          {{"name", memory.name}, {"bytes", memory.bytes}, {"most_used", total_traffic.on_chip_bytes[memory.name]}});
    }
  }
  const Json report = {{"version", kReportVersion},
                       {"accelerator", is_gpu ? version.target.gpu_name() : accelerator->name},
                       {"is_gpu", is_gpu},
                       {"target", version.target.name()},
                       {"simulated", !is_gpu && accelerator->simulated},
                       {"assumed_sizes", sizes.of_inputs},
                       {"flops", flops.json()},
                       {"matrix_flops", matrix_flops.json()},
                       {"memories", memories},
                       {"copies", copies_json(total_traffic.copies)},
                       {"layers", list}};
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace kiln
