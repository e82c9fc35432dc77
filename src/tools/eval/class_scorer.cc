#include <algorithm>
#include <cmath>

#include "support/diagnostic.h"
#include "tools/eval/scorer.h"

namespace kiln::eval {
namespace {

/// How many classes come before `label`. Of equal scores the lower class comes first, as with argmax, and NaN is last.
int64_t rank_of(const std::vector<float>& scores, int64_t label) {
  if (std::isnan(scores[label])) return INT64_MAX;
  int64_t rank = 0;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    rank += scores[i] > scores[label] || (scores[i] == scores[label] && i < label) ? 1 : 0;
  }
  return rank;
}

class ClassScorer : public Scorer {
 public:
  ClassScorer(size_t models, std::optional<ClassLabels> labels) : labels_(std::move(labels)), counts_(models) {}

  void add(const Batch::Sample& sample, const std::vector<Outputs>& outputs) override {
    const int64_t label = labels_ ? labels_->of(sample, samples_) : 0;
    ++samples_;
    const Output* first = find_class_scores(outputs.front());
    for (size_t model = 0; model < outputs.size(); ++model) {
      const Output* scores = find_class_scores(outputs[model]);
      if (scores == nullptr || scores->values.size() != first->values.size()) {
        throw error("the outputs {} are not the same classes' scores as {}", to_string(outputs[model]),
                    to_string(outputs.front()))
            .help("compare versions of one model");
      }
      Counts& counts = counts_[model];
      counts.agreed +=
          rank_of(scores->values, std::ranges::max_element(first->values) - first->values.begin()) == 0 ? 1 : 0;
      if (!labels_) continue;
      if (const int64_t classes = std::ssize(scores->values); label < 0 || label >= classes) {
        throw error("a sample in {} has the class {}, but the model has {} classes", quote(sample.file.string()), label,
                    classes)
            .help(fmt::format("number the classes from 0 to {}", classes - 1));
      }
      const int64_t rank = rank_of(scores->values, label);
      counts.top_1 += rank < 1 ? 1 : 0;
      counts.top_5 += rank < 5 ? 1 : 0;
    }
  }

  void finish(Report& report) override {
    const auto add_row = [&](const char* key, const char* title, double Counts::* count) {
      Metric& metric = report.metrics.emplace_back(key, title);
      for (const Counts& counts : counts_) metric.values.emplace_back(counts.*count / static_cast<double>(samples_));
    };
    if (labels_) {
      labels_->check_all_used(samples_);
      report.labels = labels_->description();
      add_row("top1", "top-1", &Counts::top_1);
      add_row("top5", "top-5", &Counts::top_5);
    }
    if (counts_.size() > 1) {
      add_row("top1_agreement", "top-1 agreement", &Counts::agreed);
      report.metrics.back().values.front().reset();
    }
  }

 private:
  struct Counts {
    double top_1 = 0, top_5 = 0, agreed = 0;
  };

  std::optional<ClassLabels> labels_;
  std::vector<Counts> counts_;
  int64_t samples_ = 0;
};

}  // namespace

const Output* find_class_scores(const Outputs& outputs) {
  const auto is_row = [](const Output& output) {
    return output.values.size() > 1 && std::ranges::count(output.shape, std::ssize(output.values)) == 1;
  };
  // Integers beside floats are more likely the classes that the model chose than quantized scores.
  auto found =
      std::ranges::find_if(outputs, [&](const Output& output) { return is_row(output) && !output.is_integer; });
  if (found == outputs.end()) found = std::ranges::find_if(outputs, is_row);
  return found == outputs.end() ? nullptr : &*found;
}

std::unique_ptr<Scorer> class_scorer(size_t models, std::optional<ClassLabels> labels) {
  return std::make_unique<ClassScorer>(models, std::move(labels));
}

}  // namespace kiln::eval
