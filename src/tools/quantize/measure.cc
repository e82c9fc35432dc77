#include "tools/quantize/measure.h"

#include <cmath>

namespace kiln::quantize {
namespace {

/// The errors of layers differ by orders of magnitude, so a few samples rank them.
constexpr int kSensitivitySamples = 8;

double percent(double noise, double signal) {
  return noise == 0 ? 0 : 100 * std::sqrt(noise / (signal > 0 ? signal : noise));
}

/// Sums up the differences between two models' outputs.
class Tally {
 public:
  explicit Tally(size_t outputs) : signal_(outputs), noise_(outputs) {}

  void add(const std::vector<DLTensor>& wanted, const std::vector<DLTensor>& got, const Batch& batch) {
    double worst = 0;
    for (size_t i = 0; i < signal_.size(); ++i) {
      double signal = 0, noise = 0;
      const std::span<const float> reference = floats_of(wanted[i]), values = floats_of(got[i]);
      for (size_t at = 0; at < reference.size(); ++at) {
        if (!std::isfinite(reference[at])) continue;
        // A value that is lost counts as wholly wrong.
        const double difference = reference[at] - (at < values.size() && std::isfinite(values[at]) ? values[at] : 0.0);
        signal += double{reference[at]} * reference[at];
        noise += difference * difference;
      }
      signal_[i] += signal;
      noise_[i] += noise;
      worst = std::max(worst, percent(noise, signal));
    }
    run_errors_.push_back(worst);
    is_classifier_ &=
        wanted.size() == 1 && holds_scores(wanted[0]) && floats_of(wanted[0]).size() == floats_of(got[0]).size();
    if (!is_classifier_) return;
    const auto best = [](const DLTensor& scores, int64_t row) {
      const std::span<const float> values = floats_of(scores).subspan(row * scores.shape[1], scores.shape[1]);
      return std::ranges::max_element(values) - values.begin();
    };
    // Rows past the samples of a batch are repeats.
    const bool is_batch = !batch.arrays[0].shape.empty() && wanted[0].shape[0] == batch.arrays[0].shape[0];
    for (int64_t row = 0; row < (is_batch ? std::ssize(batch.samples) : wanted[0].shape[0]); ++row) {
      ++rows_;
      agreed_ += best(wanted[0], row) == best(got[0], row) ? 1 : 0;
    }
  }

  [[nodiscard]] Cost cost(const std::vector<std::string>& names, int samples) const {
    Cost result{samples};
    for (size_t i = 0; i < names.size(); ++i) result.outputs.push_back({names[i], percent(noise_[i], signal_[i])});
    std::vector<double> errors = run_errors_;
    std::ranges::sort(errors);
    if (!errors.empty()) {
      result.typical_error = errors[errors.size() / 2];
      result.tail_error = errors[errors.size() * 9 / 10];
    }
    if (is_classifier_ && rows_ > 0) result.agreement = 100 * static_cast<double>(agreed_) / static_cast<double>(rows_);
    return result;
  }

 private:
  /// [batch, classes], perhaps with further axes of 1.
  static bool holds_scores(const DLTensor& tensor) {
    return tensor.ndim >= 2 && tensor.shape[1] > 1 &&
           std::ssize(floats_of(tensor)) == tensor.shape[0] * tensor.shape[1];
  }

  std::vector<double> signal_, noise_, run_errors_;
  bool is_classifier_ = true;
  int64_t rows_ = 0, agreed_ = 0;
};

}  // namespace

double Cost::error() const {
  double worst = 0;
  for (const Output& output : outputs) worst = std::max(worst, output.error);
  return worst;
}

Cost Meter::cost(const Recipe& recipe) {
  Runner quantized = session_.compile(write_qdq_model(session_.graph, session_.layers, recipe, outputs_));
  Tally tally(outputs_.size());
  const int samples = session_.for_each_batch(
      "measuring", Purpose::kMeasurement, session_.options.check_samples,
      [&](const Batch& batch) { tally.add(reference_.run(batch, outputs_), quantized.run(batch), batch); });
  return tally.cost(outputs_, samples);
}

std::map<int, double> Meter::sensitivity(const Recipe& recipe) {
  Runner switched = session_.compile(write_switched_model(session_.graph, session_.layers, recipe, outputs_));
  std::map<int, Tally> tallies;
  session_.for_each_batch(
      "ranking layers", Purpose::kMeasurement, std::min(kSensitivitySamples, session_.options.check_samples),
      [&](const Batch& batch) {
        const std::vector<DLTensor> wanted = reference_.run(batch, outputs_);
        for (const auto& [index, layer] : recipe.layers) {
          const int64_t chosen = index;
          tallies.try_emplace(index, outputs_.size()).first->second.add(wanted, switched.run(batch, &chosen), batch);
        }
      });
  std::map<int, double> errors;
  for (const auto& [index, tally] : tallies) errors[index] = tally.cost(outputs_, 0).error();
  return errors;
}

}  // namespace kiln::quantize
