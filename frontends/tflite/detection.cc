// TFLite_Detection_PostProcess, which ends SSD and EfficientDet: it decodes boxes against their anchors, and keeps the
// best that do not overlap. Its results have a fixed number of rows, and those past the count are zeros.
#include <flatbuffers/flexbuffers.h>

#include <cmath>
#include <limits>

#include "frontends/tflite/converter.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "ir/ops/selection.h"

namespace kiln::tflite_frontend {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr const char* kConvertAgain = "export and convert the detector again";

/// A flexbuffer's map of numbers.
class Settings {
 public:
  explicit Settings(std::vector<uint8_t> bytes) : bytes_(std::move(bytes)) {
    std::vector<uint8_t> visited;
    if (bytes_.empty() || !flexbuffers::VerifyBuffer(bytes_.data(), bytes_.size(), &visited) ||
        !flexbuffers::GetRoot(bytes_).IsMap()) {
      throw error("the options of the detection post-process are damaged").help(kConvertAgain);
    }
  }

  [[nodiscard]] float real(const char* key, std::optional<float> fallback = {}) const {
    const flexbuffers::Map map = flexbuffers::GetRoot(bytes_).AsMap();
    const flexbuffers::TypedVector keys = map.Keys();
    const std::string_view all(reinterpret_cast<const char*>(bytes_.data()), bytes_.size());
    // The verifier does not compare the numbers of keys and values, on which the map's own search relies.
    for (size_t i = 0; i < std::min(keys.size(), map.size()); ++i) {
      const size_t at = keys[i].AsKey() - all.data();
      const flexbuffers::Reference value = map.Values()[i];
      if (at >= all.size() || all.substr(at, all.find('\0', at) - at) != key) continue;
      if (value.IsNumeric() || value.IsBool()) return value.AsFloat();
    }
    if (!fallback) throw error("the option {} is missing", key).help(kConvertAgain);
    return *fallback;
  }

  [[nodiscard]] int64_t count(const char* key, std::optional<float> fallback = {}) const {
    constexpr float kMost = 1 << 24;
    const float value = real(key, fallback);
    if (!(value >= 1 && value <= kMost)) throw error("the option {} is {}", key, value).help(kConvertAgain);
    return static_cast<int64_t>(value);
  }

 private:
  std::vector<uint8_t> bytes_;
};

/// What is kept: for each row of the results, an anchor, a class, a score, and whether it is real.
struct Detections {
  Expr anchors, classes, scores, is_real;
  Dim count;
};

class PostProcess {
 public:
  explicit PostProcess(const Node& node)
      : b_(node.builder()),
        settings_(node.custom_options()),
        most_(settings_.count("max_detections")),
        labels_(settings_.count("max_classes_per_detection", 1)) {
    const Expr codes = node.floats(0, 3, "the boxes"), scores = node.floats(1, 3, "the scores");
    const Expr anchors = node.floats(2, 2, "the anchors");
    const Dim count = anchors.dim(0), classes = settings_.count("num_classes"), background = scores.dim(2) - classes;
    b_.require(both(equal(codes.dim(0), 1), equal(scores.dim(0), 1)), "the post-process takes one image, not {}",
               {max(codes.dim(0), scores.dim(0))}, "run one image at a time");
    b_.require(both(less(0, count), both(equal(codes.dim(1), count), equal(scores.dim(1), count))),
               "there are {} boxes and {} rows of scores for {} anchors", {codes.dim(1), scores.dim(1), count},
               "give an image of the size that the model declares");
    b_.require(both(less_equal(4, codes.dim(2)), equal(anchors.dim(1), 4)), "a box has {} numbers and an anchor {}",
               {codes.dim(2), anchors.dim(1)}, kConvertAgain);
    b_.require(either(equal(background, 0), equal(background, 1)), "there are {} scores for {} classes",
               {scores.dim(2), classes}, kConvertAgain);
    boxes_ = decode(op::reshape(b_, codes, {count, codes.dim(2)}), anchors);
    scores_ = op::slice_axis(b_, op::reshape(b_, scores, {count, scores.dim(2)}), 1, background, classes);
  }

  std::vector<Expr> results() {
    const Detections kept = settings_.real("use_regular_nms", 0) != 0 ? within_each_class() : by_best_class();
    const auto finish = [&](const Expr& rows) {
      const Expr is_real = rows.rank() == 1 ? kept.is_real : op::unsqueeze(b_, kept.is_real, 1);
      const Expr cleared = Elementwise(b_, rows).cast(DType::kF32).when({b_, is_real}, 0);
      return op::unsqueeze(b_, filled_up(cleared, most_ * labels_), 0);
    };
    return {finish(rows_of(boxes_, kept.anchors)), finish(kept.classes), finish(kept.scores),
            op::cast(b_, b_.from_dims({kept.count}, {1}), DType::kF32)};
  }

 private:
  /// Both are (y, x, height, width), and the result is (top, left, bottom, right).
  Expr decode(const Expr& codes, const Expr& anchors) {
    const auto pair = [&](const Expr& x, int start) { return Elementwise(b_, op::slice_axis(b_, x, 1, start, 2)); };
    const auto scales = [&](const char* y, const char* x) {
      return Expr::constant(DType::kF32, {2}, std::vector{settings_.real(y), settings_.real(x)});
    };
    const Elementwise size = pair(anchors, 2), shift = pair(codes, 0) / scales("y_scale", "x_scale") * size;
    const Elementwise centre = shift + pair(anchors, 0);
    const Elementwise half = (pair(codes, 2) / scales("h_scale", "w_scale")).apply("exp") * size * 0.5;
    return op::concat(b_, {centre - half, centre + half}, 1);
  }

  Expr rows_of(const Expr& x, const Expr& indices) { return b_.call("gather", {x, indices}, AxisAttrs()); }
  Expr column(const Expr& x, int index) { return op::squeeze(b_, op::slice_axis(b_, x, 1, index, 1), 1); }
  Expr flat(const Expr& x) { return op::reshape(b_, x, {volume(x.shape())}); }
  Expr is_among_first(const Dim& count, const Dim& size) {
    return Elementwise(b_, op::iota(b_, size)) < b_.from_dims({count}, {});
  }

  Expr filled_up(const Expr& x, const Dim& rows) {
    Shape after(x.rank());
    after[0] = rows - x.dim(0);
    return op::pad(b_, x, Shape(x.rank()), after, Expr::scalar(x.dtype(), 0));
  }

  std::vector<Expr> best(const Expr& x, const Dim& k) {
    TopKAttrs attrs;
    attrs.axis = x.rank() - 1;
    attrs.k = k;
    return b_.call_multi("top_k", {x}, attrs);
  }

  /// `scores` is [anchors, classes]. Gives rows of (0, class, anchor).
  Expr suppress(const Expr& scores, int64_t limit) {
    // A score that equals the threshold counts here, and not in the IR.
    const float below = std::nextafter(settings_.real("nms_score_threshold"), -kInfinity);
    return b_.call("non_max_suppression",
                   {op::unsqueeze(b_, boxes_, 0), op::unsqueeze(b_, op::transpose(b_, scores, {1, 0}), 0),
                    b_.from_dims({limit}, {}), Expr::scalar(DType::kF32, settings_.real("nms_iou_threshold")),
                    Expr::scalar(DType::kF32, below)},
                   SuppressionAttrs());
  }

  /// Boxes compete whatever their class, and each that is kept has a row for each of its best classes.
  Detections by_best_class() {
    const Expr kept = suppress(op::reduce(b_, scores_, Reducer::kMax, {1}), most_);
    const Expr anchors = column(filled_up(kept, most_), 2);
    const Dim labels = min(labels_, scores_.dim(1));
    const std::vector<Expr> ranked = best(rows_of(scores_, anchors), labels);
    const auto rows = [&](const Expr& x) {
      const Expr wide = x.rank() == 1 ? op::expand(b_, op::unsqueeze(b_, x, 1), {most_, labels}) : x;
      return flat(op::pad(b_, wide, {0, 0}, {0, labels_ - labels}, Expr::scalar(x.dtype(), 0)));
    };
    return {rows(anchors), rows(ranked[1]), rows(ranked[0]), rows(is_among_first(kept.dim(0), most_)), kept.dim(0)};
  }

  Detections within_each_class() {
    const int64_t limit = std::min(settings_.count("detections_per_class", 100), most_);
    const Expr kept = suppress(scores_, limit);
    const Dim room = max(scores_.dim(1) * limit, most_);
    const Expr rows = filled_up(kept, room), classes = column(rows, 1), anchors = column(rows, 2);
    const Expr positions = Elementwise(b_, anchors) * b_.from_dims({scores_.dim(1)}, {}) + classes;
    const Elementwise scores(b_, rows_of(flat(scores_), positions));
    const std::vector<Expr> ranked = best(scores.when({b_, is_among_first(kept.dim(0), room)}, -kInfinity), most_);
    const Dim count = min(kept.dim(0), most_);
    return {rows_of(anchors, ranked[1]), rows_of(classes, ranked[1]), ranked[0], is_among_first(count, most_), count};
  }

  Builder& b_;
  Settings settings_;
  int64_t most_, labels_;
  /// [anchors, 4] and [anchors, classes], without the background.
  Expr boxes_, scores_;
};

std::vector<Expr> convert_post_process(const Node& node) { return PostProcess(node).results(); }
KILN_TFLITE_CONVERTER("custom:TFLite_Detection_PostProcess", convert_post_process);

}  // namespace
}  // namespace kiln::tflite_frontend
