#include "codegen/host/plan.h"

#include <algorithm>
#include <string>
#include <unordered_set>

#include "codegen/host/arena.h"
#include "ir/ops/host.h"
#include "ir/state.h"

namespace kiln::host {
namespace {

using Kind = Storage::Kind;

struct Surroundings {
  const Placements& placements;
  const std::unordered_set<Expr>& on_gpu;
  const std::function<Kernel(const Binding&)>& lower;
  /// The symbols that have a value at the binding at hand.
  std::unordered_set<std::string> defined;
};

/// Times are counted in steps: something known at time t is known before step t runs.
class Planner {
 public:
  Planner(const Function& function, Surroundings& surroundings, bool is_main)
      : function_(function), surroundings_(surroundings), is_main_(is_main) {
    plan_.function = &function;
  }

  FunctionPlan plan() && {
    for (const Expr& param : function_.params) define_symbols(param.shape());
    for (const Binding& call : function_.bindings) add(call);
    for (const Expr& result : function_.results) use(result, now());
    choose_storage();
    for (auto& [base, storage] : plan_.storage) {
      storage.space = gpu_buffers_.contains(base) ? Space::kGpu : space_of(base, surroundings_.on_gpu);
    }
    for (const Space space : kSpaces) assign_offsets(space);
    for (const auto& [name, time] : symbol_times_) surroundings_.defined.erase(name);
    return std::move(plan_);
  }

 private:
  struct Lifetime {
    size_t first = 0, last = 0;
    bool is_returned = false;
    /// A result that passes to the caller outlives the function.
    bool escapes = false;
  };

  [[nodiscard]] size_t now() const { return plan_.steps.size(); }

  void define_symbols(const std::vector<Dim>& dims) {
    for (const Dim& dim : dims) {
      if (dim.kind() == Dim::Kind::kSymbol && surroundings_.defined.insert(dim.name()).second) {
        symbol_times_.emplace(dim.name(), now());
      }
    }
  }

  [[nodiscard]] size_t time_known(const std::vector<Dim>& dims) const {
    size_t time = 0;
    for (const Dim& dim : dims) {
      if (dim.is_static()) continue;
      for (const Dim& symbol : dim.symbols()) {
        if (const auto found = symbol_times_.find(symbol.name()); found != symbol_times_.end()) {
          time = std::max(time, found->second);
        }
      }
    }
    return time;
  }

  void use(const Expr& value, size_t time) {
    const Expr& base = base_of(value, surroundings_.placements);
    if (base.is_constant() || params_.contains(base)) return;
    const auto [entry, is_new] = lifetimes_.try_emplace(base, Lifetime{.first = time});
    if (is_new) bases_.push_back(base);
    entry->second.last = time;
  }

  void add(const Binding& call) {
    if (call.is("guard")) {
      add_guard(call);
    } else if (call.is("kernel")) {
      add_kernel(call);
    } else if (call.op->fusion_class == Fusion::kHost) {
      add_host_step(call);
    } else {
      // A view or a concatenation needs no step: placement has made its results and its operands share storage.
      ensure(call.op->view_rule || call.is("concat") ||
                 std::ranges::all_of(call.results, [&](const Expr& r) { return surroundings_.placements.contains(r); }),
             "an operator outside a kernel reached the host program: " + call.op->name);
    }
  }

  /// A guard runs as soon as its sizes are known: producers write into a concatenation before its guard is reached.
  void add_guard(const Binding& call) {
    const auto& attrs = call.attrs.as<GuardAttrs>();
    const size_t time = std::max(time_known({attrs.condition}), time_known(attrs.numbers));
    (time == 0 ? plan_.guards : plan_.steps[time - 1].guards).push_back(&call);
  }

  void add_kernel(const Binding& call) {
    if (std::ranges::all_of(call.results, [](const Expr& result) { return volume(result.shape()).is(0); })) return;
    Step step{.call = &call, .kernel = surroundings_.lower(call)};
    const bool is_for_gpu = !step.kernel->launches.empty();
    for (const std::vector<Expr>* values : {&call.args, &call.results}) {
      for (const Expr& value : *values) {
        ensure(value.is_constant() || surroundings_.on_gpu.contains(value) == is_for_gpu,
               "a kernel's operand is not in the memory where the kernel runs");
      }
    }
    for (const KernelBuffer& buffer : step.kernel->buffers) {
      if (!buffer.value) continue;
      use(buffer.value, now());
      if (is_for_gpu) gpu_buffers_.insert(base_of(buffer.value, surroundings_.placements));
    }
    plan_.steps.push_back(std::move(step));
  }

  void add_host_step(const Binding& call) {
    const size_t time = now();
    Step step{.call = &call};
    for (const FunctionPtr& body : call.bodies) step.bodies.push_back(Planner(*body, surroundings_, false).plan());
    plan_.steps.push_back(std::move(step));

    for (const Expr& arg : call.args) use(arg, time);
    if (call.is("read_dims")) define_symbols(call.attrs.as<ReadDimsAttrs>().symbols);
    for (const Expr& result : call.results) define_symbols(result.shape());
    for (const Expr& result : call.results) {
      ensure(!surroundings_.placements.contains(result), "the result of a host operator has a placement");
      use(result, time);
      lifetimes_.at(result).is_returned = !call.bodies.empty() || time_known(result.shape()) > time;
    }
  }

  /// Whether `result` is all of a base that nothing else has claimed, and so can leave the function without a copy.
  bool claim_base(const Expr& result, int64_t index) {
    const Expr& base = base_of(result, surroundings_.placements);
    const auto found = lifetimes_.find(base);
    if (found == lifetimes_.end() || found->second.escapes) return false;
    if (base != result) {
      // A state's base is larger only in a step, where the runtime provides it.
      const bool is_all = bytes_of(base) == bytes_of(result) || in_plain_run(base.type()) == result.type();
      if (!surroundings_.placements.at(result).view.offset.is(0) || !is_all) return false;
    }
    Lifetime& lifetime = found->second;
    if (is_main_) {
      if (lifetime.is_returned || time_known(result.shape()) > lifetime.first) return false;
      plan_.storage[base] = {Kind::kOutput, index};
    } else {
      plan_.storage[base] = {lifetime.is_returned ? Kind::kReturned : Kind::kHeap};
    }
    lifetime.escapes = true;
    return true;
  }

  [[nodiscard]] Kind storage_kind(const Expr& base, const Lifetime& lifetime) const {
    if (lifetime.is_returned) return Kind::kReturned;
    if (bytes_of(base).is_static()) return Kind::kStatic;
    return is_main_ && time_known(base.shape()) == 0 ? Kind::kRegion : Kind::kHeap;
  }

  void choose_storage() {
    for (size_t i = 0; i < function_.results.size(); ++i) {
      const Expr& result = function_.results[i];
      // A result that no step touches is empty. No step would allocate it, so it gets a fixed address.
      const auto found = lifetimes_.find(base_of(result, surroundings_.placements));
      if (found != lifetimes_.end() && found->second.first == now()) {
        plan_.storage[found->first] = {Kind::kStatic, 0};
        lifetimes_.erase(found);
      }
      plan_.copied.push_back(!claim_base(result, static_cast<int64_t>(i)));
    }
    for (const Expr& base : bases_) {
      const auto found = lifetimes_.find(base);
      if (found == lifetimes_.end()) continue;
      const Lifetime& lifetime = found->second;
      plan_.steps[lifetime.first].starting.push_back(base);
      if (lifetime.escapes) continue;
      plan_.storage[base] = {storage_kind(base, lifetime)};
      (lifetime.last == now() ? plan_.ending : plan_.steps[lifetime.last].ending).push_back(base);
    }
  }

  void assign_offsets(Space space) {
    StaticArena fixed;
    DynamicArena sized;
    for (Step& step : plan_.steps) {
      for (const Expr& base : step.starting) {
        Storage& storage = plan_.storage.at(base);
        if (storage.space != space) continue;
        if (storage.kind == Kind::kStatic) storage.index = fixed.allocate(bytes_of(base).value());
        if (storage.kind == Kind::kRegion) storage.index = sized.allocate(bytes_of(base));
      }
      int64_t body_bytes = 0;
      for (const FunctionPlan& body : step.bodies) body_bytes = std::max(body_bytes, body.arenas[space].static_bytes);
      if (body_bytes > 0) {
        step.body_offset[space] = fixed.allocate(body_bytes);
        fixed.release(step.body_offset[space], body_bytes);
      }
      for (const Expr& base : step.ending) {
        const Storage& storage = plan_.storage.at(base);
        if (storage.space != space) continue;
        if (storage.kind == Kind::kStatic) fixed.release(storage.index, bytes_of(base).value());
        if (storage.kind == Kind::kRegion) sized.release(storage.index);
      }
    }
    plan_.arenas[space] = {fixed.size(), sized.regions()};
  }

  const Function& function_;
  Surroundings& surroundings_;
  bool is_main_;
  std::unordered_set<Expr> params_{function_.params.begin(), function_.params.end()};
  /// The time at which each symbol that this function defines becomes known.
  std::unordered_map<std::string, size_t> symbol_times_;
  std::unordered_map<Expr, Lifetime> lifetimes_;
  /// The buffers on the GPU. Beside the placed values, they include the temporaries between a kernel's launches.
  std::unordered_set<Expr> gpu_buffers_;
  /// In order of first use, so that the plan does not depend on addresses.
  std::vector<Expr> bases_;
  FunctionPlan plan_;
};

}  // namespace

FunctionPlan plan_function(const PlacedFunction& code, const std::function<Kernel(const Binding&)>& lower) {
  Surroundings surroundings{code.placements, code.on_gpu, lower, {}};
  return Planner(code.function, surroundings, true).plan();
}

const Expr& base_of(const Expr& value, const Placements& placements) {
  const auto found = placements.find(value);
  return found == placements.end() ? value : found->second.base;
}

Dim bytes_of(const Expr& value) { return volume(value.shape()) * byte_size(value.dtype()); }

}  // namespace kiln::host
