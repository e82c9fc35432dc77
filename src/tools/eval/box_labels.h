#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/data/image.h"
#include "tools/eval/boxes.h"
#include "tools/eval/text.h"

namespace kiln::eval {

/// The objects in each picture.
class BoxLabels {
 public:
  using Files = std::vector<std::filesystem::path>;

  struct Picture {
    /// Orders pictures among equal scores.
    int64_t id = 0;
    /// The id as JSON, just as the labels have it.
    std::string id_text = std::to_string(id);
    /// Zero if the labels do not say.
    ImageSize size;
    std::vector<Truth> truths;
  };

  /// Covers those of `files` that it names.
  static BoxLabels read_coco(const std::filesystem::path& path, const Files& files, std::vector<std::string>& warnings);
  /// A picture's labels are in `folder`, under its name with .txt; one with no such file has no objects. If `folder` is
  /// empty they are beside the picture, or where "labels" replaces "images" in its path. Unset if no picture has any.
  static std::optional<BoxLabels> read_yolo(const std::filesystem::path& folder, const std::filesystem::path& data,
                                            const Files& files, std::string_view points);

  /// Settles which category each of the model's classes is. `classes` is unset if its outputs do not show how many it
  /// has. Throws an Error if they cannot be matched. With `may_be_ids`, a model that has more classes than there are
  /// categories is taken to number them as the labels do.
  void match_classes(const std::optional<ClassNames>& names, std::optional<int64_t> classes, bool may_be_ids);

  [[nodiscard]] const std::string& description() const { return description_; }
  /// 0 if the labels do not list them.
  [[nodiscard]] int64_t category_count() const { return std::ssize(categories_); }
  [[nodiscard]] bool covers(const std::filesystem::path& file) const { return pictures_.contains(file); }
  /// With its boxes in pixels, given the size that the picture turned out to have.
  [[nodiscard]] Picture of(const std::filesystem::path& file, ImageSize size) const;
  /// Unset for a class that the labels leave out.
  [[nodiscard]] std::optional<int64_t> category_of(int64_t model_class) const;

 private:
  std::string description_;
  std::map<std::filesystem::path, Picture> pictures_;
  /// YOLO gives boxes as fractions of the picture, and the model's own class numbers.
  bool is_yolo_ = false;
  /// Names by id.
  std::map<int64_t, std::string> categories_;
  std::map<int64_t, int64_t> categories_by_class_;
  /// Whether a class that is no category is left out, rather than an Error.
  bool has_spare_classes_ = false;
};

}  // namespace kiln::eval
