#include "tools/eval/box_labels.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/diagnostic.h"
#include "support/plain_text.h"
#include "support/read_file.h"
#include "tools/eval/yolo_labels.h"

namespace kiln::eval {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// Masks are most of a COCO file.
json parse_without_masks(const fs::path& path) {
  const auto keeps = [](int /*depth*/, json::parse_event_t event, const json& parsed) {
    return event != json::parse_event_t::key || (parsed != "segmentation" && parsed != "keypoints");
  };
  return json::parse(plain_text(read_file(path)), keeps);
}

/// Tools write one id as 11, 11.0 or "11", even within a file.
std::string id_key(const json& id) {
  if (id.is_string()) return id;
  const std::optional<int64_t> whole = id.is_number_float() ? to_index(id.dump()) : std::nullopt;
  return whole ? std::to_string(*whole) : id.dump();
}

int64_t category_id(const json& id) {
  const std::optional<int64_t> number = id.is_string() ? to_index(id_key(id)) : std::nullopt;
  return number ? *number : id.get<int64_t>();
}

Truth to_truth(const json& annotation) {
  const auto [x, y, width, height] = annotation.at("bbox").get<std::array<double, 4>>();
  const json crowd = annotation.value("iscrowd", json(0));
  return {{x, y, width, height},
          category_id(annotation.at("category_id")),
          annotation.value("area", width * height),
          crowd == true || crowd == 1};
}

using TruthsById = std::map<std::string, std::vector<Truth>>;

/// Has an entry for each image, by id_key.
TruthsById read_annotations(const json& coco, const std::map<int64_t, std::string>& categories, const fs::path& path,
                            std::vector<std::string>& warnings) {
  TruthsById truths;
  for (const json& image : coco.at("images")) {
    if (truths.try_emplace(id_key(image.at("id"))).second) continue;
    throw error("two images in {} have the id {}", quote(path.string()), quote(id_key(image.at("id"))))
        .help("give each image an id of its own; files that were merged must be numbered again");
  }
  std::vector<std::string> strays;
  for (const json& annotation : coco.at("annotations")) {
    const Truth truth = to_truth(annotation);
    if (!categories.contains(truth.category)) {
      throw error("an annotation in {} has the category_id {}, which `categories` does not list", quote(path.string()),
                  truth.category)
          .help("if one list counts from 0 and the other from 1, number them alike; else add or remove that category");
    }
    const std::string image = id_key(annotation.at("image_id"));
    if (const auto found = truths.find(image); found != truths.end()) {
      found->second.push_back(truth);
    } else {
      strays.push_back(image);
    }
  }
  if (strays.empty() || truths.empty()) return truths;
  const std::string fault = fmt::format("{} annotations in {} have an image_id that `images` does not list, such as {}",
                                        strays.size(), quote(path.string()), quote(strays.front()));
  if (strays.size() == coco.at("annotations").size()) throw Error(fault).help("write the ids alike in both lists");
  warnings.push_back(fault);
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

BoxLabels BoxLabels::read_coco(const fs::path& path, const Files& files, std::vector<std::string>& warnings) try {
  const json coco = parse_without_masks(path);
  BoxLabels labels;
  labels.description_ = "boxes from " + path.string();
  for (const json& category : coco.at("categories")) {
    labels.categories_[category_id(category.at("id"))] = category.value("name", "");
  }
  const TruthsById truths = read_annotations(coco, labels.categories_, path, warnings);
  const json& images = coco.at("images");
  FileIndex index(path);
  for (size_t i = 0; i < images.size(); ++i) index.add(images.at(i).at("file_name").get<std::string>(), i);
  for (const fs::path& file : files) {
    const std::optional<size_t> found = index.find(file);
    if (!found) continue;
    const json& image = images.at(*found);
    const json& id = image.at("id");
    labels.pictures_[file] = {id.is_number() ? id.get<int64_t>() : static_cast<int64_t>(*found),
                              id.dump(),
                              {image.value("height", 0), image.value("width", 0)},
                              truths.at(id_key(id))};
  }
  return labels;
} catch (const json::exception& fault) {
  const std::string_view reason = fault.what();
  throw error("{} does not hold COCO labels: {}", quote(path.string()), reason.substr(reason.find("] ") + 2))
      .help("give a file with `images`, `annotations` and `categories`, such as instances_val2017.json");
}

std::optional<BoxLabels> BoxLabels::read_yolo(const fs::path& folder, const fs::path& data, const Files& files,
                                              std::string_view points) {
  BoxLabels labels;
  labels.is_yolo_ = true;
  Files labelled, paths;
  for (int64_t id = 0; const fs::path& file : files) {
    labels.pictures_[file] = {++id};
    if (const std::optional<fs::path> path = find_yolo_file(folder, data, file)) {
      labelled.push_back(file);
      paths.push_back(*path);
    }
  }
  if (paths.empty()) return std::nullopt;
  for (size_t i = 0; std::vector<Truth>& truths : read_yolo_files(paths, points))
    labels.pictures_[labelled[i++]].truths = std::move(truths);
  labels.description_ = fmt::format("boxes from YOLO files for {} of {} pictures", paths.size(), files.size());
  return labels;
}

void BoxLabels::match_classes(const std::optional<ClassNames>& names, std::optional<int64_t> classes, bool may_be_ids) {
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
  has_spare_classes_ = names.has_value();
  const auto is_class = [&](const auto& category) { return category.first >= 0 && category.first < *classes; };
  if (!names && may_be_ids && classes > category_count() && std::ranges::all_of(categories_, is_class)) {
    has_spare_classes_ = true;
    for (const auto& [id, name] : categories_) categories_by_class_[id] = id;
    description_ += ", with the categories' ids as classes";
    return;
  }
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
  if (has_spare_classes_) return std::nullopt;
  throw error("the model finds an object of class {}, but the labels have {} categories", model_class, category_count())
      .help("name the model's classes with --classes, with a line for each number from 0");
}

}  // namespace kiln::eval
