#pragma once
// Reads the small text files that labels come in.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kiln::eval {

/// Without a byte-order mark, line ends, or blanks around a line.
std::vector<std::string> read_lines(const std::filesystem::path& path);

/// At blanks, commas and semicolons.
std::vector<std::string_view> split_words(std::string_view line);

/// Unset unless all of the text is a finite number.
std::optional<double> to_number(std::string_view text);
/// Unset unless it is also whole and not negative.
std::optional<int64_t> to_index(std::string_view text);

/// The model's classes, one a line. A line such as "n01440764 tench, Tinca tinca" also answers to its first word.
class ClassNames {
 public:
  explicit ClassNames(const std::filesystem::path& path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int64_t count() const { return std::ssize(lines_); }
  /// Throws an Error if no line has that name. `owner` says what has it, such as "the folder".
  [[nodiscard]] int64_t index_of(const std::string& name, std::string_view owner) const;
  [[nodiscard]] std::optional<int64_t> find(const std::string& name) const;
  /// Throws an Error unless there is a name for each of a model's classes.
  void check_count(int64_t classes) const;

 private:
  std::filesystem::path path_;
  std::vector<std::string> lines_;
  std::map<std::string, int64_t> indices_;
};

/// Finds what a list says of a data file, whether it names the file by its path from any folder or by its name alone.
class FileIndex {
 public:
  explicit FileIndex(std::filesystem::path list) : list_(std::move(list)) {}

  void add(std::string name, size_t entry);
  /// Throws an Error if the list has two different entries under the name that suits the file best.
  [[nodiscard]] std::optional<size_t> find(const std::filesystem::path& file) const;

 private:
  std::filesystem::path list_;
  std::multimap<std::string, std::pair<std::filesystem::path, size_t>> by_file_name_;
};

}  // namespace kiln::eval
