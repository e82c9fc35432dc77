#include <algorithm>
#include <cmath>

#include "cli/command.h"
#include "cli/feeds.h"
#include "cli/model_file.h"
#include "cli/report.h"
#include "cli/result_files.h"
#include "cli/run_flags.h"
#include "cli/tensors.h"
#include "entry/tflite_source.h"
#include "remote/host.h"
#include "support/diagnostic.h"

namespace kiln::cli {
namespace {

struct RunArguments {
  std::filesystem::path library;
  /// Each "name=file.npy".
  std::vector<std::string> feeds;
  std::filesystem::path preprocess;
  bool random = false;
  /// The folder for the outputs; empty to write none.
  std::filesystem::path output;
  RunFlags run;
  std::string on;
  bool json = false;
};

constexpr int64_t kShownElements = 5;

/// The items of a sequence become results of their own, named "name.0", "name.1" and so on.
std::vector<Result> name_results(const Model& model, const std::vector<DLTensor>& outputs) {
  std::vector<Result> results;
  for (const KilnPort& port : ports(model.info().outputs)) {
    int index = 0;
    for (const TensorView& item : port_items(port, outputs)) {
      const KilnTensorInfo& info = model.info().outputs.tensors[value_tensor(port)];
      if (port.is_sequence != 0) {
        results.push_back(
            {fmt::format("{}.{}", port.name, index++), item, std::vector<int64_t>(item.shape.size(), -1)});
      } else {
        results.push_back({port.name, item, {info.shape, info.shape + info.ndim}});
      }
    }
  }
  return results;
}

/// A small tensor in full, and of a larger one the largest elements: a classifier's predictions.
std::string summary(const TensorView& tensor) {
  const int64_t count = tensor.count();
  if (count == 0 || !tensor.element(0)) return {};
  std::vector<std::string> parts;
  if (count <= kShownElements) {
    for (int64_t i = 0; i < count; ++i) parts.push_back(fmt::format("{:.6g}", *tensor.element(i)));
    return fmt::format("{}", fmt::join(parts, ", "));
  }

  std::vector<std::pair<double, int64_t>> largest;
  int64_t nans = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = *tensor.element(i);
    if (std::isnan(value)) {
      ++nans;
      continue;
    }
    largest.insert(std::ranges::find_if(largest, [&](const auto& kept) { return value > kept.first; }), {value, i});
    if (std::ssize(largest) > kShownElements) largest.pop_back();
  }
  for (const auto& [value, index] : largest) parts.push_back(fmt::format("{:.6g} at {}", value, index));
  if (nans > 0) parts.push_back(fmt::format("{} NaN", nans));
  return fmt::format("largest: {}", fmt::join(parts, ", "));
}

void print_results(const std::vector<Result>& results) {
  for (const Result& result : results) {
    fmt::print("{}  {}{}\n", printable(result.name), result.tensor.type_text(),
               result.file.empty() ? "" : "  -> " + printable(result.file.string()));
    if (const std::string text = summary(result.tensor); !text.empty()) fmt::print("  {}\n", text);
  }
}

Json results_json(const std::vector<Result>& results) {
  Json outputs = Json::array();
  for (const Result& result : results) {
    outputs.push_back({{"name", result.name},
                       {"dtype", type_name(result.tensor.dtype)},
                       {"shape", result.tensor.shape},
                       {"file", result.file.empty() ? Json() : Json(result.file.string())}});
  }
  return {{"outputs", outputs}};
}

void run_command(const RunArguments& arguments) {
  const std::optional<PreprocessConfig> preprocess = read_preprocess_flag(arguments.preprocess);
  remote::Host host(arguments.on);
  const bool compiles = is_tflite(arguments.library) || arguments.library.extension() == ".tflite";
  const Model model = compiles ? open_model(arguments.library, {}, "", host) : host.load(arguments.library);
  const Feeds feeds(model, arguments.feeds, arguments.random, {}, preprocess);
  Context context(model, arguments.run.options_for(model));

  std::vector<Result> results = name_results(model, context.run(feeds.tensors()));
  Paths inputs = feeds.files();
  inputs.insert(inputs.end(), {arguments.library, arguments.preprocess});
  if (!arguments.output.empty()) write_results(results, arguments.output, inputs);
  if (arguments.json) {
    print_json(results_json(results));
  } else {
    print_results(results);
  }
}

void describe_run(Command& command) {
  auto& arguments = command.keep<RunArguments>();
  command.example("kiln run yolo.so --input images=photo.npy --output results");
  command.path("library", arguments.library, "FILE", "The library that `kiln compile` wrote, or a TFLite file")
      .required();
  command.repeated("--input", arguments.feeds, "NAME=FILE",
                   "A .npy file or a picture for an input. Repeat for each input");
  command.path("--preprocess", arguments.preprocess, "CONFIG",
               "How pictures become inputs: imagenet, yolo, unit or a config file");
  command.flag("--random", arguments.random, "Make up the inputs that are not given");
  command.path("--output", arguments.output, "DIR", "Write each output as a .npy file in this folder");
  command.threads(arguments.run.threads);
  command.gpu(arguments.run.gpu);
  command.place(arguments.on, "Run under qemu, node or wine, or on ssh://[user@]host[:port]");
  command.json(arguments.json);
  command.action([&] { run_command(arguments); });
}

KILN_COMMAND("run", 20, "Run a compiled model on .npy files or pictures", describe_run);

}  // namespace
}  // namespace kiln::cli
