#include "tools/quantize/quantize.h"

#include <algorithm>
#include <map>

#include "cli/command.h"
#include "cli/feeds.h"
#include "cli/progress.h"
#include "cli/report.h"
#include "tools/quantize/weights/weights.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;
using quantize::NodeName;
using quantize::Report;

struct QuantizeArguments {
  quantize::Options options;
  fs::path preprocess;
  std::string method = quantize::kMethodNames.front();
  /// Negative for none.
  double max_drop = -1, max_error = -1;
  /// Empty to calibrate.
  std::string weights;
  bool float_activations = false, per_tensor = false, no_bias_correction = false, json = false;

  [[nodiscard]] bool has_target() const { return max_drop >= 0 || max_error >= 0; }
};

/// "3 Sigmoid, 1 Concat", or the names of a few nodes.
std::string summary(const std::vector<NodeName>& nodes) {
  constexpr size_t kMostNamed = 2;
  std::vector<std::string> parts;
  std::map<std::string, int> counts;
  for (const NodeName& node : nodes) ++counts[node.op_type];
  if (nodes.size() <= kMostNamed) {
    for (const NodeName& node : nodes)
      parts.push_back(fmt::format("{} ({})", printable(node.name), printable(node.op_type)));
    // The branches of a merged decoder each have a node of that name.
    parts.erase(std::ranges::unique(parts).begin(), parts.end());
  } else {
    for (const auto& [op_type, count] : counts) parts.push_back(fmt::format("{} {}", count, printable(op_type)));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

void print_in_float(const std::vector<quantize::FloatNodes>& in_float) {
  if (!in_float.empty()) say("in float:\n");
  for (const auto& [reason, nodes] : in_float) say("  {}: {}\n", reason, summary(nodes));
}

void print_cost(const quantize::Cost& cost) {
  say("against the float model, on {} samples of the data:\n", cost.samples);
  if (cost.agreement) say("  top-1 agreement: {:.2f}%\n", *cost.agreement);
  for (const auto& [name, error] : cost.outputs) say("  error of {}: {:.3g}%\n", printable(name), error);
  say("  error of a typical sample: {:.3g}%, and of one in ten: {:.3g}%\n", cost.typical_error, cost.tail_error);
  if (cost.lost > 0) say("  samples lost, with an error of over 50%: {:.3g}%\n", cost.lost);
}

void print_report(const Report& report, const QuantizeArguments& arguments) {
  say("{} on {} samples, with {} ranges\n", report.is_calibration_reused ? "reused a calibration" : "calibrated",
      report.samples, arguments.method);
  if (!report.preprocessing.empty()) say("pictures: {}\n", report.preprocessing);
  say("{} of {} layers are in int8\n", report.quantized_layers.size(), report.layers);
  print_in_float(report.in_float);
  if (!report.sensitivity.empty()) {
    say("sensitivity, as the error with one layer in int8:\n");
    std::vector<std::vector<std::string>> rows;
    for (const auto& [layer, error, is_kept] : report.sensitivity) {
      rows.push_back({fmt::format("{:.3f}%", error), is_kept ? "float" : "int8", layer.op_type, printable(layer.name)});
    }
    print_table(rows, "><<<");
  }
  if (report.cost) print_cost(*report.cost);
  const fs::path& output = arguments.options.output;
  say("wrote {} ({:.2f} MB, opset {}){}\n", printable(output.string()),
      static_cast<double>(fs::file_size(output)) / 1e6, report.opset_after,
      report.is_calibration_reused ? "" : " and " + printable(report.calibration.string()));
}

Json nodes_json(const std::vector<NodeName>& nodes) {
  Json list = Json::array();
  for (const NodeName& node : nodes) list.push_back({{"name", node.name}, {"op", node.op_type}});
  return list;
}

Json in_float_json(const std::vector<quantize::FloatNodes>& in_float) {
  Json list = Json::array();
  for (const auto& [reason, nodes] : in_float) list.push_back({{"reason", reason}, {"nodes", nodes_json(nodes)}});
  return list;
}

Json cost_json(const quantize::Cost& cost) {
  Json outputs = Json::array();
  for (const auto& [name, error] : cost.outputs) outputs.push_back({{"name", name}, {"error_percent", error}});
  return {{"samples", cost.samples},
          {"agreement_percent", cost.agreement ? Json(*cost.agreement) : Json()},
          {"outputs", outputs},
          {"typical_error_percent", cost.typical_error},
          {"tail_error_percent", cost.tail_error},
          {"lost_percent", cost.lost},
          {"drop", cost.drop()}};
}

Json report_json(const Report& report, const QuantizeArguments& arguments) {
  Json skipped = Json::array(), sensitivity = Json::array();
  for (const auto& [file, reason] : report.skipped) skipped.push_back({{"file", file.string()}, {"reason", reason}});
  for (const auto& [layer, error, is_kept] : report.sensitivity) {
    sensitivity.push_back(
        {{"name", layer.name}, {"op", layer.op_type}, {"error_percent", error}, {"kept_in_float", is_kept}});
  }
  return {{"model", arguments.options.output.string()},
          {"opset", report.opset_after},
          {"calibration", report.calibration.string()},
          {"method", arguments.method},
          {"samples", report.samples},
          {"skipped", skipped},
          {"preprocessing", report.preprocessing.empty() ? Json() : Json(report.preprocessing)},
          {"int8_layers", nodes_json(report.quantized_layers)},
          {"in_float", in_float_json(report.in_float)},
          {"sensitivity", sensitivity},
          {"cost", report.cost ? cost_json(*report.cost) : Json()}};
}

Report quantize_with_progress(const QuantizeArguments& arguments) {
  quantize::Options options = arguments.options;
  options.preprocess = read_preprocess_flag(arguments.preprocess);
  options.method = static_cast<quantize::Method>(std::ranges::find(quantize::kMethodNames, arguments.method) -
                                                 quantize::kMethodNames.begin());
  options.per_channel = !arguments.per_tensor;
  options.correct_bias = !arguments.no_bias_correction;
  if (arguments.max_drop >= 0) options.max_drop = arguments.max_drop;
  if (arguments.max_error >= 0) options.max_error = arguments.max_error;
  ProgressBar bar;
  options.compile.progress = [&bar](std::string_view phase, int done, int total) { bar.show(phase, done, total); };
  return quantize::quantize_model(options);
}

void quantize_command(const QuantizeArguments& arguments) {
  const quantize::Options& options = arguments.options;
  if (options.data.empty() && (options.calibration.empty() || options.sensitivity || arguments.has_target())) {
    throw UsageError(options.calibration.empty() ? "--data is required, unless --calibration or --weights is given"
                                                 : "--sensitivity, --max-drop and --max-error need --data");
  }
  const Report report = quantize_with_progress(arguments);
  for (const auto& [file, reason] : report.skipped) warn(fmt::format("skipped {}: {}", quote(file.string()), reason));
  for (const std::string& warning : report.warnings) warn(warning);
  deliver(report_json(report, arguments), arguments.json, [&] { print_report(report, arguments); });
}

void print_weight_report(const quantize::WeightReport& report, const fs::path& output) {
  using quantize::RoundedMatrix;
  std::map<int, std::vector<RoundedMatrix>> by_bits;
  for (const RoundedMatrix& matrix : report.matrices) by_bits[matrix.bits].push_back(matrix);
  for (auto& [bits, matrices] : by_bits) {
    std::ranges::sort(matrices, {}, &RoundedMatrix::error);
    int64_t weights = 0;
    for (const RoundedMatrix& matrix : matrices) weights += matrix.weights;
    say("int{}: {} {} of {} weights\n", bits, matrices.size(), matrices.size() == 1 ? "matrix" : "matrices",
        with_separators(weights));
    if (matrices.size() > 1) say("  typical error: {:.3g}%\n", matrices[matrices.size() / 2].error);
    say("  {}error: {:.3g}%, in {}\n", matrices.size() > 1 ? "largest " : "", matrices.back().error,
        summary(matrices.back().nodes));
  }
  print_in_float(report.in_float);
  say("wrote {}{} ({:.2f} MB, from {:.2f} MB)\n", printable(output.string()),
      report.data_file.empty() ? "" : " and " + printable(report.data_file.string()),
      static_cast<double>(report.bytes_after) / 1e6, static_cast<double>(report.bytes_before) / 1e6);
}

Json weight_report_json(const quantize::WeightReport& report, const fs::path& output) {
  Json matrices = Json::array();
  for (const auto& [nodes, bits, weights, error] : report.matrices)
    matrices.push_back({{"nodes", nodes_json(nodes)}, {"bits", bits}, {"weights", weights}, {"error_percent", error}});
  return {{"model", output.string()},
          {"data", report.data_file.empty() ? Json() : Json(report.data_file.string())},
          {"bytes_before", report.bytes_before},
          {"bytes_after", report.bytes_after},
          {"matrices", matrices},
          {"in_float", in_float_json(report.in_float)}};
}

void weights_command(const QuantizeArguments& arguments) {
  const quantize::Options& given = arguments.options;
  const quantize::WeightReport report = [&] {
    ProgressBar bar;
    return quantize::quantize_weights({.model = given.model,
                                       .output = given.output,
                                       .bits = arguments.weights == "int4" ? 4 : 8,
                                       .rounds_activations = !arguments.float_activations,
                                       .exclude = given.exclude,
                                       .threads = given.threads,
                                       .progress = [&bar](int done, int total) { bar.show("rounding", done, total); }});
  }();
  deliver(weight_report_json(report, given.output), arguments.json, [&] { print_weight_report(report, given.output); });
}

void describe_quantize(Command& command) {
  constexpr int kMostSamples = 100'000'000;
  auto& arguments = command.keep<QuantizeArguments>();
  quantize::Options& options = arguments.options;
  command.example(
      "kiln quantize model.onnx --data photos --preprocess imagenet -o model.int8.onnx\n"
      "kiln quantize decoder.onnx --weights int4 -o decoder.int4.onnx");
  command.path("model", options.model, "FILE", "The float ONNX file").required();
  command.path("-o,--output", options.output, "FILE", "The ONNX file to write; a calibration goes beside it")
      .required();
  const Option weights =
      command.text("--weights", arguments.weights, "TYPE", "Round only the weights, in blocks and with no data")
          .one_of({"int4", "int8"});
  command
      .flag("--float-activations", arguments.float_activations, "With --weights, let no engine round the activations")
      .needs(weights);
  command
      .repeated("--exclude", options.exclude, "NAMES", "Keep these nodes or operators in float; * stands for any text")
      .comma_separated();

  const auto calibrating = [&](Option option) { return option.excludes(weights); };
  calibrating(command.path("--data", options.data, "DIR", "A folder of pictures, or of .npy or .npz files"));
  calibrating(command.path("--preprocess", arguments.preprocess, "CONFIG",
                           "How pictures become inputs: imagenet, yolo, unit or a config file"));
  calibrating(command.path("--calibration", options.calibration, "FILE",
                           "Reuse this file of an earlier run instead of calibrating"));
  calibrating(
      command.integer("--samples", options.samples, 1, kMostSamples, "Calibrate on at most this many (default: all)"));
  const Option check_samples =
      calibrating(command.integer("--check-samples", options.check_samples, 1, kMostSamples,
                                  "Measure the cost on at most this many (default: 1000, or fewer with --samples)"));
  const Option method =
      calibrating(command.text("--method", arguments.method, "NAME", "How ranges are chosen (default: mse)")
                      .one_of(quantize::kMethodNames));
  const Option percentile =
      calibrating(command.number("--percentile", options.percentile, 50, 100,
                                 "The share of values that the percentile method keeps (default: 99.999)"));
  calibrating(
      command.flag("--per-tensor", arguments.per_tensor, "Give a layer's weights one scale, not one for each channel"));
  calibrating(command.flag("--no-bias-correction", arguments.no_bias_correction, "Leave the biases as they are"));
  calibrating(command.flag("--sensitivity", options.sensitivity, "Rank the layers by the error that they add"));
  calibrating(command.number(
      "--max-drop", arguments.max_drop, 0, 100,
      "Keep the worst layers in float until at most this percentage of classes change, or the error is no larger"));
  calibrating(command.number("--max-error", arguments.max_error, 0, 100,
                             "Likewise, until the error of every output is at most this percentage"));
  command.shapes(options.compile);
  command.plugins(options.compile);
  command.threads(options.threads);
  command.json(arguments.json);
  command.action([&arguments, weights, method, percentile, check_samples] {
    if (weights.is_given()) {
      const CompileOptions& compile = arguments.options.compile;
      if (compile.shapes.empty() && compile.plugins.empty()) return weights_command(arguments);
      throw UsageError(fmt::format("--weights excludes {}, since it never runs the model; give that to `kiln compile`",
                                   compile.shapes.empty() ? "--plugin" : "--shape"));
    }
    // Who limits the calibration wants an answer soon. But a drop of half a point cannot be seen in a few dozen
    // samples.
    constexpr int kFewest = 64;
    quantize::Options& given = arguments.options;
    if (given.samples > 0 && !arguments.has_target() && !check_samples.is_given())
      given.check_samples = std::clamp(given.samples, kFewest, given.check_samples);
    if (percentile.is_given() && !method.is_given()) arguments.method = "percentile";
    quantize_command(arguments);
  });
}

KILN_COMMAND("quantize", 90, "Quantize an ONNX model to int8 with data, or only its weights to int4 or int8",
             describe_quantize);

}  // namespace
}  // namespace kiln::cli
