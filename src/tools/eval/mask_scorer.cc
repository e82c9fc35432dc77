// Mean intersection over union, as segmentation benchmarks have it: the scores are resized to the mask, and each
// class's pixels are counted over all the samples together.
#include <algorithm>
#include <cmath>
#include <map>

#include "support/diagnostic.h"
#include "tools/eval/scorer.h"

namespace kiln::eval {
namespace {

/// What Pascal VOC and Cityscapes give the pixels that do not count.
constexpr int64_t kUnlabelled = 255;

/// Two neighbours along an axis of the output, and the share of the second.
struct Between {
  int64_t first = 0, second = 0;
  float share = 0;

  [[nodiscard]] int64_t nearest() const { return share < 0.5F ? first : second; }
};

/// Where each pixel along one side of the mask lies in the output. Unset for one that the model's input was cut short
/// of.
std::vector<std::optional<Between>> trace(int64_t pixels, int64_t resized, int64_t offset, int64_t canvas,
                                          int64_t cells) {
  const auto ratio = [](int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); };
  std::vector<std::optional<Between>> places(pixels);
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    const double on_canvas = ratio((2 * pixel + 1) * resized, 2 * pixels) + static_cast<double>(offset);
    if (on_canvas < 0 || on_canvas > static_cast<double>(canvas)) continue;
    const double at = std::clamp(on_canvas * ratio(cells, canvas) - 0.5, 0.0, static_cast<double>(cells - 1));
    const auto first = static_cast<int64_t>(at);
    places[pixel] = {first, std::min(first + 1, cells - 1), static_cast<float>(at - std::floor(at))};
  }
  return places;
}

/// One sample's output: a score for each class and pixel, one score for the foreground, or the classes themselves.
class Segmentation {
 public:
  Segmentation(const Outputs& outputs, ImageSize canvas) {
    const auto is_map = [](const Output& output) {
      return (output.shape.size() == 3 || output.shape.size() == 4) && output.shape[0] == 1 && !output.values.empty();
    };
    const auto found = std::ranges::find_if(outputs, is_map);
    if (found == outputs.end()) {
      throw error("the labels are masks, but none of the outputs {} has a value for each pixel", to_string(outputs))
          .help("choose the scores, [batch, classes, height, width], with --outputs");
    }
    output_ = &*found;
    std::vector<int64_t> shape = found->shape;
    if (shape.size() == 3) shape.insert(shape.begin(), 1);
    // The pixels' axes are the two that are more in proportion with the input's.
    const auto distortion = [&](int64_t height, int64_t width) {
      return std::abs(
          std::log(static_cast<double>(height * canvas.width) / static_cast<double>(width * canvas.height)));
    };
    const bool is_channels_last =
        found->shape.size() == 4 && distortion(shape[1], shape[2]) < distortion(shape[2], shape[3]);
    size = is_channels_last ? ImageSize{shape[1], shape[2]} : ImageSize{shape[2], shape[3]};
    channels_ = is_channels_last ? shape[3] : shape[1];
    pixel_stride_ = is_channels_last ? channels_ : 1;
    channel_stride_ = is_channels_last ? 1 : size.height * size.width;
    const auto is_probability = [](float value) { return value >= 0 && value <= 1; };
    if (is_binary() && std::ranges::all_of(found->values, is_probability)) threshold_ = 0.5;
  }

  [[nodiscard]] bool is_binary() const { return channels_ == 1 && !output_->is_integer; }
  /// Unset if the model has chosen the classes itself.
  [[nodiscard]] std::optional<int64_t> classes() const {
    return channels_ > 1 ? std::optional(channels_) : std::nullopt;
  }

  [[nodiscard]] int64_t class_at(const Between& y, const Between& x) const {
    if (is_binary()) return score(y, x, 0) > threshold_ ? 1 : 0;
    if (channels_ == 1) return std::llround(value(y.nearest(), x.nearest(), 0));
    int64_t best = 0;
    float highest = -INFINITY;
    for (int64_t channel = 0; channel < channels_; ++channel) {
      if (const float next = score(y, x, channel); next > highest) std::tie(best, highest) = std::pair(channel, next);
    }
    return best;
  }

  ImageSize size;

 private:
  [[nodiscard]] float value(int64_t y, int64_t x, int64_t channel) const {
    return output_->values[(y * size.width + x) * pixel_stride_ + channel * channel_stride_];
  }

  [[nodiscard]] float score(const Between& y, const Between& x, int64_t channel) const {
    const auto mix = [](float a, float b, float share) { return share == 0 ? a : a * (1 - share) + b * share; };
    const auto along = [&](int64_t row) {
      return mix(value(row, x.first, channel), value(row, x.second, channel), x.share);
    };
    return mix(along(y.first), along(y.second), y.share);
  }

  const Output* output_ = nullptr;
  int64_t channels_ = 1, pixel_stride_ = 1, channel_stride_ = 0;
  float threshold_ = 0;
};

class MaskScorer : public Scorer {
 public:
  MaskScorer(size_t models, MaskLabels labels) : labels_(std::move(labels)), counts_(models) {}

  void add(const Batch::Sample& sample, const std::vector<Outputs>& outputs) override {
    const Mask mask = labels_.next(sample);
    const Framing frame = sample.placement.value_or(Framing{mask.size, mask.size, mask.size});
    for (size_t model = 0; model < outputs.size(); ++model) {
      const Segmentation found(outputs[model], frame.canvas);
      const auto rows =
          trace(mask.size.height, frame.resized.height, frame.top, frame.canvas.height, found.size.height);
      const auto columns =
          trace(mask.size.width, frame.resized.width, frame.left, frame.canvas.width, found.size.width);
      auto label = mask.classes.begin();
      for (const std::optional<Between>& y : rows) {
        for (const std::optional<Between>& x : columns) {
          const std::optional<int64_t> truth = class_of(*label++, found, sample);
          if (y && x && truth) count(counts_[model], *truth, found.class_at(*y, *x));
        }
      }
    }
  }

  void finish(Report& report) override {
    labels_.check_all_used();
    report.labels = labels_.description();
    Metric mean{"miou", "mean IoU"}, accuracy{"pixel_accuracy", "pixel accuracy"};
    for (const std::map<int64_t, Pixels>& classes : counts_) {
      double overlaps = 0, right = 0, all = 0;
      for (const auto& [number, pixels] : classes) {
        overlaps += pixels.both / (pixels.labelled + pixels.found - pixels.both);
        right += pixels.both;
        all += pixels.labelled;
      }
      mean.values.push_back(all > 0 ? std::optional(overlaps / static_cast<double>(classes.size())) : std::nullopt);
      accuracy.values.push_back(all > 0 ? std::optional(right / all) : std::nullopt);
    }
    report.metrics.insert(report.metrics.end(), {mean, accuracy});
  }

 private:
  struct Pixels {
    double labelled = 0, found = 0, both = 0;
  };

  /// Unset for a pixel that does not count.
  static std::optional<int64_t> class_of(int64_t label, const Segmentation& found, const Batch::Sample& sample) {
    if (label < 0) return std::nullopt;
    if (found.is_binary()) return label > 0 ? 1 : 0;
    const std::optional<int64_t> classes = found.classes();
    if (label == kUnlabelled && classes.value_or(0) <= kUnlabelled) return std::nullopt;
    if (!classes || label < *classes) return label;
    throw error("the mask of {} has the class {}, but the model has {} classes", quote(sample.file.string()), label,
                *classes)
        .help(fmt::format("number the classes from 0 to {}, and give {} to pixels that do not count", *classes - 1,
                          kUnlabelled));
  }

  static void count(std::map<int64_t, Pixels>& classes, int64_t truth, int64_t found) {
    Pixels& pixels = classes[truth];
    ++pixels.labelled;
    ++(found == truth ? pixels : classes[found]).found;
    if (found == truth) ++pixels.both;
  }

  MaskLabels labels_;
  /// By model, then by class.
  std::vector<std::map<int64_t, Pixels>> counts_;
};

}  // namespace

std::unique_ptr<Scorer> mask_scorer(size_t models, MaskLabels labels) {
  return std::make_unique<MaskScorer>(models, std::move(labels));
}

}  // namespace kiln::eval
