#include "tools/eval/evaluate.h"

#include <algorithm>

#include "support/diagnostic.h"
#include "support/lower_case.h"
#include "tools/eval/scorer.h"

namespace kiln::eval {
namespace {

namespace fs = std::filesystem;

std::vector<InputSpec> common_inputs(const std::vector<Subject>& subjects) {
  std::vector<InputSpec> inputs = input_specs(subjects.front().info->inputs);
  const auto text = [](const std::vector<InputSpec>& specs) {
    std::string list;
    for (const InputSpec& spec : specs) list += (list.empty() ? "" : ", ") + to_string(spec);
    return list;
  };
  for (const Subject& subject : subjects) {
    const std::string others = text(input_specs(subject.info->inputs));
    if (others == text(inputs)) continue;
    throw error("{} takes {}, but {} takes {}", quote(subjects.front().name), text(inputs), quote(subject.name), others)
        .help("compare versions of one model, and fix an open size with --shape");
  }
  return inputs;
}

}  // namespace

struct Evaluation::State {
  Options options;
  Files files;
  std::optional<ClassNames> names;
  std::optional<ClassLabels> class_labels;
  std::optional<BoxLabels> box_labels;
  std::optional<MaskLabels> mask_labels;
  std::vector<std::unique_ptr<Scorer>> scorers;
  Report report;

  void read_label_file(const fs::path& path) {
    std::error_code ignored;
    std::erase_if(files, [&](const fs::path& file) { return fs::equivalent(file, path, ignored); });
    const std::string extension = lower_case(path.extension().string());
    if (extension == ".json") {
      box_labels = BoxLabels::read_coco(path, files, report.warnings);
      return;
    }
    if (extension == ".npy" || extension == ".npz") {
      if (files.size() != 1 && !options.is_data_in_order) {
        throw error("an array of labels goes with one array of samples, but the data has {} files", files.size())
            .help("give --data one .npy or .npz file, or list each file and its class in a text file");
      }
      mask_labels = MaskLabels::from_arrays(path);
    }
    if (!mask_labels) class_labels = ClassLabels::read(path, files);
  }

  void read_labels() {
    const fs::path& path = options.labels;
    if (std::error_code ignored; path.empty() || fs::is_directory(path, ignored)) {
      box_labels = BoxLabels::read_yolo(path, options.data, files, options.points);
      if (box_labels || path.empty()) return;
      mask_labels = MaskLabels::from_folder(path, options.data, files);
      if (!mask_labels) {
        const std::string stem = files.front().stem().string();
        throw error("the folder {} has no YOLO labels for these pictures, and no masks", quote(path.string()))
            .help(fmt::format("it should have {} or {}, and the like", quote(stem + ".txt"), quote(stem + ".png")));
      }
    } else {
      read_label_file(path);
    }
    const auto is_unlabelled = [&](const fs::path& file) {
      return !(box_labels    ? box_labels->covers(file)
               : mask_labels ? mask_labels->covers(file)
                             : class_labels->covers(file));
    };
    const auto first = std::ranges::find_if(files, is_unlabelled);
    const std::string example = first == files.end() ? "" : quote(first->string());
    const size_t unlabelled = std::erase_if(files, is_unlabelled);
    if (files.empty()) {
      throw error("{} names none of the {} files in {}", quote(path.string()), unlabelled, quote(options.data.string()))
          .help("check that they are this data's labels");
    }
    if (unlabelled > 0) {
      report.warnings.push_back(
          fmt::format("{} files are left out, since the labels do not name them, such as {}", unlabelled, example));
    }
  }

  /// Empty unless every model has the outputs of a detector.
  [[nodiscard]] std::vector<DetectorLayout> find_layouts(const Batch::Sample& sample,
                                                         const std::vector<Outputs>& outputs) const {
    std::vector<DetectorLayout> layouts;
    const int64_t classes = names ? names->count() : box_labels ? box_labels->category_count() : 0;
    for (const Outputs& each : outputs) {
      // The others are taken to be like the first, whose values are the more exact.
      const std::string_view name = layouts.empty() ? options.layout : layouts.front().name();
      const auto layout = sample.placement ? find_layout(each, sample.placement->canvas, name, classes) : std::nullopt;
      if (!layout) return {};
      layouts.push_back(*layout);
    }
    return layouts;
  }

  bool try_detector(const Batch::Sample& sample, const std::vector<Outputs>& outputs, bool is_frame) {
    const bool is_wanted = box_labels || !options.layout.empty() || options.keeps_detections;
    if (is_wanted && (is_frame || !sample.placement)) {
      throw error("boxes cannot be traced back to the picture {}",
                  is_frame ? "through built-in preprocessing" : "from arrays")
          .help(is_frame ? "evaluate the ONNX file with --preprocess" : "give pictures");
    }
    std::vector<DetectorLayout> layouts = find_layouts(sample, outputs);
    if (is_wanted && layouts.empty()) {
      throw error("no boxes are found in the outputs {}", to_string(outputs.back()))
          .note("a detector gives decoded boxes with scores from 0 to 1, as docs/guide/evaluation.md lists them")
          .help("export the model with its decoding step, or choose other tensors with --outputs");
    }
    if (layouts.empty() || is_frame) return false;
    if (box_labels) box_labels->match_classes(names, layouts.front().classes, layouts.front().has_queries());
    scorers.push_back(box_scorer(std::move(layouts), box_labels ? &*box_labels : nullptr, options));
    return true;
  }

  void try_classifier(const std::vector<Outputs>& outputs) {
    const Output* scores = find_class_scores(outputs.front());
    if (scores == nullptr && class_labels) {
      throw error("none of the outputs {} is a row of class scores", to_string(outputs.front()))
          .help("for a detector, give COCO or YOLO labels");
    }
    if (scores == nullptr) return;
    if (!class_labels && ClassLabels::has_folders(options.data, files)) {
      class_labels = ClassLabels::from_folders(options.data, files, names, std::ssize(scores->values));
      if (!class_labels) {
        const std::string fault = fmt::format("the folders in {} are not the model's {} classes",
                                              quote(options.data.string()), scores->values.size());
        const std::string remedy = "list its classes with --classes, or name each folder by its class's number";
        if (outputs.size() == 1 && !options.metric) throw Error(fault).help(remedy);
        report.warnings.push_back(fault + "; " + remedy);
      }
    }
    scorers.push_back(class_scorer(outputs.size(), class_labels));
  }

  /// What kind of model it is shows only in its first outputs.
  void choose_scorers(const Batch::Sample& sample, const std::vector<Outputs>& outputs, bool is_frame) {
    if (mask_labels) {
      scorers.push_back(mask_scorer(outputs.size(), *mask_labels));
    } else if (class_labels || !try_detector(sample, outputs, is_frame)) {
      try_classifier(outputs);
    }
    if (outputs.size() > 1) {
      scorers.push_back(tensor_scorer(outputs.size()));
    } else if (!class_labels && !box_labels && !mask_labels && !options.metric) {
      throw error("there are no labels for {}, and no second model to compare with", quote(options.data.string()))
          .help("give the float model and then the quantized one, or --labels, or a folder for each class");
    }
  }

  /// Labels made before a picture was shrunk or turned would score as misses.
  bool suits_labels(const Batch::Sample& sample) {
    if (!box_labels || !sample.placement) return true;
    const ImageSize size = sample.placement->original, labelled = box_labels->of(sample.file, size).size;
    if (labelled == size || labelled.height <= 0 || labelled.width <= 0) return true;
    report.skipped.push_back({sample.file, fmt::format("it is {}x{}, but was labelled at {}x{}", size.height,
                                                       size.width, labelled.height, labelled.width)});
    return false;
  }

  void score(const Batch& batch, const std::vector<Subject>& subjects, const InputSpec& input) {
    std::vector<Outputs> whole;
    whole.reserve(subjects.size());
    for (const Subject& subject : subjects) {
      whole.push_back(copy_outputs(subject.info->outputs, subject.run(batch.tensors(subject.info->inputs))));
      if (input.frame) std::erase_if(whole.back(), [](const Output& output) { return output.name == kMappingOutput; });
    }
    for (int64_t row = 0; row < std::ssize(batch.samples); ++row) {
      const Batch::Sample& sample = batch.samples[row];
      if (!suits_labels(sample)) continue;
      std::vector<Outputs> outputs;
      outputs.reserve(whole.size());
      for (const Outputs& each : whole) outputs.push_back(sample_outputs(each, row, batch.rows));
      if (report.samples++ == 0) choose_scorers(sample, outputs, input.frame.has_value());
      for (const auto& scorer : scorers) scorer->add(sample, outputs);
      if (!options.metric) continue;
      options.metric->observe(
          sample, class_labels ? std::optional(class_labels->of(sample, report.samples - 1)) : std::nullopt, outputs);
    }
  }
};

Evaluation::Evaluation(Options options) : state_(new State{std::move(options)}) {
  state_->files = list_data_files(state_->options.data);
  if (!state_->options.classes.empty()) state_->names.emplace(state_->options.classes);
  state_->read_labels();
}

Evaluation::~Evaluation() = default;

std::vector<fs::path> Evaluation::input_files() const {
  Files files = state_->files;
  files.insert(files.end(), {state_->options.labels, state_->options.classes});
  return files;
}

Report Evaluation::run(const std::vector<Subject>& subjects) {
  const Options& options = state_->options;
  Report& report = state_->report;
  const std::vector<InputSpec> inputs = common_inputs(subjects);
  if (options.preprocess &&
      std::ranges::any_of(inputs, [](const InputSpec& input) { return input.frame.has_value(); })) {
    throw error("{} has its preprocessing built in", quote(subjects.front().name)).help("leave --preprocess out");
  }
  SampleReader reader(state_->files, inputs, options.preprocess);
  if (options.preprocess && !reader.preprocessing()) {
    throw error("no picture is given for {} to apply to", quote(options.preprocess->source))
        .help("leave --preprocess out: arrays are taken as they are");
  }
  if (reader.preprocessing()) report.preprocessing = inputs[0].frame ? "built in" : to_string(*reader.preprocessing());
  while (const std::optional<Batch> batch = reader.next()) {
    state_->score(*batch, subjects, inputs.front());
    if (options.progress) options.progress(reader.files_done(), reader.file_count());
  }
  report.skipped.insert(report.skipped.end(), reader.skipped().begin(), reader.skipped().end());
  if (report.samples == 0) {
    Error fault = error("no sample in {} can be used", quote(options.data.string()));
    if (report.skipped.empty()) throw std::move(fault).help("give arrays that are not empty");
    throw std::move(fault)
        .note(quote(report.skipped[0].file.string()) + ": " + report.skipped[0].reason)
        .help("check that the labels are of these very files");
  }
  for (const auto& scorer : state_->scorers) scorer->finish(report);
  if (options.metric) std::ranges::move(options.metric->finish(), std::back_inserter(report.metrics));
  return std::move(report);
}

}  // namespace kiln::eval
