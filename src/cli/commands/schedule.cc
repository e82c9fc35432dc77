#include <algorithm>
#include <map>

#include "cli/command.h"
#include "cli/feeds.h"
#include "cli/model_file.h"
#include "cli/report.h"
#include "cli/run_flags.h"
#include "cli/timing.h"
#include "entry/compilation.h"
#include "support/temporary_folder.h"
#include "tools/report/kernel_list.h"

namespace kiln::cli {
namespace {

using Entry = KernelList::Entry;

struct ScheduleArguments {
  std::filesystem::path model;
  CompileOptions options;
  std::vector<std::string> kernels, feeds;
  std::string view;
  bool all = false;
  RunFlags run;
  bool json = false;
};

const std::map<std::string, KernelView>& views() {
  static const std::map<std::string, KernelView> all{{"compute", KernelView::kCompute},
                                                     {"loops", KernelView::kLoops},
                                                     {"llvm", KernelView::kLlvm},
                                                     {"asm", KernelView::kAssembly}};
  return all;
}

/// Each entry's seconds in one run, or nothing if this machine cannot run the model.
std::vector<double> time_entries(const KernelList& list, const ScheduleArguments& arguments) {
  constexpr int kRuns = 10;
  const TemporaryFolder folder;
  build_with_progress(list.spec(), folder.path() / "model.so");
  std::vector<KernelTime> times;
  try {
    const Model model(folder.path() / "model.so");
    const Feeds feeds(model, arguments.feeds, true, arguments.options.shapes);
    times = time_kernels(model, feeds.tensors(), arguments.run.options_for(model), kRuns);
  } catch (const Error& fault) {
    if (!arguments.feeds.empty()) throw;
    print_warning(fmt::format("the shares are of the arithmetic, as the model did not run: {}", fault.what()));
    return {};
  }

  // A profile knows a kernel by its name and its nodes. The few that agree in both share their time.
  std::multimap<std::pair<std::string, Names>, size_t> owners;
  for (const Entry& entry : list.entries()) {
    for (const Names& nodes : entry.uses) owners.emplace(std::pair(entry.name, nodes), entry.number - 1);
  }
  std::vector<double> seconds(list.entries().size());
  for (const KernelTime& time : times) {
    const auto [first, last] = owners.equal_range({time.kernel, time.nodes});
    for (auto owner = first; owner != last; ++owner)
      seconds[owner->second] += time.seconds / static_cast<double>(std::distance(first, last));
  }
  return seconds;
}

Json entry_json(const Entry& entry) {
  return {{"number", entry.number}, {"workload", entry.workload},  {"target", entry.target},
          {"kernel", entry.name},   {"result", entry.result_type}, {"uses", entry.uses}};
}

void list_kernels(const KernelList& list, const ScheduleArguments& arguments) {
  const std::vector<double> seconds = time_entries(list, arguments);
  const auto cost = [&](const Entry& entry) { return seconds.empty() ? entry.flops : seconds[entry.number - 1]; };
  std::vector<Entry> entries = list.entries();
  std::ranges::sort(entries, {}, [&](const Entry& entry) { return std::pair(-cost(entry), entry.number); });
  double total = 0;
  for (const Entry& entry : entries) total += cost(entry);

  Json report = {{"share_of", seconds.empty() ? "flops" : "time"}, {"kernels", Json::array()}};
  std::vector<std::vector<std::string>> rows{{"#", "share", "time", "uses", "kernel", "result", "first node"}};
  for (const Entry& entry : entries) {
    const double share = total > 0 ? cost(entry) / total : 0;
    Json& item = report["kernels"].emplace_back(entry_json(entry));
    item["share"] = share;
    if (!seconds.empty()) item["ms"] = cost(entry) * 1e3;
    rows.push_back({std::to_string(entry.number), fmt::format("{:.1f}%", 100 * share),
                    seconds.empty() ? "-" : duration_text(cost(entry)), std::to_string(entry.uses.size()), entry.name,
                    printable(entry.result_type), entry.uses[0].empty() ? "" : printable(entry.uses[0][0])});
  }
  if (arguments.json) return print_json(report);
  print_table(rows, ">>>><<<");
  fmt::print("\n--kernel N prints one kernel's schedule, for `kiln compile --schedules` to replay.\n");
}

void print_kernels(const KernelList& list, const ScheduleArguments& arguments) {
  std::map<int, const Entry*> chosen;
  for (const std::string& name : arguments.kernels) {
    for (const Entry* entry : list.find(name)) chosen[entry->number] = entry;
  }
  for (const Entry& entry : list.entries()) {
    if (arguments.all) chosen[entry.number] = &entry;
  }

  const std::string heading = fmt::format("schedules version {}\n", kScheduleFileVersion);
  const bool is_file = arguments.view.empty() || arguments.view == "trace";
  std::string text = is_file ? heading : "";
  Json report = {{"kernels", Json::array()}};
  for (const auto& [number, entry] : chosen) {
    if (!arguments.json) {
      text += is_file ? "\n" + list.schedule_text(*entry, arguments.view.empty())
                      : list.show(*entry, views().at(arguments.view));
      continue;
    }
    Json& item = report["kernels"].emplace_back(entry_json(*entry));
    item["trace"] = heading + list.schedule_text(*entry, false);
    for (const auto& [name, view] : views()) {
      if (view <= KernelView::kLoops || name == arguments.view) item[name] = list.show(*entry, view);
    }
  }
  if (arguments.json) return print_json(report);
  fmt::print("{}", text);
}

void schedule_command(const ScheduleArguments& arguments) {
  const bool lists = arguments.kernels.empty() && !arguments.all;
  if (lists && !arguments.view.empty()) throw UsageError("--show needs --kernel or --all");
  if (is_library(arguments.model, {})) {
    throw error("{} is already compiled, and holds no schedules", quote(arguments.model.string()))
        .help("give the ONNX file");
  }
  const Compilation compilation(arguments.options);
  const KernelList list(compilation.prepare(compilation.import(compilation.read(arguments.model))));
  if (lists) return list_kernels(list, arguments);
  print_kernels(list, arguments);
}

void describe_schedule(Command& command) {
  auto& arguments = command.keep<ScheduleArguments>();
  command.example("kiln schedule model.onnx\nkiln schedule model.onnx --kernel 1 > edited.txt");
  command.path("model", arguments.model, "FILE", "The ONNX file").required();
  const Option kernel = command.repeated("--kernel", arguments.kernels, "N",
                                         "Print this kernel, by number, workload or node. Repeat for several");
  command.flag("--all", arguments.all, "Print every kernel").excludes(kernel);
  command.text("--show", arguments.view, "WHAT", "Print only its trace, compute, loops, llvm or asm")
      .one_of({"trace", "compute", "loops", "llvm", "asm"});
  command.repeated("--input", arguments.feeds, "NAME=FILE", "A .npy file to time with (default: made-up values)");
  command.threads(arguments.run.threads);
  command.gpu(arguments.run.gpu);
  command.compiler_options(arguments.options);
  command.schedule_options(arguments.options);
  command.path("--preprocess", arguments.options.preprocess, "CONFIG",
               "Build this preprocessing in, as `kiln compile` does");
  command.json(arguments.json);
  command.action([&] { schedule_command(arguments); });
}

KILN_COMMAND("schedule", 70, "List a model's kernels, or print one's schedule to edit", describe_schedule);

}  // namespace
}  // namespace kiln::cli
