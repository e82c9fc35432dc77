#include <algorithm>
#include <cmath>

#include "support/diagnostic.h"
#include "tools/eval/scorer.h"

namespace kiln::eval {
namespace {

/// Of all the samples' elements, taken as one vector.
struct Comparison {
  double product = 0, first_square = 0, square = 0, largest_difference = 0;
  int64_t compared = 0, misshapen = 0;

  void add(const Output& first, const Output& other) {
    if (first.shape != other.shape) {
      ++misshapen;
      return;
    }
    ++compared;
    for (size_t i = 0; i < first.values.size(); ++i) {
      const double a = first.values[i], b = other.values[i];
      if (!std::isfinite(a) && (a == b || (std::isnan(a) && std::isnan(b)))) continue;
      product += a * b;
      first_square += a * a;
      square += b * b;
      largest_difference = std::isnan(a - b) ? INFINITY : std::max(largest_difference, std::abs(a - b));
    }
  }

  [[nodiscard]] double cosine() const {
    if (largest_difference == 0) return 1;
    return first_square * square == 0 ? 0 : product / std::sqrt(first_square * square);
  }
};

class TensorScorer : public Scorer {
 public:
  explicit TensorScorer(size_t models) : models_(models) {}

  void add(const Batch::Sample& /*sample*/, const std::vector<Outputs>& outputs) override {
    for (size_t i = 0; i < outputs.front().size(); ++i) {
      const Output& first = outputs.front()[i];
      if (i == names_.size()) {
        names_.push_back(first.name);
        comparisons_.emplace_back(models_);
      }
      for (size_t model = 1; model < models_; ++model) {
        const Outputs& others = outputs[model];
        auto other = std::ranges::find(others, first.name, &Output::name);
        if (other == others.end() && others.size() == outputs.front().size())
          other = others.begin() + static_cast<int64_t>(i);
        if (other != others.end()) comparisons_[i][model].add(first, *other);
      }
    }
  }

  void finish(Report& report) override {
    for (size_t i = 0; i < names_.size(); ++i) {
      Metric cosine{"cosine/" + names_[i], "cosine of " + quote(names_[i]), {}, false};
      Metric difference{"largest_difference/" + names_[i], "largest difference in " + quote(names_[i]), {}, false};
      for (size_t model = 0; model < models_; ++model) {
        const Comparison& comparison = comparisons_[i][model];
        const bool is_known = comparison.compared > 0;
        cosine.values.push_back(is_known ? std::optional(comparison.cosine()) : std::nullopt);
        difference.values.push_back(is_known ? std::optional(comparison.largest_difference) : std::nullopt);
        if (comparison.misshapen == 0) continue;
        report.warnings.push_back(
            fmt::format("the output {} of model {} is not compared for {} samples, where its shape differs",
                        quote(names_[i]), model + 1, comparison.misshapen));
      }
      report.metrics.insert(report.metrics.end(), {cosine, difference});
    }
  }

 private:
  size_t models_;
  std::vector<std::string> names_;
  /// By output, then by model.
  std::vector<std::vector<Comparison>> comparisons_;
};

}  // namespace

std::unique_ptr<Scorer> tensor_scorer(size_t models) { return std::make_unique<TensorScorer>(models); }

}  // namespace kiln::eval
