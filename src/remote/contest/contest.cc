#include "remote/contest/contest.h"

#include <link.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <nlohmann/json.hpp>
#include <optional>
#include <thread>
#include <vector>

#include "loader/cpu_name.h"
#include "remote/contest/tensors.h"
#include "runtime/os/os.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::json;
using Samples = std::vector<double>;
/// The inputs of each run in a turn.
using Runs = std::vector<ContestTensors>;

/// Threads that all the contestants share, and that never sleep. With a pool each, one's threads would still spin in
/// the other's turn, and a turn would start by waking threads that inside a model are awake.
class SharedThreads {
 public:
  explicit SharedThreads(int count) {
    for (int worker = 1; worker < count; ++worker)
      threads_.emplace_back([this, worker](const std::stop_token& stop) { serve(worker, stop); });
  }

  KilnParallelFor parallel_for() { return {run, this}; }

 private:
  template <typename Ready>
  static void await(const Ready& ready) {
    for (int spins = 1; !ready(); ++spins) {
      if (spins % 1024 == 0) sched_yield();
#if defined(__x86_64__)
      __builtin_ia32_pause();
#endif
    }
  }

  static void run(void* user, int32_t count, void (*job)(void*, int32_t), void* argument) {
    auto& self = *static_cast<SharedThreads*>(user);
    self.job_ = job;
    self.argument_ = argument;
    self.count_ = count;
    self.pending_ = std::ssize(self.threads_);
    ++self.generation_;
    job(argument, 0);
    await([&] { return self.pending_ == 0; });
  }

  void serve(int worker, const std::stop_token& stop) {
    for (uint64_t served = 0;; ++served) {
      await([&] { return generation_ != served || stop.stop_requested(); });
      if (generation_ == served) return;
      if (worker < count_) job_(argument_, worker);
      --pending_;
    }
  }

  void (*job_)(void*, int32_t) = nullptr;
  void* argument_ = nullptr;
  int32_t count_ = 0;
  std::atomic<uint64_t> generation_ = 0;
  std::atomic<int64_t> pending_ = 0;
  std::vector<std::jthread> threads_;
};

/// A library's weights are its last segment.
std::span<const char> weights_of(const Model& model) {
  struct Query {
    uintptr_t inside;
    std::span<const char> weights;
  } query{reinterpret_cast<uintptr_t>(&model.api()), {}};
  const auto visit = [](dl_phdr_info* library, size_t, void* data) {
    auto& query = *static_cast<Query*>(data);
    bool found = false;
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD) continue;
      const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
      found = found || query.inside - start < segment.p_memsz;
      if (found) query.weights = {reinterpret_cast<const char*>(start), segment.p_memsz};
    }
    return found ? 1 : 0;
  };
  dl_iterate_phdr(visit, &query);
  return query.weights;
}

/// On armv7 only the kernel may.
void evict([[maybe_unused]] std::span<const char> memory) {
  [[maybe_unused]] constexpr size_t kCacheLine = 64;
#if defined(__x86_64__)
  unsigned a = 0, b = 0, c = 0, d = 0;
  static const bool can_overlap = __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (b & bit_CLFLUSHOPT) != 0;
  for (size_t at = 0; at < memory.size(); at += kCacheLine) {
    if (can_overlap)
      asm volatile("clflushopt %0" : : "m"(memory[at]));
    else
      asm volatile("clflush %0" : : "m"(memory[at]));
  }
  asm volatile("mfence" : : : "memory");
#elif defined(__aarch64__)
  for (size_t at = 0; at < memory.size(); at += kCacheLine) asm volatile("dc civac, %0" : : "r"(&memory[at]));
  asm volatile("dsb ish" : : : "memory");
#endif
}

bool is_copy(std::string_view kernel) { return kernel == "to_gpu" || kernel == "to_host"; }

struct Contestant {
  Contestant(const Model& model, KilnOptions options, const Json& rules)
      : context(model, options), is_elsewhere(rules.contains("elsewhere")) {
    if (!is_elsewhere) weights = weights_of(model);
    if (!rules.value("on_gpu", false)) return;
    counts_only_kernels = !rules.at("whole_model");
    options.profile = 0;
    if (!counts_only_kernels) unprofiled.emplace(model, options);
  }

  /// Gives the time that it took.
  static double run_in(Context& context, const Runs& inputs, const ContestTensors& outputs) {
    double seconds = 0;
    for (const ContestTensors& run : inputs) {
      std::vector<DLTensor> results = outputs.tensors();
      const auto start = Clock::now();
      context.run(run.tensors(), results);
      seconds += std::chrono::duration<double>(Clock::now() - start).count();
    }
    return seconds;
  }

  void run(const Runs& inputs, const ContestTensors& outputs) {
    run_in(context, inputs, outputs);
    if (unprofiled) run_in(*unprofiled, inputs, outputs);
  }

  /// Without the time that tensors take to get there and back.
  double time_there(const Runs& inputs) {
    double total = 0;
    for (const ContestTensors& run : inputs) total += context.time(run.tensors(), 1, 1, 0).at(0);
    return total;
  }

  void timed_run(const Runs& inputs, const ContestTensors& outputs) {
    const std::span<const KilnKernelProfile> so_far = context.profile();
    const std::vector<KilnKernelProfile> before(so_far.begin(), so_far.end());
    double total = is_elsewhere ? time_there(inputs) : run_in(context, inputs, outputs);
    const std::span<const KilnKernelProfile> after = context.profile();
    if (after.size() != before.size()) throw Error("the kernels that the model runs differ from run to run");
    const auto seconds_of = [&](size_t i) {
      return 1e-9 * static_cast<double>(after[i].nanoseconds - before[i].nanoseconds);
    };
    if (counts_only_kernels) {
      total = 0;
      for (size_t i = 0; i < after.size(); ++i) total += is_copy(after[i].kernel) ? 0 : seconds_of(i);
    } else {
      kernel_seconds.resize(after.size());
      for (size_t i = 0; i < after.size(); ++i) kernel_seconds[i].push_back(seconds_of(i));
    }
    seconds.push_back(unprofiled ? run_in(*unprofiled, inputs, outputs) : total);
  }

  Context context;
  bool is_elsewhere;
  /// Times the whole run on a GPU, since a profiled one waits for each kernel before it launches the next.
  std::optional<Context> unprofiled;
  bool counts_only_kernels = false;
  std::span<const char> weights;
  Samples seconds;
  std::vector<Samples> kernel_seconds;
};

/// Noise only ever adds time, so fastest runs compare well after a few rounds. The first rounds need a wider margin.
bool is_hopeless(const std::vector<Contestant>& contestants, double ratio) {
  const Samples& last = contestants.back().seconds;
  if (ratio <= 0 || last.size() < 2) return false;
  const double margin = ratio * (1 + 0.5 / static_cast<double>(last.size()));
  return std::ranges::any_of(contestants, [&](const Contestant& other) {
    return std::ranges::min(last) > margin * std::ranges::min(other.seconds);
  });
}

void play_rounds(std::vector<Contestant>& contestants, const Runs& inputs, const ContestTensors& outputs,
                 const Json& rules) {
  const auto deadline = Clock::now() + std::chrono::duration<double>(rules.at("seconds").get<double>());
  const int least = rules.at("least_rounds"), most = rules.at("most_rounds");
  const bool warm_up = rules.at("warm_up"), cold_weights = rules.at("cold_weights");
  for (int round = 0; round < least || (round < most && Clock::now() < deadline); ++round) {
    for (size_t turn = 0; turn < contestants.size(); ++turn) {
      // The first stays first, so that with three or more each follows different ones, and none follows itself.
      const size_t count = contestants.size();
      Contestant& contestant = contestants[round % 2 == 0 ? turn : (count - turn) % count];
      if (warm_up) contestant.run(inputs, outputs);
      if (cold_weights) evict(contestant.weights);
      contestant.timed_run(inputs, outputs);
    }
    if (is_hopeless(contestants, rules.at("give_up_ratio"))) break;
  }
}

Json kernel_names(const Context& context) {
  Json kernels = Json::array();
  for (const KilnKernelProfile& kernel : context.profile()) {
    std::vector<std::string> names{kernel.kernel};
    names.insert(names.end(), kernel.nodes, kernel.nodes + kernel.node_count);
    kernels.push_back(names);
  }
  return kernels;
}

void compete(std::span<const Model> models, const Json& rules, Json& reply) {
  const bool whole_model = rules.at("whole_model"), on_gpu = rules.value("on_gpu", false);
  KilnOptions options = kiln_default_options();
  options.threads = reply.at("threads");
  options.profile = whole_model || on_gpu ? 1 : 0;
  options.gpu = rules.value("gpu", 0);
  options.pads_sub_byte_types = 1;
  auto shapes = rules.value("shapes", std::vector<ContestTensors::Shapes>());
  if (shapes.empty()) shapes.emplace_back();
  Runs inputs;
  for (const ContestTensors::Shapes& run : shapes)
    inputs.emplace_back(models.front().info().inputs, run).make_up(!whole_model);
  ContestTensors outputs(models.front().info().outputs);
  // A whole model is timed on its own threads, as users run it. Beside a GPU, spinning threads would only get in the
  // way.
  const bool shares_threads = !whole_model && !on_gpu && !rules.contains("elsewhere");
  SharedThreads threads(shares_threads ? options.threads : 1);
  if (shares_threads) options.parallel_for = threads.parallel_for();

  std::vector<Contestant> contestants;
  contestants.reserve(models.size());
  ContestTensors expected(whole_model ? KilnSignature{} : models.front().info().outputs);
  for (const Model& model : models) {
    ContestTensors& results = contestants.empty() && !whole_model ? expected : outputs;
    results.poison();
    contestants.emplace_back(model, options, rules).run(inputs, results);
  }
  reply["error"] = whole_model || models.size() == 1 ? 0 : outputs.error_from(expected);
  play_rounds(contestants, inputs, outputs, rules);

  reply["kernels"] = kernel_names(contestants.front().context);
  for (const Contestant& contestant : contestants) {
    reply["seconds"].push_back(contestant.seconds);
    reply["kernel_seconds"].push_back(contestant.kernel_seconds);
  }
}

}  // namespace

std::string run_contest(std::span<const Model> models, std::string_view rules) {
  const Json parsed = Json::parse(rules);
  const int threads = parsed.value("threads", 0);
  Json reply{{"cpu", cpu_name()}, {"threads", threads > 0 ? threads : runtime::os::available_cpus()}};
  if (parsed.contains("elsewhere")) reply["cpu"] = parsed.at("elsewhere");
  if (!models.empty()) compete(models, parsed, reply);
  return reply.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace kiln
