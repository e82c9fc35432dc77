#include <fmt/format.h>

#include <cmath>

#include "cli/caller.h"
#include "cli/command.h"
#include "cli/feeds.h"
#include "cli/model_file.h"
#include "cli/progress.h"
#include "cli/python.h"
#include "cli/report.h"
#include "cli/run_flags.h"
#include "entry/input_files.h"
#include "tools/eval/evaluate.h"

namespace kiln::cli {
namespace {

struct EvalArguments {
  std::vector<std::string> models;
  eval::Options evaluation;
  std::filesystem::path preprocess, detections;
  CompileOptions options;
  std::string on, metric;
  RunFlags run;
  bool json = false;
};

std::string value_text(const eval::Metric& metric, std::optional<double> value) {
  if (!value) return "-";
  return metric.is_share ? fmt::format("{:.2f}%", 100 * *value) : fmt::format("{:.6g}", *value);
}

std::string heading(const std::filesystem::path& model) {
  const bool is_callers = caller() != nullptr && model.parent_path() == caller()->folder;
  return printable((is_callers ? model.stem() : model).string());
}

void print_report(const eval::Report& report, const std::vector<std::string>& models) {
  std::vector<std::vector<std::string>> facts{{"samples", with_separators(report.samples)}};
  if (!report.skipped.empty()) facts.push_back({"skipped", std::to_string(report.skipped.size())});
  if (!report.preprocessing.empty()) facts.push_back({"pictures", report.preprocessing});
  facts.push_back({"labels", report.labels.empty() ? "none" : printable(report.labels)});
  if (!report.layout.empty()) facts.push_back({"layout", report.layout});
  print_table(facts, "<<");
  say("\n");

  const bool shows_change = models.size() == 2 && !report.labels.empty();
  std::vector<std::vector<std::string>> rows{{""}};
  for (const std::string& model : models) rows.back().push_back(heading(model));
  if (shows_change) rows.back().emplace_back("change");
  for (const eval::Metric& metric : report.metrics) {
    auto& row = rows.emplace_back(1, metric.title);
    for (const std::optional<double>& value : metric.values) row.push_back(value_text(metric, value));
    if (!shows_change) continue;
    const auto &before = metric.values.front(), &after = metric.values.back();
    row.push_back(!before || !after ? ""
                  : metric.is_share ? fmt::format("{:+.2f}", 100 * (*after - *before))
                                    : fmt::format("{:+.3g}", *after - *before));
  }
  print_table(rows, "<" + std::string(rows.front().size() - 1, '>'));
}

Json report_json(const eval::Report& report, const std::vector<std::string>& names) {
  const auto text = [](const std::string& value) { return value.empty() ? Json() : Json(value); };
  Json models = Json::array(), skipped = Json::array();
  for (size_t i = 0; i < names.size(); ++i) {
    models.push_back({{"model", names[i]}});
    for (const eval::Metric& metric : report.metrics) {
      models.back()[metric.key] = metric.values[i] ? Json(*metric.values[i]) : Json();
    }
  }
  for (const SkippedFile& file : report.skipped)
    skipped.push_back({{"file", file.file.string()}, {"reason", file.reason}});
  return {{"samples", report.samples},
          {"preprocessing", text(report.preprocessing)},
          {"labels", text(report.labels)},
          {"layout", text(report.layout)},
          {"models", models},
          {"skipped", skipped},
          {"warnings", report.warnings}};
}

eval::Report evaluate(EvalArguments& arguments, const std::string& compiler_flag) {
  ProgressBar bar;
  arguments.evaluation.preprocess = read_preprocess_flag(arguments.preprocess);
  arguments.evaluation.keeps_detections = !arguments.detections.empty();
  arguments.evaluation.progress = [&bar](int done, int total) { bar.show("evaluating", done, total); };
  if (const Caller* function = caller()) {
    arguments.evaluation.metric = function->metric;
    arguments.evaluation.is_data_in_order = arguments.evaluation.data.parent_path() == function->folder;
  }
  if (!arguments.metric.empty())
    arguments.evaluation.metric = host_python().read_metric(arguments.metric, arguments.models.size());
  eval::Evaluation evaluation(arguments.evaluation);
  if (!arguments.detections.empty()) {
    Paths inputs = evaluation.input_files();
    for (const std::string& model : arguments.models)
      std::ranges::copy(input_files(model, arguments.options), std::back_inserter(inputs));
    inputs.push_back(arguments.preprocess);
    check_destinations({{arguments.detections, FileKind::kDetections}}, inputs);
  }

  remote::Host host(arguments.on);
  std::vector<eval::Subject> subjects;
  for (const std::string& path : arguments.models) {
    const Model model = open_model(path, arguments.options, compiler_flag, host);
    const auto context = std::make_shared<Context>(model, arguments.run.options_for(model));
    subjects.push_back(
        {path, &model.info(), [context](std::span<const DLTensor> inputs) { return context->run(inputs); }});
  }
  return evaluation.run(subjects);
}

void eval_command(EvalArguments& arguments, const std::string& compiler_flag) {
  const eval::Report report = evaluate(arguments, compiler_flag);
  if (!arguments.detections.empty()) write_file({arguments.detections, FileKind::kDetections}, {report.detections});
  for (const SkippedFile& file : report.skipped) {
    warn(fmt::format("skipped {}: {}", quote(file.file.string()), file.reason));
  }
  for (const std::string& warning : report.warnings) warn(warning);
  deliver(report_json(report, arguments.models), arguments.json, [&] { print_report(report, arguments.models); });
}

void describe_eval(Command& command) {
  auto& arguments = command.keep<EvalArguments>();
  eval::Options& evaluation = arguments.evaluation;
  command.example("kiln eval model.onnx model.int8.onnx --data photos --preprocess imagenet");
  command.repeated("models", arguments.models, "FILE", "ONNX files or libraries. The rest are compared with the first")
      .required();
  command.path("--data", evaluation.data, "DIR", "Pictures or arrays, in a folder for each class if they have one")
      .required();
  command.path("--preprocess", arguments.preprocess, "CONFIG",
               "How pictures become inputs: imagenet, yolo, unit or a config file");
  command.path(
      "--labels", evaluation.labels, "PATH",
      "COCO JSON, a folder of YOLO labels or of masks, lines of FILE CLASS, or a .npy file of classes or masks");
  command.path("--classes", evaluation.classes, "FILE",
               "The model's class names, one a line, to match folders or COCO categories");
  command
      .text("--layout", evaluation.layout, "NAME", "How a detector gives its boxes (default: found from its outputs)")
      .one_of({std::begin(eval::DetectorLayout::kNames), std::end(eval::DetectorLayout::kNames)});
  command.text("--points", evaluation.points, "NAME", "What YOLO labels of over four numbers hold, if that is unclear")
      .one_of({"keypoints", "polygon"});
  command.number("--min-score", evaluation.suppression.least_score, 0, 1,
                 "For a detector without NMS: drop boxes up to this score (default: 0.001)");
  command.number("--nms-iou", evaluation.suppression.most_overlap, 0, 1,
                 "For a detector without NMS: the most overlap that two boxes keep (default: 0.65)");
  command.path("--detections", arguments.detections, "FILE", "Write the last model's detections as COCO results");
  const auto take_metric = [&](const std::string& text) {
    if (!host_python().read_metric) throw NeedsPython();
    arguments.metric = text;
  };
  command.parsed("--metric", take_metric, "FILE.py:NAME",
                 "Also score each sample by this function of (outputs, label)");
  command.compiler_options(arguments.options);
  command.schedule_options(arguments.options);
  command.place(arguments.on, "Run under qemu, node or wine, or on ssh://[user@]host[:port]");
  command.threads(arguments.run.threads);
  command.gpu(arguments.run.gpu);
  command.json(arguments.json);
  command.action([&] { eval_command(arguments, command.first_compiler_flag()); });
}

KILN_COMMAND("eval", 100, "Measure accuracy on labelled data, or agreement between models", describe_eval);

}  // namespace
}  // namespace kiln::cli
