#include "support/diagnostic.h"
#include "tools/eval/average_precision.h"
#include "tools/eval/scorer.h"

namespace kiln::eval {
namespace {

/// What an application would show of the first model's detections.
constexpr double kConfident = 0.25;

class BoxScorer : public Scorer {
 public:
  BoxScorer(std::vector<DetectorLayout> layouts, const BoxLabels* labels, const Options& options)
      : layouts_(std::move(layouts)), labels_(labels), options_(options), precisions_(layouts_.size()) {}

  void add(const Batch::Sample& sample, const std::vector<Outputs>& outputs) override {
    if (!sample.placement) return;
    const ImageSize size = sample.placement->original;
    BoxLabels::Picture picture = labels_ != nullptr ? labels_->of(sample.file, size) : BoxLabels::Picture{++pictures_};
    for (size_t model = 0; model < outputs.size(); ++model) {
      const std::vector<Detection> detections = detect(outputs[model], layouts_[model], *sample.placement);
      if (labels_ == nullptr && model == 0) {
        for (const Detection& found : counted_detections(detections)) {
          if (found.score >= kConfident) picture.truths.push_back({found.box, found.category, found.box.area()});
        }
      } else {
        precisions_[model].add_image(picture.id, picture.truths, detections);
      }
      if (options_.keeps_detections && model + 1 == outputs.size()) keep(picture.id_text, detections);
    }
  }

  void finish(Report& report) override {
    report.layout = layouts_.front().name();
    if (options_.keeps_detections) report.detections = "[" + kept_ + "\n]\n";
    std::vector<PrecisionSummary> summaries;
    summaries.reserve(precisions_.size());
    for (AveragePrecision& precision : precisions_) summaries.push_back(precision.summarize());
    const auto add_row = [&](const char* key, const char* title, std::optional<double> PrecisionSummary::* figure) {
      Metric& metric = report.metrics.emplace_back(key, title);
      for (const PrecisionSummary& summary : summaries) metric.values.push_back(summary.*figure);
    };
    if (labels_ == nullptr) {
      add_row("map_agreement", "mAP against the first", &PrecisionSummary::mean);
      add_row("map50_agreement", "mAP50 against the first", &PrecisionSummary::at_50);
      if (!summaries.back().mean)
        report.warnings.push_back(fmt::format("the first model finds nothing with a score of {} or more", kConfident));
      return;
    }
    report.labels = labels_->description();
    add_row("map", "mAP", &PrecisionSummary::mean);
    add_row("map50", "mAP50", &PrecisionSummary::at_50);
    add_row("map75", "mAP75", &PrecisionSummary::at_75);
    add_row("map_small", "mAP small", &PrecisionSummary::small);
    add_row("map_medium", "mAP medium", &PrecisionSummary::medium);
    add_row("map_large", "mAP large", &PrecisionSummary::large);
  }

 private:
  /// With the labels' categories.
  [[nodiscard]] std::vector<Detection> detect(const Outputs& outputs, const DetectorLayout& layout,
                                              const Framing& placement) const {
    std::vector<Detection> detections;
    for (const Detection& found : read_detections(outputs, layout, placement, options_.suppression)) {
      // A box that lay wholly in the padding overlaps nothing, not even itself.
      if (labels_ == nullptr && (found.box.width <= 0 || found.box.height <= 0)) continue;
      const std::optional<int64_t> category =
          labels_ != nullptr ? labels_->category_of(found.category) : found.category;
      if (category) detections.push_back({found.box, *category, found.score});
    }
    return detections;
  }

  void keep(const std::string& image, const std::vector<Detection>& detections) {
    for (const auto& [box, category, score] : detections) {
      kept_ += kept_.empty() ? "\n" : ",\n";
      kept_ += fmt::format(R"({{"image_id": {}, "category_id": {}, "bbox": [{}, {}, {}, {}], "score": {}}})", image,
                           category, box.x, box.y, box.width, box.height, score);
    }
  }

  std::vector<DetectorLayout> layouts_;
  const BoxLabels* labels_;
  const Options& options_;
  std::vector<AveragePrecision> precisions_;
  int64_t pictures_ = 0;
  std::string kept_;
};

}  // namespace

std::unique_ptr<Scorer> box_scorer(std::vector<DetectorLayout> layouts, const BoxLabels* labels,
                                   const Options& options) {
  return std::make_unique<BoxScorer>(std::move(layouts), labels, options);
}

}  // namespace kiln::eval
