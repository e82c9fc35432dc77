#pragma once
// Runs models side by side on a folder of data, and scores them against labels and against the first of them.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/data/samples.h"
#include "tools/eval/detector.h"

namespace kiln::eval {

struct Subject {
  std::string name;
  const KilnModelInfo* info = nullptr;
  /// The outputs last until its next run.
  std::function<std::vector<DLTensor>(std::span<const DLTensor>)> run;
};

/// A row of the report, with a value for each model where it has one.
struct Metric {
  std::string key, title;
  std::vector<std::optional<double>> values;
  /// From 0 to 1.
  bool is_share = true;
};

/// A metric of the user's own.
class OwnMetric {
 public:
  virtual ~OwnMetric() = default;
  /// `outputs` has each model's, for this sample alone. `label` is set if the labels are classes.
  virtual void observe(const Batch::Sample& sample, std::optional<int64_t> label,
                       const std::vector<Outputs>& outputs) = 0;
  virtual std::vector<Metric> finish() = 0;
};

struct Options {
  /// A folder, or one file.
  std::filesystem::path data;
  /// COCO JSON, a folder of YOLO text files or of masks, a list of files and classes, or an array of classes or masks.
  /// If empty, YOLO files or class folders are looked for in `data`.
  std::filesystem::path labels;
  /// Whether one array of labels may span several files, whose order by name is then that of the labels.
  bool is_data_in_order = false;
  /// A text file with the name of each of the model's classes, in its order.
  std::filesystem::path classes;
  std::optional<PreprocessConfig> preprocess;
  /// As for read_yolo_files.
  std::string points;
  /// One of DetectorLayout::kNames, or empty to go by the outputs.
  std::string layout;
  Suppression suppression;
  /// Whether Report::detections is wanted.
  bool keeps_detections = false;
  /// May be null.
  std::shared_ptr<OwnMetric> metric;
  std::function<void(int files_done, int file_count)> progress;
};

struct Report {
  int64_t samples = 0;
  /// How the data, the labels and the outputs were understood; each may be empty.
  std::string preprocessing, labels, layout;
  std::vector<Metric> metrics;
  std::vector<SkippedFile> skipped;
  std::vector<std::string> warnings;
  /// The last model's, as a COCO results file.
  std::string detections;
};

class Evaluation {
 public:
  /// Lists the data and reads the labels, so that a fault in them shows before any model is compiled.
  explicit Evaluation(Options options);
  ~Evaluation();

  /// The data and the labels.
  [[nodiscard]] std::vector<std::filesystem::path> input_files() const;
  Report run(const std::vector<Subject>& subjects);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::eval
