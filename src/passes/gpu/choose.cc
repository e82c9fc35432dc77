// Chooses the kernels that a GPU runs: all that it can, except light ones that would only add copies.
//
//   conv -> decode -> non_max_suppression -> gather -> concat        top_k -> gather -> matmul
//   GPU     GPU       host                   host      host          host     GPU       GPU
//
// Heavy kernels (see is_heavy) always go to the GPU, and steps that it cannot run stay on the host. Only light kernels,
// such as the gathers above, have a choice. A backward sweep finds which of those two kinds will read each value, and a
// forward sweep decides each light kernel from that, and from where its operands were made.
#include "passes/gpu/choose.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/op.h"
#include "ir/ops/custom.h"
#include "ir/ops/host.h"
#include "ir/ops/offload.h"
#include "ir/space.h"
#include "passes/assumed_sizes.h"
#include "passes/gpu/transfers.h"
#include "passes/kernel_call.h"
#include "schedule/trace.h"

namespace kiln {
namespace {

/// Up to here one download is expected to cost less than an upload, a launch and a smaller download.
constexpr int64_t kCheapDownloadBytes = 256 << 10;

/// Whether a user's schedule has steps, none of which binds a loop to the GPU's threads.
bool is_scheduled_for_cpu(const Binding& custom) {
  const Trace trace = parse_trace(custom.attrs.as<CustomAttrs>().schedule, "trace");
  return trace.steps && !trace.steps->empty() && std::ranges::count(*trace.steps, Step::Kind::kBind, &Step::kind) == 0;
}

/// The size of a launch's arguments. It errs on the large side, since strides and stages are not chosen yet.
int64_t argument_bytes(const Binding& kernel) {
  constexpr int64_t kBufferBytes = 16, kScalarBytes = 8, kSpareBuffers = 4, kSpareScalars = 8;
  std::unordered_set<Expr> buffers(kernel.args.begin(), kernel.args.end());
  buffers.insert(kernel.results.begin(), kernel.results.end());
  for (const Binding& call : kernel.bodies[0]->bindings) {
    for (const Expr& arg : call.args) {
      const bool is_immediate = arg.dtype() == DType::kF32 && volume(arg.shape()).is(1);
      if (arg.is_constant() && !is_immediate) buffers.insert(arg);
    }
  }
  std::unordered_set<Dim> sizes;
  int64_t strides = 0;
  for (const Expr& buffer : buffers) {
    if (is_static(buffer.shape())) continue;
    sizes.insert(buffer.shape().begin(), buffer.shape().end());
    strides += buffer.rank() - 1;
  }
  return kBufferBytes * (std::ssize(buffers) + kSpareBuffers) +
         kScalarBytes * (std::ssize(sizes) + strides + kSpareScalars);
}

bool has_float64(const std::vector<Expr>& values) { return std::ranges::count(values, DType::kF64, &Expr::dtype) > 0; }

/// Sizes, indices and conditions, as opposed to a model's data.
bool is_bookkeeping(const Binding& kernel) {
  const auto is_index_or_tiny = [](const Expr& value) {
    return !is_float(value.dtype()) || volume(value.shape()).upper_bound() <= Expr::kMaxTracked;
  };
  return std::ranges::all_of(kernel.args, is_index_or_tiny) && std::ranges::all_of(kernel.results, is_index_or_tiny);
}

class Chooser {
 public:
  Chooser(const Target& target, const AssumedSizes& sizes, bool may_use_float64)
      : target_(target), sizes_(sizes), may_use_float64_(may_use_float64) {}

  void run(Function& function, bool is_main) {
    for (Binding& call : function.bindings) {
      if (needs_kernel(call)) call = make_kernel({call});
    }
    for (const Expr& result : function.results) leads_to_[result].host = !is_main;
    for (auto call = function.bindings.rbegin(); call != function.bindings.rend(); ++call) find_needs(*call);
    for (Binding& call : function.bindings) decide(call);
  }

 private:
  /// The space of a step that has no choice.
  [[nodiscard]] std::optional<Space> fixed_space(const Binding& call) const {
    if (is_view_or_concat(call)) return std::nullopt;
    if (!call.is("kernel") || gpu_obstacle(call, target_, may_use_float64_)) return Space::kHost;
    return is_heavy(call) ? std::optional(Space::kGpu) : std::nullopt;
  }

  static Spaces union_of(const std::vector<Expr>& values, const std::unordered_map<Expr, Spaces>& sets) {
    Spaces all;
    for (const Expr& value : values) {
      if (const auto found = sets.find(value); found != sets.end()) all |= found->second;
    }
    return all;
  }

  void find_needs(const Binding& call) {
    const std::optional<Space> fixed = fixed_space(call);
    const Spaces needs = fixed ? only(*fixed) : union_of(call.results, leads_to_);
    for (size_t i = 0; i < first_borrowed_operand(call); ++i) leads_to_[call.args[i]] |= needs;
  }

  /// One download serves every reshape of a value.
  [[nodiscard]] const Expr& unreshaped(const Expr& value) const {
    const auto found = reshaped_from_.find(value);
    return found == reshaped_from_.end() ? value : found->second;
  }

  [[nodiscard]] int64_t bytes_to_download(const Binding& kernel) const {
    int64_t bytes = 0;
    for (const Expr& arg : kernel.args) {
      if (union_of({arg}, comes_from_).gpu && !downloaded_.contains(unreshaped(arg))) bytes += sizes_.bytes(arg);
    }
    return bytes;
  }

  [[nodiscard]] Space light_kernel_space(const Binding& kernel, Spaces sources) const {
    const Spaces needs = union_of(kernel.results, leads_to_);
    bool stays = false;
    if (!sources.gpu && needs.host && is_bookkeeping(kernel)) {
      stays = true;
    } else if (sources.host && !needs.gpu) {
      stays = bytes_to_download(kernel) <= kCheapDownloadBytes;
    }
    return stays ? Space::kHost : Space::kGpu;
  }

  void decide(Binding& call) {
    Spaces sources = union_of(call.args, comes_from_);
    if (call.is("reshape")) reshaped_from_.emplace(call.result(), unreshaped(call.args[0]));
    if (!is_view_or_concat(call)) {
      const std::optional<Space> fixed = fixed_space(call);
      const Space space = fixed ? *fixed : light_kernel_space(call, sources);
      if (space == Space::kGpu) {
        mark_for_gpu(call);
      } else {
        for (size_t i = 0; i < first_borrowed_operand(call); ++i) downloaded_.insert(unreshaped(call.args[i]));
      }
      if (!call.is("kernel")) decide_bodies(call);
      // Arithmetic on inputs and sizes is on the host for one reader's sake, and should not draw the others there.
      if (fixed || space == Space::kGpu || sources.host) sources = only(space);
    }
    for (const Expr& result : call.results) comes_from_[result] = sources;
  }

  void decide_bodies(Binding& call) {
    for (FunctionPtr& body : call.bodies) {
      Chooser inner(target_, sizes_, may_use_float64_);
      const size_t skipped = call.args.size() - body->params.size();
      for (size_t i = skipped; i < call.args.size(); ++i) {
        inner.comes_from_[body->params[i - skipped]] =
            i < first_borrowed_operand(call) ? only(Space::kHost) : union_of({call.args[i]}, comes_from_);
      }
      auto marked = std::make_shared<Function>(*body);
      inner.run(*marked, false);
      body = marked;
    }
  }

  const Target& target_;
  const AssumedSizes& sizes_;
  bool may_use_float64_;
  /// The spaces of the steps without a choice that a value reaches through light ones.
  std::unordered_map<Expr, Spaces> leads_to_;
  /// Empty for inputs and constants, which may be had anywhere.
  std::unordered_map<Expr, Spaces> comes_from_;
  std::unordered_map<Expr, Expr> reshaped_from_;
  std::unordered_set<Expr> downloaded_;
};

}  // namespace

void choose_gpu_kernels(Function& function, const Target& target) {
  const AssumedSizes sizes(function);
  Chooser(target, sizes, gpu_may_use_float64(function, target)).run(function, true);
}

bool gpu_may_use_float64(const Function& model, const Target& target) {
  return target.gpu != Target::Gpu::kOpenCl || has_float64(model.params) || has_float64(model.results);
}

std::optional<std::string> gpu_obstacle(const Binding& step, const Target& target, bool may_use_float64) {
  if (step.is("check_indices")) return "check_indices runs on the host, which reports an index that is out of range";
  if (!step.is("kernel")) return fmt::format("{} runs on the host, as it has no code for a GPU", step.op->name);
  for (const Binding& call : step.bodies.at(0)->bindings) {
    if (call.is("scatter_elements") || call.is("scatter_nd") || call.is("cumulate"))
      return fmt::format("{} must write its elements in order", call.op->name);
    if (call.is("custom_scheduled") && is_scheduled_for_cpu(call)) return "its own schedule has no bind step";
    if (!may_use_float64 && (has_float64(call.args) || has_float64(call.results)))
      return "it computes in float64, which an OpenCL device need not have";
  }
  const int64_t limit = target.gpu == Target::Gpu::kOpenCl ? 1024 : 4096;
  if (argument_bytes(step) <= limit) return std::nullopt;
  return fmt::format("it has so many operands that its arguments may pass the limit of {} bytes", limit);
}

bool is_heavy(const Binding& kernel) {
  const Binding& call = main_call(kernel);
  if (call.is("reduce") || call.is("integer_sum") || call.is("softmax") || call.is("normalize") ||
      call.is("normalize_rms"))
    return false;
  if (call.is("quantization_grid")) return false;
  return call.op->fusion_class == Fusion::kAnchor || is_custom(call);
}

const Binding& main_call(const Binding& kernel) {
  const std::vector<Binding>& calls = kernel.bodies.at(0)->bindings;
  const auto anchor =
      std::ranges::find(calls, Fusion::kAnchor, [](const Binding& call) { return call.op->fusion_class; });
  return anchor == calls.end() ? calls.back() : *anchor;
}

void mark_for_gpu(Binding& kernel) {
  OffloadAttrs attrs;
  attrs.call = static_cast<int>(&main_call(kernel) - kernel.bodies[0]->bindings.data());
  attrs.intrinsic = "gpu";
  kernel.attrs = attrs;
}

}  // namespace kiln
