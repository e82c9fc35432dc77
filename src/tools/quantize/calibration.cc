#include "tools/quantize/calibration.h"

#include <cmath>
#include <numeric>

#include "support/diagnostic.h"
#include "support/parallel.h"

namespace kiln::quantize {
namespace {

class ChannelSums {
 public:
  explicit ChannelSums(const Layer& layer) : axis_(layer.input_axis()), sums_(layer.input_channels()) {}

  void add(const DLTensor& tensor) {
    const std::span<const float> values = floats_of(tensor);
    if (values.empty()) return;
    shape_.assign(tensor.shape, tensor.shape + tensor.ndim);
    const int64_t run = std::accumulate(shape_.begin() + (axis_ + tensor.ndim) % tensor.ndim + 1, shape_.end(),
                                        int64_t{1}, std::multiplies<>());
    for (const float* at = values.data(); at != values.data() + values.size(); count_ += run) {
      for (double& total : sums_) {
        const double sum = std::reduce(at, at + run, 0.0);
        total += std::abs(sum) <= Histogram::kLargest ? sum : 0;
        at += run;
      }
    }
  }

  [[nodiscard]] LayerInput result() const {
    LayerInput input{shape_};
    for (const double sum : sums_)
      input.means.push_back(static_cast<float>(sum / static_cast<double>(std::max<int64_t>(count_, 1))));
    return input;
  }

 private:
  int axis_;
  std::vector<double> sums_;
  int64_t count_ = 0;
  Ints shape_;
};

struct Observer {
  Histogram histogram;
  Peaks peaks;
  /// For each layer that reads the tensor.
  std::map<std::string, ChannelSums> sums;
};

}  // namespace

Calibration calibrate(Session& session, Reference& reference, const Plan& plan) {
  const std::vector<std::string> names(plan.quantized.begin(), plan.quantized.end());
  std::vector<Observer> observers(names.size());
  for (const Layer& layer : session.layers) {
    if (plan.roles[layer.index] != Role::kLayer) continue;
    observers[std::ranges::lower_bound(names, layer.input()) - names.begin()].sums.emplace(layer.node.name(), layer);
  }

  Calibration calibration{.model = fingerprint(session.layers), .percentile = session.options.percentile};
  const auto no_progress = [](size_t /*done*/) {};
  calibration.samples =
      session.for_each_batch("calibrating", Purpose::kCalibration, session.options.samples, [&](const Batch& batch) {
        const std::vector<DLTensor> tensors = reference.run(batch, names);
        run_in_parallel(
            names.size(),
            [&](size_t i) {
              observers[i].peaks.add(observers[i].histogram.add(floats_of(tensors[i])), batch);
              for (auto& [layer, sums] : observers[i].sums) sums.add(tensors[i]);
            },
            no_progress);
      });
  calibration.preprocessing = session.report.preprocessing;

  std::vector<std::vector<Range>> ranges(names.size());
  run_in_parallel(
      names.size(),
      [&](size_t i) {
        const Histogram& histogram = observers[i].histogram;
        ranges[i] = {histogram.least_squares(), histogram.min_max(), histogram.percentile(calibration.percentile),
                     histogram.entropy()};
      },
      [&](size_t done) {
        session.progress("choosing ranges", static_cast<int>(done), static_cast<int>(names.size()));
      });

  std::vector<std::string> unbounded;
  for (size_t i = 0; i < names.size(); ++i) {
    calibration.ranges[names[i]] = ranges[i];
    for (const auto& [layer, sums] : observers[i].sums) calibration.inputs[layer] = sums.result();
    if (const std::optional<Outliers> found = observers[i].peaks.outliers()) calibration.outliers[names[i]] = *found;
    if (observers[i].histogram.ignored() > 0) unbounded.push_back(names[i]);
  }
  if (!unbounded.empty()) {
    session.report.warnings.push_back(
        fmt::format("infinities or NaNs were left out of the ranges of {} tensors, such as {}; check the data",
                    unbounded.size(), quote(unbounded.front())));
  }
  return calibration;
}

}  // namespace kiln::quantize
