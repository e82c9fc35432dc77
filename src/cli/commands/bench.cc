#include "cli/command.h"
#include "cli/feeds.h"
#include "cli/model_file.h"
#include "cli/report.h"
#include "cli/run_flags.h"
#include "cli/tensors.h"
#include "cli/timing.h"
#include "remote/host.h"
#include "support/diagnostic.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

struct BenchArguments {
  std::filesystem::path model, preprocess;
  CompileOptions options;
  /// The first flag given that only means something for an ONNX file.
  std::string compiler_flag;
  std::vector<std::string> feeds;
  RunFlags run;
  std::string on;
  /// 0 for as many as fit in a second or two.
  int runs = 0;
  bool profile = false;
  bool json = false;
};

/// Without --profile.
constexpr size_t kListedKernels = 20;
constexpr size_t kListedNodes = 6;

using remote::Peaks;

struct Measurement {
  std::vector<std::pair<std::string, TensorView>> inputs;
  int threads = 0;
  /// Unset if the model runs on the CPU alone.
  std::optional<int64_t> gpu;
  std::string gpu_name;
  RunTimes times;
  std::vector<KernelTime> kernels;
  std::optional<Peaks> peaks;
  bool is_emulated = false;
};

/// A fused kernel may stand for hundreds of nodes. JSON lists them all.
std::string nodes_text(const std::vector<std::string>& nodes) {
  const auto listed = std::span(nodes).first(std::min(nodes.size(), kListedNodes));
  const std::string rest =
      nodes.size() > listed.size() ? fmt::format(" and {} more", nodes.size() - listed.size()) : "";
  return printable(fmt::format("{}{}", fmt::join(listed, ", "), rest));
}

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

void print_kernels(const std::vector<KernelTime>& kernels, bool has_rates, const std::optional<Peaks>& peaks) {
  double total = 0;
  for (const KernelTime& kernel : kernels) total += kernel.seconds;
  const size_t listed = has_rates ? kernels.size() : std::min(kernels.size(), kListedKernels);

  std::vector<std::vector<std::string>> rows{{"time", "share"}};
  for (const char* unit : {"GFLOP/s", "GB/s"}) {
    if (has_rates) rows.back().emplace_back(unit);
    if (peaks) rows.back().emplace_back("of peak");
  }
  rows.back().insert(rows.back().end(), {"kernel", "nodes"});
  for (const KernelTime& kernel : std::span(kernels).first(listed)) {
    auto& row = rows.emplace_back();
    row.push_back(duration_text(kernel.seconds));
    row.push_back(fmt::format("{:.1f}%", 100 * ratio(kernel.seconds, total)));
    const auto add_rate = [&](double amount, double Peaks::* peak) {
      if (has_rates) row.push_back(fmt::format("{:.1f}", ratio(amount, kernel.seconds) / 1e9));
      if (peaks) row.push_back(fmt::format("{:.0f}%", 100 * ratio(amount, kernel.seconds) / (*peaks.*peak)));
    };
    add_rate(kernel.flops, &Peaks::flops);
    add_rate(kernel.bytes, &Peaks::bytes);
    row.push_back(kernel.kernel);
    row.push_back(nodes_text(kernel.nodes));
  }
  print_table(rows, std::string(rows.front().size() - 2, '>') + "<<");
  if (listed < kernels.size()) fmt::print("  and {} faster kernels, which --profile lists\n", kernels.size() - listed);
}

void print_measurement(const Measurement& measured, bool has_rates) {
  for (const auto& [name, tensor] : measured.inputs) fmt::print("input {}  {}\n", printable(name), tensor.type_text());
  if (measured.is_emulated) fmt::print("emulated by qemu: these times are meaningless for real hardware\n");
  const RunTimes& times = measured.times;
  fmt::print("median {}, spread {} to {} (10th to 90th percentile), fastest {}; {} runs on {}\n",
             duration_text(times.median), duration_text(times.p10), duration_text(times.p90),
             duration_text(times.fastest), times.runs, processors_text(measured.gpu_name, measured.threads));
  if (measured.gpu) fmt::print("a run on a GPU includes copying its inputs there and its outputs back\n");
  if (measured.peaks) {
    fmt::print("measured peaks: {:.1f} GFLOP/s, and {:.1f} GB/s from memory\n", measured.peaks->flops / 1e9,
               measured.peaks->bytes / 1e9);
  }
  if (measured.kernels.empty()) return;
  fmt::print("\n");
  print_kernels(measured.kernels, has_rates, measured.peaks);
}

Json measurement_json(const Measurement& measured) {
  const RunTimes& times = measured.times;
  Json report = {{"inputs", Json::array()},           {"threads", measured.threads}, {"runs", times.runs},
                 {"median_ms", times.median * 1e3},   {"p10_ms", times.p10 * 1e3},   {"p90_ms", times.p90 * 1e3},
                 {"fastest_ms", times.fastest * 1e3}, {"kernels", Json::array()}};
  if (measured.gpu) report.update({{"gpu", *measured.gpu}, {"gpu_name", measured.gpu_name}});
  report["emulated"] = measured.is_emulated;
  if (measured.is_emulated) report["note"] = "times under an emulator are meaningless";
  for (const auto& [name, tensor] : measured.inputs) {
    report["inputs"].push_back({{"name", name}, {"dtype", type_name(tensor.dtype)}, {"shape", tensor.shape}});
  }
  for (const KernelTime& kernel : measured.kernels) {
    report["kernels"].push_back({{"kernel", kernel.kernel},
                                 {"nodes", kernel.nodes},
                                 {"ms", kernel.seconds * 1e3},
                                 {"gflops", ratio(kernel.flops, kernel.seconds) / 1e9},
                                 {"gbytes_per_second", ratio(kernel.bytes, kernel.seconds) / 1e9}});
  }
  if (measured.peaks) {
    report["peaks"] = {{"gflops", measured.peaks->flops / 1e9}, {"gbytes_per_second", measured.peaks->bytes / 1e9}};
  }
  return report;
}

void bench_command(const BenchArguments& arguments) {
  remote::Host host(arguments.on);
  const Model model = open_model(arguments.model, arguments.options, arguments.compiler_flag, host);
  const Feeds feeds(model, arguments.feeds, true, arguments.options.shapes, read_preprocess_flag(arguments.preprocess));

  Measurement measured;
  for (const KilnPort& port : ports(model.info().inputs)) {
    for (TensorView& item : port_items(port, feeds.tensors())) measured.inputs.emplace_back(port.name, std::move(item));
  }
  KilnOptions options = arguments.run.options_for(model);
  if (options.threads == 0) options.threads = host.cpus();
  measured.threads = options.threads;
  measured.gpu_name = gpu_name(model, options);
  if (!measured.gpu_name.empty()) measured.gpu = options.gpu;
  measured.is_emulated = host.is_emulator();
  measured.times = time_runs(model, feeds.tensors(), options, arguments.runs);
  measured.kernels = time_kernels(model, feeds.tensors(), options, (measured.times.runs + 1) / 2);
  // The CPU's peaks say nothing about a GPU's kernels.
  if (arguments.profile && !measured.gpu) measured.peaks = host.measure_peaks(measured.threads);

  if (arguments.json) {
    print_json(measurement_json(measured));
  } else {
    print_measurement(measured, arguments.profile);
  }
}

void describe_bench(Command& command) {
  auto& arguments = command.keep<BenchArguments>();
  command.example("kiln bench yolo.onnx --shape images=1x3x640x640 --threads 1 --profile");
  command.path("model", arguments.model, "FILE", "A compiled library, or an ONNX file to compile").required();
  command.repeated("--input", arguments.feeds, "NAME=FILE",
                   "A .npy file or a picture for an input (default: made-up values)");
  command.path("--preprocess", arguments.preprocess, "CONFIG", "How a picture becomes the input, as for kiln run");
  command.threads(arguments.run.threads);
  command.gpu(arguments.run.gpu);
  command.place(arguments.on, "Time it on ssh://[user@]host[:port], or run it under qemu, node or wine");
  command.integer("--runs", arguments.runs, 1, 10'000'000,
                  "Runs to time (default: as many as fit in 2 seconds, and at least 10)");
  command.flag("--profile", arguments.profile,
               "List every kernel, with GFLOP/s and GB/s against a CPU's measured peaks");
  command.compiler_options(arguments.options);
  command.schedule_options(arguments.options);
  command.json(arguments.json);
  command.action([&] {
    arguments.compiler_flag = command.first_compiler_flag();
    bench_command(arguments);
  });
}

KILN_COMMAND("bench", 30, "Time a model, and each of its kernels", describe_bench);

}  // namespace
}  // namespace kiln::cli
