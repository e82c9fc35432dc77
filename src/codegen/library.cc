#include "codegen/library.h"

#include <algorithm>
#include <future>
#include <unordered_map>

#include "codegen/address_space.h"
#include "codegen/host/program.h"
#include "codegen/library_kind.h"
#include "codegen/link/linker.h"
#include "codegen/object_cache.h"
#include "codegen/schedule_chooser.h"
#include "support/parallel.h"

namespace kiln {
namespace {

/// The distinct kernels of a library, in order of first use.
class KernelSet {
 public:
  explicit KernelSet(const std::filesystem::path& cache) : cache_(cache) {}

  /// Takes `kernel.compile`, which holds a whole pipeline, and keeps it only for a kernel that is new and not cached.
  void add(Kernel& kernel, size_t version) {
    auto compile = std::exchange(kernel.compile, {});
    const auto [found, is_new] = indices_.try_emplace(kernel.symbol, entries_.size());
    if (is_new) {
      Entry& entry = entries_.emplace_back(kernel.symbol);
      entry.is_for_gpu = !kernel.launches.empty();
      if (auto cached = cache_.find(kernel.symbol)) {
        entry.object = std::move(*cached);
      } else {
        entry.compile = std::move(compile);
        missing_.push_back(found->second);
      }
    }
    std::vector<size_t>& versions = entries_[found->second].versions;
    if (versions.empty() || versions.back() != version) versions.push_back(version);
  }

  [[nodiscard]] size_t missing_count() const { return missing_.size(); }

  void compile_missing(const std::function<void(size_t)>& on_progress) {
    const auto compile = [&](size_t index) {
      Entry& entry = entries_[missing_[index]];
      entry.object = std::exchange(entry.compile, {})();
      if (!entry.object.bytes.empty()) cache_.store(entry.symbol, entry.object);
    };
    const uint64_t limit = cache_limit();
    run_in_parallel(missing_.size(), compile, on_progress);
    if (!missing_.empty()) cache_.trim(limit);
  }

  void add_scratch_to(std::vector<host::VersionPlan>& plans) const {
    for (const Entry& entry : entries_) {
      for (const size_t version : entry.versions) {
        plans[version].shared_scratch = std::max(plans[version].shared_scratch, entry.object.shared_scratch);
        plans[version].task_scratch = std::max(plans[version].task_scratch, entry.object.task_scratch);
      }
    }
  }

  [[nodiscard]] std::vector<std::string_view> objects() const {
    std::vector<std::string_view> objects;
    objects.reserve(entries_.size());
    for (const Entry& entry : entries_) {
      if (!entry.is_for_gpu) objects.emplace_back(entry.object.bytes);
    }
    return objects;
  }

  [[nodiscard]] host::GpuSources gpu_sources() const {
    host::GpuSources sources;
    for (const Entry& entry : entries_) {
      if (entry.is_for_gpu) sources.emplace(entry.symbol, entry.object.bytes);
    }
    return sources;
  }

 private:
  struct Entry {
    explicit Entry(std::string name) : symbol(std::move(name)) {}

    std::string symbol;
    bool is_for_gpu = false;
    std::function<KernelObject()> compile;
    KernelObject object;
    std::vector<size_t> versions;
  };

  ObjectCache cache_;
  std::vector<Entry> entries_;
  std::unordered_map<std::string, size_t> indices_;
  std::vector<size_t> missing_;
};

/// Starts a phase, and gives the function that reports how much of it is done.
std::function<void(size_t)> start_phase(const LibrarySpec& spec, std::string_view phase, size_t total) {
  if (!spec.progress || total == 0) return [](size_t) {};
  const auto report = [&spec, phase, total](size_t done) {
    spec.progress(phase, static_cast<int>(done), static_cast<int>(total));
  };
  report(0);
  return report;
}

std::vector<host::VersionPlan> plan_versions(const LibrarySpec& spec, ScheduleChooser& chooser, KernelSet& kernels) {
  const auto is_kernel = [](const Binding& call) { return call.is("kernel"); };
  size_t total = 0;
  for (const Version& version : spec.versions)
    total += std::ranges::count_if(version.code.function.bindings, is_kernel);
  const auto report = start_phase(spec, "scheduling kernels", total);

  size_t done = 0;
  std::vector<host::VersionPlan> plans;
  for (const Version& version : spec.versions) {
    const auto lower = [&](const Binding& call) {
      Kernel kernel = chooser.lower(call, version);
      kernels.add(kernel, plans.size());
      report(std::min(++done, total));  // Those in bodies are not in the total.
      return kernel;
    };
    plans.push_back({host::plan_function(version.code, lower)});
  }
  return plans;
}

void write_weights(const LibrarySpec& spec, const PerSpace<Weights>& weights, const OutputFile& file, int64_t start) {
  const auto report = start_phase(spec, "packing weights", weights.host.count() + weights.gpu.count());
  weights.host.write(file, start, report);
  if (host::weight_bytes(spec, weights) == weights.host.size()) return;
  weights.gpu.write(file, start + weights.host.size(), [&](size_t done) { report(weights.host.count() + done); });
}

void link(const LinkJob& job, LibraryKind kind) {
  if (kind == LibraryKind::kObject) return link_elf_object(job);
  if (kind == LibraryKind::kArchive) return link_elf_archive(job);
  switch (job.target.platform().system) {
    case System::kWeb:
      return link_wasm(job);
    case System::kWindows:
      return link_dll(job);
    case System::kMacOs:
      return link_dylib(job);
    default:
      return link_elf_library(job);
  }
}

}  // namespace

void build_library(const LibrarySpec& spec, const std::filesystem::path& output,
                   const std::function<void(const MemoryNeed&)>& write_beside) {
  ensure(!spec.versions.empty(), "a library needs a version");
  const LibraryKind kind = kind_of(output);
  const Target& target = spec.versions.back().target;
  // First, so that a fault in these costs no compile.
  const std::vector<std::string_view> linked = system_files(kind, target);
  OutputFile file(output, static_cast<std::filesystem::perms>(kind == LibraryKind::kShared ? 0777 : 0666));

  ScheduleChooser chooser(spec);
  KernelSet kernels(spec.cache);
  std::vector<host::VersionPlan> plans;
  for (bool again = true; again; again = chooser.take_failures()) {
    kernels = KernelSet(spec.cache);
    // A new thread gets a heap of its own. The passes leave this one's full of holes, which makes Halide's many small
    // allocations miss the cache, and more so the larger the graph.
    constexpr auto kOnANewThreadIfPossible = std::launch::async | std::launch::deferred;
    plans = std::async(kOnANewThreadIfPossible, [&] { return plan_versions(spec, chooser, kernels); }).get();
    kernels.compile_missing(start_phase(spec, "compiling kernels", kernels.missing_count()));
  }
  kernels.add_scratch_to(plans);

  const auto report_linked = start_phase(spec, "linking", 1);
  PerSpace<Weights> weights;
  const host::HostProgram host_program = host::compile_host_program(spec, plans, kernels.gpu_sources(), weights);
  const int64_t weight_bytes = host::weight_bytes(spec, weights);
  check_fits(spec, weight_bytes, host_program.memory.bytes);
  LinkJob job{kernels.objects(),
              linked,
              target,
              spec.prefix,
              output,
              file,
              weight_bytes,
              [&](const OutputFile& to, int64_t start) {
                report_linked(1);
                write_weights(spec, weights, to, start);
              }};
  job.can_generate = spec.decoder.logits >= 0;
  job.objects.emplace_back(host_program.object);
  link(job, kind);
  if (write_beside) write_beside(host_program.memory);
  file.commit();
}

}  // namespace kiln
