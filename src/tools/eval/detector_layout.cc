#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "support/lower_case.h"
#include "tools/eval/detector.h"
#include "tools/eval/table.h"

namespace kiln::eval {
namespace {

using Kind = DetectorLayout::Kind;

/// A table with more rows than this has not been through NMS.
constexpr int64_t kMostFinalRows = 2000;

/// Leaves room for the rounding of a quantized sigmoid.
bool is_probability(double value) { return !(value < -0.02 || value > 1.02); }
bool is_whole(double value) { return value == std::floor(value); }

bool is_named(const Output& output, std::initializer_list<std::string_view> words) {
  const std::string name = lower_case(output.name);
  return std::ranges::any_of(words, [&](std::string_view word) { return name.find(word) != std::string::npos; });
}

/// Rows of corners, score and class, or of batch, corners, class and score.
bool has_final_rows(const Output& output) {
  const Table table(output);
  if (table.columns == 6) {
    return table.rows <= kMostFinalRows && table.all(5, 6, is_whole) && table.all(4, 5, is_probability);
  }
  return table.columns == 7 && output.shape.size() == 2 && table.all(5, 6, is_whole) && table.all(6, 7, is_probability);
}

bool has_a_row_for_each_cell(const Table& table, ImageSize canvas) {
  int64_t cells = 0;
  for (const int64_t stride : kGridStrides) cells += grid_cells(canvas, stride);
  return table.rows == cells;
}

/// Centres in pixels reach the far side of the canvas, and offsets within a cell do not.
bool has_only_offsets(const Table& table, ImageSize canvas) {
  return table.all(0, 1, [&](double x) { return x < static_cast<double>(canvas.width) / 2; });
}

/// Candidates with a centre, a size and a score for each class.
std::optional<DetectorLayout> find_candidates(const Output& output, ImageSize canvas, std::optional<Kind> kind,
                                              int64_t classes) {
  const auto suits_classes = [&](int64_t size) { return classes > 0 && (size == classes + 4 || size == classes + 5); };
  const Table upright(output);
  DetectorLayout layout;
  layout.is_transposed = suits_classes(upright.rows) != suits_classes(upright.columns) ? suits_classes(upright.rows)
                                                                                       : upright.rows < upright.columns;
  const Table table(output, layout.is_transposed);
  if (kind) {
    layout.kind = *kind;
  } else if (suits_classes(table.columns) ? table.columns == classes + 4 : layout.is_transposed || table.columns == 5) {
    layout.kind = Kind::kYolov8;
  } else if (table.columns > 5 && has_a_row_for_each_cell(table, canvas) && has_only_offsets(table, canvas)) {
    layout.kind = Kind::kYolox;
  }
  layout.classes = table.columns - (layout.kind == Kind::kYolov8 ? 4 : 5);
  if (*layout.classes < 1 || !table.all(4, table.columns, is_probability)) return std::nullopt;
  if (layout.kind == Kind::kYolox && !has_a_row_for_each_cell(table, canvas)) return std::nullopt;
  return layout;
}

/// Goes by names first, because with one box or none the shapes of scores, labels and count are alike.
std::optional<DetectorLayout> find_separate(const Outputs& outputs) {
  DetectorLayout layout{.kind = Kind::kSeparate, .boxes = -1};
  const auto claim = [&](int& role, const auto& suits) {
    for (int i = 0; role < 0 && i < std::ssize(outputs); ++i) {
      const bool is_free = i != layout.boxes && i != layout.scores && i != layout.labels && i != layout.count;
      if (is_free && suits(outputs[i])) role = i;
    }
  };
  const auto holds_boxes = [](const Output& output) {
    return !output.is_integer && Table::fits(output) && (output.shape.back() == 4 || output.shape.back() == 5);
  };
  claim(layout.boxes, [&](const Output& output) { return holds_boxes(output) && is_named(output, {"box", "det"}); });
  claim(layout.boxes, holds_boxes);
  if (layout.boxes < 0) return std::nullopt;
  const Table boxes(outputs[layout.boxes]);
  const auto has_one_each = [&](const Output& output) { return std::ssize(output.values) == boxes.rows; };
  claim(layout.count,
        [](const Output& output) { return output.values.size() == 1 && is_named(output, {"num", "count", "valid"}); });
  claim(layout.labels, [&](const Output& output) {
    return has_one_each(output) && (output.is_integer || (is_named(output, {"label", "class"}) &&
                                                          !is_named(output, {"score", "conf", "prob"})));
  });
  if (boxes.columns == 5) return layout.labels >= 0 ? std::optional(layout) : std::nullopt;

  const auto holds_scores = [](const Output& output) {
    return !output.is_integer && std::ranges::all_of(output.values, is_probability);
  };
  if (layout.labels < 0) {
    claim(layout.scores, [&](const Output& output) {
      return holds_scores(output) && output.shape.size() == outputs[layout.boxes].shape.size() && Table::fits(output) &&
             (Table(output).rows == boxes.rows || Table(output).columns == boxes.rows);
    });
  }
  if (layout.scores >= 0) {
    layout.is_transposed = Table(outputs[layout.scores]).rows != boxes.rows;
    layout.classes = Table(outputs[layout.scores], layout.is_transposed).columns;
  }
  claim(layout.scores, [&](const Output& output) { return holds_scores(output) && has_one_each(output); });
  return layout.scores >= 0 ? std::optional(layout) : std::nullopt;
}

/// Centres and sizes as fractions, beside a table of logits. Unless `kind` says so, they must not be probabilities.
std::optional<DetectorLayout> find_queries(const Outputs& outputs, std::optional<Kind> kind) {
  const auto is_table = [](const Output& output) { return !output.is_integer && Table::fits(output); };
  const auto boxes = std::ranges::find_if(outputs, [&](const Output& output) {
    return is_table(output) && output.shape.back() == 4 && std::ranges::all_of(output.values, is_probability);
  });
  if (boxes == outputs.end()) return std::nullopt;
  const auto scores = std::ranges::find_if(outputs, [&](const Output& output) {
    return &output != &*boxes && is_table(output) && Table(output).rows == Table(*boxes).rows &&
           (kind || ((is_named(output, {"logit"}) || outputs.size() == 2) &&
                     !std::ranges::all_of(output.values, is_probability)));
  });
  if (scores == outputs.end()) return std::nullopt;
  // Most queries find nothing. That is a large last logit before a softmax, and all of them negative before sigmoids.
  const Table logits(*scores);
  int64_t negative_rows = 0;
  for (int64_t row = 0; row < logits.rows; ++row) {
    const auto first = scores->values.begin() + row * logits.columns;
    negative_rows += std::all_of(first, first + logits.columns, [](float logit) { return logit < 0; }) ? 1 : 0;
  }
  DetectorLayout layout{.kind = kind.value_or(2 * negative_rows > logits.rows ? Kind::kDetrSigmoid : Kind::kDetr),
                        .boxes = static_cast<int>(boxes - outputs.begin()),
                        .scores = static_cast<int>(scores - outputs.begin())};
  layout.classes = logits.columns - (layout.kind == Kind::kDetr ? 1 : 0);
  return layout.classes > 0 ? std::optional(layout) : std::nullopt;
}

}  // namespace

std::optional<DetectorLayout> find_layout(const Outputs& outputs, ImageSize canvas, std::string_view name,
                                          int64_t classes) {
  std::optional<Kind> kind;
  if (const auto* found = std::ranges::find(DetectorLayout::kNames, name); found != std::end(DetectorLayout::kNames)) {
    kind = static_cast<Kind>(found - DetectorLayout::kNames);
  }
  if (!kind || DetectorLayout{*kind}.has_queries()) {
    if (const auto layout = find_queries(outputs, kind); layout || kind) return layout;
  }
  if (kind.value_or(Kind::kSeparate) == Kind::kSeparate) {
    if (const auto layout = find_separate(outputs); layout || kind) return layout;
  }
  for (int i = 0; i < std::ssize(outputs); ++i) {
    const Output& output = outputs[i];
    if (output.is_integer || !Table::fits(output)) continue;
    const bool may_be_rows = output.shape.back() == 6 || output.shape.back() == 7;
    if (kind == Kind::kRows ? may_be_rows : !kind && has_final_rows(output)) {
      return DetectorLayout{.kind = Kind::kRows, .boxes = i};
    }
    if (kind == Kind::kRows) continue;
    if (auto layout = find_candidates(output, canvas, kind, classes)) {
      layout->boxes = i;
      return layout;
    }
  }
  return std::nullopt;
}

}  // namespace kiln::eval
