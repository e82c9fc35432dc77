#include "eval/box_labels.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "files/read_file.h"
#include "ir/diagnostic.h"

namespace kiln::eval {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// Masks are most of a COCO file.
json parse_without_masks(const fs::path& path) {
  const auto keeps = [](int /*depth*/, json::parse_event_t event, const json& parsed) {
    return event != json::parse_event_t::key || (parsed != "segmentation" && parsed != "keypoints");
  };
  return json::parse(read_file(path), keeps);
}

Truth to_truth(const json& annotation) {
  const auto [x, y, width, height] = annotation.at("bbox").get<std::array<double, 4>>();
  const json crowd = annotation.value("iscrowd", json(0));
  return {{x, y, width, height},
          annotation.at("category_id").get<int64_t>(),
          annotation.value("area", width * height),
          crowd == true || crowd == 1};
}

/// A class and then a centre and a size, or the corners of a polygon.
std::optional<Truth> parse_yolo_line(std::string_view line) {
  const std::vector<std::string_view> words = split_words(line);
  std::vector<double> numbers[2];
  for (size_t i = 1; i < words.size(); ++i) {
    // Boxes that overhang a little are common, but pixels are another matter.
    const std::optional<double> number = to_number(words[i]);
    if (!number || *number < -0.5 || *number > 1.5) return std::nullopt;
    numbers[(i - 1) % 2].push_back(*number);
  }
  const auto& [xs, ys] = numbers;
  const std::optional<int64_t> category = to_index(words.front());
  if (!category || xs.size() != ys.size() || xs.size() < 2) return std::nullopt;
  if (xs.size() == 2) return Truth{Box::from_centre(xs[0], ys[0], xs[1], ys[1]), *category};
  return Truth{
      Box::from_corners(std::ranges::min(xs), std::ranges::min(ys), std::ranges::max(xs), std::ranges::max(ys)),
      *category};
}

std::vector<Truth> read_yolo_file(const fs::path& path) {
  std::vector<Truth> truths;
  for (int number = 0; const std::string& line : read_lines(path)) {
    ++number;
    if (line.empty()) continue;
    const std::optional<Truth> truth = parse_yolo_line(line);
    if (!truth) {
      throw error("{} is not a YOLO label", quote(line.substr(0, 80)))
          .at(fmt::format("{}, line {}", path.string(), number))
          .help(
              "write the class's number, then the centre's x and y, the width and the height as fractions of the "
              "picture");
    }
    truths.push_back(*truth);
  }
  return truths;
}

fs::path with_labels_for_images(const fs::path& file) {
  std::string path = fs::absolute(file).lexically_normal().string();
  constexpr std::string_view kImages = "/images/";
  if (const size_t at = path.rfind(kImages); at != path.npos) path.replace(at, kImages.size(), "/labels/");
  return path;
}

std::optional<fs::path> find_yolo_file(const fs::path& folder, const fs::path& data, const fs::path& picture) {
  std::vector<fs::path> places{with_labels_for_images(picture), picture};
  if (!folder.empty()) places = {folder / picture.lexically_relative(data), folder / picture.filename()};
  for (fs::path& place : places) {
    std::error_code ignored;
    if (fs::is_regular_file(place.replace_extension(".txt"), ignored)) return place;
  }
  return std::nullopt;
}

}  // namespace

BoxLabels BoxLabels::read_coco(const fs::path& path, const Files& files) try {
  const json coco = parse_without_masks(path);
  BoxLabels labels;
  labels.description_ = "boxes from " + path.string();
  for (const json& category : coco.at("categories")) {
    labels.categories_[category.at("id").get<int64_t>()] = category.value("name", "");
  }
  // Some tools write ids as strings, so they are compared as JSON.
  std::map<json, std::vector<Truth>> truths;
  for (const json& annotation : coco.at("annotations")) {
    const Truth truth = to_truth(annotation);
    if (labels.categories_.contains(truth.category)) truths[annotation.at("image_id")].push_back(truth);
  }
  const json& images = coco.at("images");
  FileIndex index;
  for (size_t i = 0; i < images.size(); ++i) index.add(images.at(i).at("file_name").get<std::string>(), i);
  for (const fs::path& file : files) {
    const std::optional<size_t> found = index.find(file);
    if (!found) continue;
    const json& image = images.at(*found);
    const json& id = image.at("id");
    labels.pictures_[file] = {id.is_number() ? id.get<int64_t>() : static_cast<int64_t>(*found),
                              {image.value("height", 0), image.value("width", 0)},
                              truths[id]};
  }
  return labels;
} catch (const json::exception& fault) {
  const std::string_view reason = fault.what();
  throw error("{} does not hold COCO labels: {}", quote(path.string()), reason.substr(reason.find("] ") + 2))
      .help("give a file with `images`, `annotations` and `categories`, such as instances_val2017.json");
}

std::optional<BoxLabels> BoxLabels::read_yolo(const fs::path& folder, const fs::path& data, const Files& files) {
  BoxLabels labels;
  labels.is_yolo_ = true;
  int found = 0;
  for (int64_t id = 0; const fs::path& file : files) {
    Picture& picture = labels.pictures_[file] = {++id};
    if (const std::optional<fs::path> path = find_yolo_file(folder, data, file)) {
      picture.truths = read_yolo_file(*path);
      ++found;
    }
  }
  labels.description_ = fmt::format("boxes from YOLO files for {} of {} pictures", found, files.size());
  return found > 0 ? std::optional(std::move(labels)) : std::nullopt;
}

void BoxLabels::match_classes(const std::optional<ClassNames>& names, std::optional<int64_t> classes) {
  if (names && classes) names->check_count(*classes);
  if (is_yolo_) {
    for (const auto& [file, picture] : pictures_) {
      for (const Truth& truth : picture.truths) {
        if (!classes || truth.category < *classes) continue;
        throw error("the labels of {} have the class {}, but the model has {} classes", quote(file.string()),
                    truth.category, *classes)
            .help("check that they are this model's labels, and --layout");
      }
    }
    return;
  }
  has_names_ = names.has_value();
  if (!names && classes.value_or(category_count()) != category_count()) {
    throw error("the model has {} classes, but the labels have {} categories", *classes, category_count())
        .help("name the model's classes with --classes, or check --layout");
  }
  for (int64_t next = 0; const auto& [id, name] : categories_) {
    const auto is_it = [&](const Truth& truth) { return truth.category == id; };
    const auto shows_it = [&](const auto& picture) { return std::ranges::any_of(picture.second.truths, is_it); };
    if (names && !names->find(name) && std::ranges::none_of(pictures_, shows_it)) continue;
    categories_by_class_[names ? names->index_of(name, "the category") : next++] = id;
  }
  description_ += names ? ", with categories matched by name" : ", with categories in order of id";
}

BoxLabels::Picture BoxLabels::of(const fs::path& file, ImageSize size) const {
  Picture picture = pictures_.at(file);
  if (!is_yolo_) return picture;
  const auto width = static_cast<double>(size.width), height = static_cast<double>(size.height);
  for (Truth& truth : picture.truths) {
    truth.box = {truth.box.x * width, truth.box.y * height, truth.box.width * width, truth.box.height * height};
    truth.area = truth.box.area();
  }
  return picture;
}

std::optional<int64_t> BoxLabels::category_of(int64_t model_class) const {
  if (is_yolo_) return model_class;
  if (const auto found = categories_by_class_.find(model_class); found != categories_by_class_.end())
    return found->second;
  if (has_names_) return std::nullopt;
  throw error("the model finds an object of class {}, but the labels have {} categories", model_class, category_count())
      .help("name the model's classes with --classes, with a line for each number from 0");
}

}  // namespace kiln::eval
