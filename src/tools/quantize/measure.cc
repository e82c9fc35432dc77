#include "tools/quantize/measure.h"

#include <cmath>

namespace kiln::quantize {
namespace {

/// The errors of layers differ by orders of magnitude, so a few samples rank them.
constexpr int kSensitivitySamples = 8;
/// The error, in percent, above which a sample is lost.
constexpr double kLost = 50;

double percent(double noise, double signal) {
  return noise == 0 ? 0 : 100 * std::sqrt(noise / (signal > 0 ? signal : noise));
}

/// Sums up the differences between two models' outputs.
class Tally {
 public:
  explicit Tally(size_t outputs) : signal_(outputs), noise_(outputs), losses_(outputs) {}

  void add(const std::vector<DLTensor>& wanted, const std::vector<DLTensor>& got, const Batch& batch) {
    std::vector<double> worst(batch.samples.size());
    for (size_t i = 0; i < signal_.size(); ++i) {
      const std::span<const float> reference = floats_of(wanted[i]), values = floats_of(got[i]);
      // An output without the batch's axis counts for each of its samples.
      const bool has_rows = wanted[i].ndim > 0 && wanted[i].shape[0] == batch.rows;
      const size_t size = reference.size() / (has_rows ? batch.rows : 1);
      for (size_t row = 0; row < worst.size(); ++row) {
        const double error = add_sample(i, reference, values, has_rows ? row * size : 0, size);
        worst[row] = std::max(worst[row], error);
      }
    }
    sample_errors_.insert(sample_errors_.end(), worst.begin(), worst.end());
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
    std::vector<double> errors = sample_errors_;
    const auto count = static_cast<double>(std::max<size_t>(errors.size(), 1));
    for (size_t i = 0; i < names.size(); ++i)
      result.outputs.push_back({names[i], std::max(percent(noise_[i], signal_[i]), losses_[i] / count)});
    result.lost = 100 * static_cast<double>(std::ranges::count_if(errors, [](double e) { return e > kLost; })) / count;
    std::ranges::sort(errors);
    if (!errors.empty()) {
      result.typical_error = errors[errors.size() / 2];
      result.tail_error = errors[errors.size() * 9 / 10];
    }
    if (is_classifier_ && rows_ > 0) result.agreement = 100 * static_cast<double>(agreed_) / static_cast<double>(rows_);
    return result;
  }

 private:
  /// Gives the error of `size` values from `first` on.
  double add_sample(size_t output, std::span<const float> reference, std::span<const float> values, size_t first,
                    size_t size) {
    double signal = 0, noise = 0;
    for (size_t at = first; at < first + size; ++at) {
      if (!std::isfinite(reference[at])) continue;
      // A value that is missing counts as wholly wrong.
      const double difference = reference[at] - (at < values.size() && std::isfinite(values[at]) ? values[at] : 0.0);
      signal += double{reference[at]} * reference[at];
      noise += difference * difference;
    }
    signal_[output] += signal;
    noise_[output] += noise;
    const double error = percent(noise, signal);
    if (error > kLost) losses_[output] += std::min(error, 100.0);
    return error;
  }

  /// [batch, classes], perhaps with further axes of 1.
  static bool holds_scores(const DLTensor& tensor) {
    return tensor.ndim >= 2 && tensor.shape[1] > 1 &&
           std::ssize(floats_of(tensor)) == tensor.shape[0] * tensor.shape[1];
  }

  std::vector<double> signal_, noise_, losses_, sample_errors_;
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
