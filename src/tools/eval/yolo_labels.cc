#include "tools/eval/yolo_labels.h"

#include <cmath>
#include <span>

#include "support/diagnostic.h"
#include "tools/eval/text.h"

namespace kiln::eval {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBoxSize = 4;

struct Line {
  size_t file = 0;
  int number = 0;
  int64_t category = 0;
  std::vector<double> numbers;
};

std::string place_of(const Line& line, const std::vector<fs::path>& paths) {
  return fmt::format("{}, line {}", paths[line.file].string(), line.number);
}

Error not_a_label(const Line& line, const std::vector<fs::path>& paths) {
  return error("{} is not a YOLO label", quote(read_lines(paths[line.file]).at(line.number - 1).substr(0, 80)))
      .at(place_of(line, paths))
      .help(
          "write the class's number, then the centre's x and y, the width and the height as fractions of the picture");
}

std::vector<Line> parse_lines(const std::vector<fs::path>& paths) {
  std::vector<Line> lines;
  for (size_t file = 0; file < paths.size(); ++file) {
    for (int number = 0; const std::string& text : read_lines(paths[file])) {
      ++number;
      const std::vector<std::string_view> words = split_words(text);
      if (words.empty()) continue;
      Line& line = lines.emplace_back(file, number, to_index(words.front()).value_or(-1));
      for (const std::string_view word : std::span(words).subspan(1)) {
        if (const std::optional<double> value = to_number(word)) line.numbers.push_back(*value);
      }
      if (line.category < 0 || line.numbers.size() < std::max(kBoxSize, words.size() - 1))
        throw not_a_label(line, paths);
    }
  }
  return lines;
}

/// A keypoint may have a third number: 0 for absent, 1 for hidden and 2 for visible.
bool has_visibility_flags(const Line* line) {
  const std::vector<double>& numbers = line->numbers;
  for (size_t at = kBoxSize + 2; at < numbers.size(); at += 3) {
    if (numbers[at] != 0 && numbers[at] != 1 && numbers[at] != 2) return false;
  }
  return (numbers.size() - kBoxSize) % 3 == 0;
}

/// Whether the first four numbers make a box within the picture, which holds most of the other points.
bool could_be_pose(const Line* line) {
  constexpr double kSlack = 0.05;
  const std::vector<double>& numbers = line->numbers;
  for (const size_t axis : {0, 1}) {
    if (std::abs(numbers[axis] - 0.5) + numbers[axis + 2] / 2 > 0.5 + kSlack) return false;
  }
  int balance = 0;
  for (size_t at = kBoxSize; at + 1 < numbers.size(); at += 2) {
    const auto is_inside = [&](size_t axis) {
      return std::abs(numbers[at + axis] - numbers[axis]) <= numbers[axis + 2] / 2 + kSlack;
    };
    const bool is_absent = numbers[at] <= 0 && numbers[at + 1] <= 0;
    balance += is_absent || (is_inside(0) && is_inside(1)) ? 1 : -1;
  }
  return balance >= 0;
}

bool have_keypoints(const std::vector<Line>& lines, const std::vector<fs::path>& paths) {
  std::vector<const Line*> longer;
  for (const Line& line : lines) {
    if (line.numbers.size() > kBoxSize) longer.push_back(&line);
  }
  if (longer.empty()) return false;
  if (std::ranges::all_of(longer, has_visibility_flags)) return true;
  // Every object of a set has as many keypoints, where polygons vary.
  const size_t size = longer.front()->numbers.size();
  if (size % 2 != 0 || !std::ranges::all_of(longer, [&](const Line* line) { return line->numbers.size() == size; }) ||
      2 * std::ranges::count_if(longer, could_be_pose) <= std::ssize(longer)) {
    return false;
  }
  throw error("labels of {} numbers could be polygons, or boxes with a pose's keypoints", size)
      .at(place_of(*longer.front(), paths))
      .help("say which with --points polygon or --points keypoints");
}

std::optional<Box> box_of(std::span<const double> numbers) {
  std::vector<double> axes[2];
  for (size_t i = 0; i < numbers.size(); ++i) {
    // Boxes that overhang a little are common, but pixels are another matter.
    if (numbers[i] < -0.5 || numbers[i] > 1.5) return std::nullopt;
    axes[i % 2].push_back(numbers[i]);
  }
  const auto& [xs, ys] = axes;
  if (xs.size() != ys.size()) return std::nullopt;
  if (numbers.size() == kBoxSize) return Box::from_centre(xs[0], ys[0], xs[1], ys[1]);
  return Box::from_corners(std::ranges::min(xs), std::ranges::min(ys), std::ranges::max(xs), std::ranges::max(ys));
}

}  // namespace

std::vector<std::vector<Truth>> read_yolo_files(const std::vector<fs::path>& paths, std::string_view points) {
  const std::vector<Line> lines = parse_lines(paths);
  const bool are_poses = points.empty() ? have_keypoints(lines, paths) : points == "keypoints";
  std::vector<std::vector<Truth>> truths(paths.size());
  for (const Line& line : lines) {
    const std::optional<Box> box = box_of(std::span(line.numbers).first(are_poses ? kBoxSize : line.numbers.size()));
    if (!box) throw not_a_label(line, paths);
    truths[line.file].push_back({*box, line.category});
  }
  return truths;
}

}  // namespace kiln::eval
