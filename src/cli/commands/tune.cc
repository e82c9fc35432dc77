#include "tools/tune/tune.h"

#include <fmt/format.h>
#include <unistd.h>

#include <charconv>
#include <chrono>
#include <csignal>
#include <limits>

#include "cli/caller.h"
#include "cli/command.h"
#include "cli/progress.h"
#include "cli/python.h"
#include "cli/report.h"
#include "entry/compilation.h"
#include "entry/input_files.h"
#include "tools/tune/plot.h"
#include "tools/tune/remote_measurer.h"
#include "tools/tune/tuning_log.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

struct TuneArguments {
  fs::path model, plot;
  CompileOptions compile;
  tune::TuneOptions options;
  std::vector<std::string> merge, places;
  int seed = 0;
  bool json = false;
};

/// Reads "90s", "10m", "1.5h" or "1h30m". A bare number is seconds.
double parse_duration(const std::string& text) {
  const auto malformed = [&] { return UsageError(quote(text) + " is not a duration, such as 90s, 10m or 1h30m"); };
  if (text.empty()) throw malformed();
  double seconds = 0;
  const char* const end = text.data() + text.size();
  for (const char* at = text.data(); at != end;) {
    double count = 0;
    const auto [unit, failure] = std::from_chars(at, end, count, std::chars_format::fixed);
    if (failure != std::errc() || !(count >= 0 && count < 1e7)) throw malformed();
    if (unit == end && at == text.data()) return count;
    if (unit == end || (*unit != 's' && *unit != 'm' && *unit != 'h')) throw malformed();
    seconds += count * (*unit == 'h' ? 3600 : *unit == 'm' ? 60 : 1);
    at = unit + 1;
  }
  return seconds;
}

volatile std::sig_atomic_t stop_signal = 0;
struct Stopped {};

/// The first signal unwinds, which ends the children and removes the scratch files. A second one kills.
void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { stop_signal = signal; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

/// A bar on a terminal, and elsewhere a line now and then.
class Display {
 public:
  explicit Display(double budget) : budget_(budget) {}

  void show(const tune::Status& status) {
    const std::string text = fmt::format("{} trials, about {:.2f}x as fast;", status.trials, 1 / status.relative_time);
    bar_.show(text + " seconds", static_cast<int>(status.elapsed), static_cast<int>(budget_));
    if (caller_ != nullptr || on_terminal_ || status.trials == 0 || status.elapsed < next_line_) return;
    fmt::print(stderr, "tuning: {} {:.0f} of {:.0f} s\n", text, status.elapsed, budget_);
    next_line_ = status.elapsed + std::clamp(budget_ / 20, 2.0, 60.0);
  }

  void warn(const std::string& message) const {
    if (caller_ != nullptr) return caller_->warn(message);
    fmt::print(stderr, "{}warning: {}\n", on_terminal_ ? "\r\x1b[K" : "", message);
  }

 private:
  ProgressBar bar_;
  const Caller* caller_ = caller();
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  double budget_, next_line_ = 0;
};

std::string changes(const tune::TaskReport& task) {
  const tune::Choice& best = task.best.choice;
  const bool is_other_algorithm = best.algorithm != task.standard.algorithm;
  std::vector<std::string> words;
  if (is_other_algorithm) words.push_back(best.algorithm);
  for (const auto& [name, value] : best.knobs) {
    const auto standard = task.standard.knobs.find(name);
    if (is_other_algorithm || standard == task.standard.knobs.end() || standard->second != value)
      words.push_back(fmt::format("{}={}", name, value));
  }
  return fmt::format("{}", fmt::join(words, " "));
}

Json to_json(const tune::TuneReport& report, const fs::path& log, const fs::path& plot) {
  Json tasks = Json::array();
  for (const tune::TaskReport& task : report.tasks) {
    tasks.push_back({{"workload", task.workload},
                     {"name", task.name},
                     {"kernels", task.kernels},
                     {"trials", task.trials},
                     {"default_seconds", task.default_seconds},
                     {"tuned_seconds", task.tuned_seconds},
                     {"default", {{"algorithm", task.standard.algorithm}, {"knobs", task.standard.knobs}}},
                     {"tuned", {{"algorithm", task.best.choice.algorithm}, {"knobs", task.best.choice.knobs}}}});
  }
  return {{"log", log.string()},
          {"plot", plot.string()},
          {"target", report.target},
          {"cpu", report.cpu},
          {"threads", report.threads},
          {"trials", report.trials},
          {"resumed_trials", report.resumed_trials},
          {"failed_trials", report.failed_trials},
          {"seconds", report.elapsed},
          {"default_seconds", report.default_seconds},
          {"tuned_seconds", report.tuned_seconds},
          {"speedup", report.default_seconds / report.tuned_seconds},
          {"tasks", tasks}};
}

void print_report(const tune::TuneReport& report, const fs::path& log, const fs::path& plot) {
  std::vector<std::vector<std::string>> rows{{"task", "kernels", "trials", "default", "tuned", "change"}};
  for (const tune::TaskReport& task : report.tasks) {
    if (task.trials == 0) continue;
    rows.push_back({task.name, std::to_string(task.kernels), std::to_string(task.trials),
                    duration_text(task.default_seconds), duration_text(task.tuned_seconds), changes(task)});
  }
  if (rows.size() > 1) print_table(rows, "<>>>><");
  say("{} trials in {}{}, on {} of {} tasks\n", report.trials, duration_text(report.elapsed),
      report.resumed_trials > 0 ? fmt::format(" after {} in the log", report.resumed_trials) : "", rows.size() - 1,
      report.tasks.size());
  say("a run on {}{} thread(s) takes {} with the defaults and {} tuned: {:.3f}x as fast\n",
      report.has_gpu ? "the GPU and " : "", report.threads, duration_text(report.default_seconds),
      duration_text(report.tuned_seconds), report.default_seconds / report.tuned_seconds);
  say("wrote {} and {}\n", printable(log.string()), printable(plot.string()));
}

void merge_command(const TuneArguments& arguments) {
  const fs::path& log = arguments.options.log;
  const std::vector<fs::path> sources(arguments.merge.begin(), arguments.merge.end());
  check_destinations({{log, FileKind::kTuningLog}}, {});
  const size_t added = merge_tuning_logs(log, sources, print_warning);
  if (arguments.json)
    print_json({{"log", log.string()}, {"added", added}});
  else
    say("added {} entries to {}\n", added, printable(log.string()));
}

void require_one_version(const CompileOptions& options) {
  if (options.targets.size() > 1) {
    throw error("tuning takes one target, but {} are given", options.targets.size())
        .help("tune each in turn into the same log, and then compile for all of them");
  }
  for (const auto& [name, shapes] : options.shapes) {
    if (shapes.size() < 2) continue;
    throw error("tuning takes one shape for each input, but {} has {}", quote(name), shapes.size())
        .help(
            "tune each in turn into the same log, and then compile for all of them; or keep the sizes open, with --at");
  }
}

tune::TuneReport tune_with_progress(const TuneArguments& arguments, const std::vector<Destination>& destinations) {
  require_one_version(arguments.compile);
  Display display(arguments.options.budget_seconds);
  CompileOptions compile = arguments.compile;
  tune::TuneOptions options = arguments.options;
  options.seed = arguments.seed;
  compile.warn = options.warn = [&](const std::string& message) { display.warn(message); };
  options.progress = [&](const tune::Status& status) {
    if (stop_signal != 0) throw Stopped();
    display.show(status);
  };
  const auto measurer = arguments.places.empty()
                            ? nullptr
                            : tune::remote_measurer({arguments.places, python_command, options.warn, compile.targets});
  options.measurer = measurer.get();
  if (measurer) compile.targets = {tune::target_on(*measurer, compile.targets.empty() ? "native" : compile.targets[0])};
  if (caller() == nullptr) catch_stop_signals();
  const auto start = std::chrono::steady_clock::now();
  const Compilation compilation(compile);
  LibrarySpec model = compilation.prepare(compilation.import(compilation.read(arguments.model, destinations)));
  options.spent_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return tune::tune_model(std::move(model), options);
}

void tune_command(const TuneArguments& arguments) try {
  const fs::path& log = arguments.options.log;
  const fs::path plot = arguments.plot.empty() ? fs::path(log).replace_extension(".svg") : arguments.plot;
  const std::vector<Destination> destinations{{log, FileKind::kTuningLog}, {plot, FileKind::kPlot}};
  // Reading the model checks them, but that comes after other machines have been called on.
  if (!arguments.places.empty()) check_destinations(destinations, input_files(arguments.model, arguments.compile));

  const tune::TuneReport report = tune_with_progress(arguments, destinations);
  write_file({plot, FileKind::kPlot}, {tune::plot_history(report)});
  deliver(to_json(report, log, plot), arguments.json, [&] { print_report(report, log, plot); });
} catch (...) {
  if (stop_signal == 0) throw;
  fmt::print(stderr, "stopped: {} holds every finished trial, and the same command carries on from there\n",
             printable(arguments.options.log.string()));
  std::raise(stop_signal);
  throw Exit(kBadInput);
}

void describe_tune(Command& command) {
  auto& arguments = command.keep<TuneArguments>();
  tune::TuneOptions& options = arguments.options;
  constexpr int kMost = std::numeric_limits<int>::max();
  command.example("kiln tune yolo.onnx --shape images=1x3x640x640 --tuning-log yolo.jsonl --budget 10m");
  const Option model = command.path("model", arguments.model, "FILE", "The ONNX file");
  command.path("--tuning-log", options.log, "FILE", "The log to append to; tuning carries on from what it holds")
      .required();
  command.parsed(
      "--budget", [&](const std::string& text) { options.budget_seconds = parse_duration(text); }, "TIME",
      "How long to tune for, such as 90s, 10m or 1h (default: 10m)");
  command.integer("--trials", options.trials, 1, kMost, "Stop after this many more trials, if that comes first");
  command.shapes("--at", options.shapes, "Time an input with open sizes at this shape. Repeat to tune for several");
  command.threads(options.threads);
  command.gpu(options.gpu);
  command.repeated(
      "--on", arguments.places, "PLACE",
      "Measure on ssh://[user@]host[:port], on each node of a cluster (ray), or under node, wine or qemu. Repeatable");
  const auto set_time_limit = [&](const std::string& text) {
    options.time_limit = parse_duration(text);
    if (options.time_limit == 0) throw UsageError("the time limit must be above 0");
  };
  command.parsed("--time-limit", set_time_limit, "TIME",
                 "For one candidate to compile, and again to run (default: 30s)");
  command.integer("--seed", arguments.seed, 0, kMost, "Seeds the search (default: 0)");
  command.path("--plot", arguments.plot, "FILE", "The SVG of time against trials (default: the log's name, with .svg)");
  command
      .repeated("--merge", arguments.merge, "FILE", "Instead of tuning, add this log's entries to the log. Repeatable")
      .excludes(model);
  command.compiler_options(arguments.compile);
  command.json(arguments.json);
  command.action([&, model] {
    if (options.log.empty()) throw UsageError("--tuning-log needs the name of a file");
    if (!arguments.merge.empty()) return merge_command(arguments);
    if (!model.is_given()) throw UsageError("a model or --merge is required");
    tune_command(arguments);
  });
}

KILN_COMMAND("tune", 80, "Search for faster schedules of a model's kernels, and log them", describe_tune);

}  // namespace
}  // namespace kiln::cli
