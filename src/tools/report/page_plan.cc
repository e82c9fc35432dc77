#include <algorithm>
#include <map>

#include "codegen/host/plan.h"
#include "codegen/schedule_chooser.h"
#include "ir/op.h"
#include "tools/report/page.h"

namespace kiln::report {
namespace {

using Json = nlohmann::json;
using Kind = host::Storage::Kind;
/// For an open size where the model did not run, as `kiln bench` guesses it.
constexpr int64_t kGuessedSize = 224;
constexpr int64_t kAlignment = 64;

/// Gives numbers to the sizes that depend on the inputs' shapes.
class Sizes {
 public:
  Sizes(const std::vector<Expr>& params, const std::vector<Ints>& shapes) {
    for (size_t index = 0; index < params.size(); ++index) {
      for (int axis = 0; axis < params[index].rank(); ++axis) {
        const Dim& size = params[index].dim(axis);
        if (size.kind() != Dim::Kind::kSymbol) continue;
        values_.emplace(size.name(), index < shapes.size() ? shapes[index].at(axis) : axis == 0 ? 1 : kGuessedSize);
      }
    }
  }

  /// Empty for one that depends on data.
  [[nodiscard]] std::optional<int64_t> of(const Dim& size) const {
    const Dim known = size.substitute([&](const Dim& symbol) {
      const auto found = values_.find(symbol.name());
      return found == values_.end() ? std::nullopt : std::optional<Dim>(found->second);
    });
    return known.is_static() ? std::optional(known.value()) : std::nullopt;
  }

  [[nodiscard]] const std::map<std::string, int64_t>& values() const { return values_; }

 private:
  std::map<std::string, int64_t> values_;
};

Json or_null(std::optional<int64_t> number) { return number ? Json(*number) : Json(); }

class PlanWriter {
 public:
  PlanWriter(const host::FunctionPlan& main, const Profile& profile)
      : sizes_(main.function->params, profile.shapes), times_(profile.kernels) {
    // The chart has one axis, on which the GPU's arena follows the host's.
    for (const Space space : kSpaces) {
      arena_starts_[space] = arena_;
      arena_ += main.arenas[space].static_bytes;
      for (const std::vector<Dim>& region : main.arenas[space].regions) {
        region_offsets_[space].push_back(arena_);
        int64_t largest = 0;
        for (const Dim& bytes : region) largest = std::max(largest, sizes_.of(bytes).value_or(0));
        arena_ += (largest + kAlignment - 1) / kAlignment * kAlignment;
      }
    }
    add_function(main, 0, arena_starts_);
  }

  [[nodiscard]] Json json() const {
    return {{"steps", steps_},
            {"blocks", blocks_},
            {"arena", arena_},
            {"gpu_arena", arena_ - arena_starts_.gpu},
            {"sizes", sizes_.values()}};
  }

 private:
  void add_step(const host::Step& step, int depth) {
    std::vector<std::string> nodes;
    for (const auto& node : step.call->span) nodes.push_back(node->name);
    const std::string name = step.kernel ? step.kernel->name : step.call->op->name;
    Json entry = {{"name", name}, {"nodes", nodes}, {"depth", depth}};
    if (const auto [first, last] = times_.equal_range({name, nodes}); first != last)
      entry["seconds"] = times_.extract(first).mapped();
    if (step.kernel) entry["flops"] = or_null(sizes_.of(step.kernel->flops));
    if (step.kernel && !step.kernel->launches.empty()) entry["device"] = "GPU";
    steps_.push_back(std::move(entry));
  }

  void add_block(const Expr& base, const host::Storage& storage, PerSpace<int64_t> arena_offset) {
    Json block = {{"type", to_string(base.type())},
                  {"first", steps_.size()},
                  {"bytes", or_null(sizes_.of(host::bytes_of(base)))},
                  {"kind", storage.kind == Kind::kOutput ? "output" : "heap"}};
    if (storage.space == Space::kGpu) block["on_gpu"] = true;
    if (storage.kind == Kind::kStatic || storage.kind == Kind::kRegion) {
      block["kind"] = "arena";
      block["offset"] = storage.kind == Kind::kStatic ? arena_offset[storage.space] + storage.index
                                                      : region_offsets_[storage.space].at(storage.index);
    }
    blocks_.push_back(std::move(block));
  }

  void add_function(const host::FunctionPlan& plan, int depth, PerSpace<int64_t> arena_offset) {
    std::unordered_map<Expr, size_t> live;
    for (const host::Step& step : plan.steps) {
      for (const Expr& base : step.starting) {
        live.emplace(base, blocks_.size());
        add_block(base, plan.storage.at(base), arena_offset);
      }
      add_step(step, depth);
      for (const host::FunctionPlan& body : step.bodies)
        add_function(body, depth + 1,
                     {arena_offset.host + step.body_offset.host, arena_offset.gpu + step.body_offset.gpu});
      for (const Expr& base : step.ending) blocks_[live.extract(base).mapped()]["last"] = steps_.size() - 1;
    }
    for (const auto& [base, index] : live) blocks_[index]["last"] = steps_.size() - 1;
  }

  Sizes sizes_;
  decltype(Profile::kernels) times_;
  PerSpace<std::vector<int64_t>> region_offsets_;
  PerSpace<int64_t> arena_starts_;
  int64_t arena_ = 0;
  Json steps_ = Json::array(), blocks_ = Json::array();
};

}  // namespace

Json plan_json(const LibrarySpec& spec, const Profile& profile) {
  const Version& version = spec.versions.front();
  ScheduleChooser chooser(spec);
  const host::FunctionPlan plan = host::plan_function(version.code, [&](const Binding& call) {
    Kernel kernel = chooser.lower(call, version);
    kernel.compile = {};  // It holds a whole pipeline.
    return kernel;
  });
  Json data = PlanWriter(plan, profile).json();
  data["target"] = version.target.name();
  return data;
}

}  // namespace kiln::report
