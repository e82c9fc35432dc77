#include "tools/eval/class_labels.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "support/diagnostic.h"
#include "support/lower_case.h"
#include "support/read_file.h"

namespace kiln::eval {
namespace {

namespace fs = std::filesystem;

std::vector<int64_t> read_label_array(const fs::path& path) {
  NpyArray array;
  try {
    array = parse_npy(read_file(path));
  } catch (Error& fault) {
    throw std::move(fault).at(path.string());
  }
  const auto size = static_cast<size_t>(array.type.item_size);
  if ((array.type.kind != 'i' && array.type.kind != 'u') || array.data.empty() || array.shape.empty() ||
      std::cmp_not_equal(array.data.size() / size, array.shape.front())) {
    throw error("the labels in {} are {}[{}]", quote(path.string()), to_string(array.type),
                fmt::join(array.shape, ", "))
        .help("give one integer for each sample");
  }
  return integers_of(array);
}

bool starts_with_number_cell(const std::string& text) {
  const size_t end = text.find_first_not_of("0123456789\"");
  return end != 0 && end != text.npos && text.find_first_of(",;\t") == end;
}

/// As spreadsheets save a table, too: with a heading, quotes, semicolons and empty cells. And as pandas
/// does, with the rows' numbers in front.
std::map<fs::path, int64_t> read_label_list(const fs::path& path, const Files& files) {
  constexpr std::string_view kAround = " \t,;\"";
  const auto trimmed = [&](std::string text) {
    text.erase(text.find_last_not_of(kAround) + 1);
    return text.erase(0, text.find_first_not_of(kAround));
  };
  const std::vector<std::string> lines = read_lines(path);
  const auto not_an_entry = [&](size_t i) {
    return error("expected a file's name and the number of its class, but found {}", quote(lines[i].substr(0, 80)))
        .at(fmt::format("{}, line {}", path.string(), i + 1))
        .help("for a list of class names use --classes, and for YOLO labels give their folder");
  };
  FileIndex index(path);
  std::set<fs::path> file_names;
  for (const fs::path& file : files) file_names.insert(file.filename());
  bool has_entries = false;
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::string line = trimmed(lines[i]);
    if (line.empty()) continue;
    const size_t gap = line.find_last_of(kAround);
    std::string name = trimmed(line.substr(0, gap));
    while (starts_with_number_cell(name) && !file_names.contains(name))
      name = trimmed(name.substr(name.find_first_of(kAround)));
    const std::optional<int64_t> label = gap == line.npos ? std::nullopt : to_index(line.substr(gap + 1));
    const bool names_data = is_data_file(name);
    if (!label && (has_entries || names_data)) throw not_an_entry(i);
    if (label) index.add(name, *label);
    has_entries |= label && names_data;
  }
  if (!lines.empty() && !has_entries && std::ranges::all_of(files, is_data_file)) throw not_an_entry(0);
  std::map<fs::path, int64_t> labels;
  for (const fs::path& file : files) {
    if (const std::optional<size_t> label = index.find(file)) labels[file] = static_cast<int64_t>(*label);
  }
  return labels;
}

/// Empty for a file that is not in a subfolder.
std::string folder_of(const fs::path& data, const fs::path& file) {
  const fs::path relative = file.lexically_relative(data);
  return relative.has_parent_path() ? relative.begin()->string() : "";
}

}  // namespace

std::vector<int64_t> integers_of(const NpyArray& array) {
  const auto size = static_cast<size_t>(array.type.item_size);
  std::vector<int64_t> values(array.data.size() / size);
  const size_t unused_bits = 64 - 8 * size;
  for (size_t i = 0; i < values.size(); ++i) {
    std::memcpy(&values[i], &array.data[i * size], size);
    if (array.type.kind == 'i') values[i] = values[i] << unused_bits >> unused_bits;
  }
  return values;
}

ClassLabels ClassLabels::read(const fs::path& path, const Files& files) {
  ClassLabels labels;
  labels.description_ = "classes from " + path.string();
  if (lower_case(path.extension().string()) != ".npy") {
    labels.files_ = read_label_list(path, files);
  } else {
    labels.rows_ = read_label_array(path);
  }
  return labels;
}

bool ClassLabels::has_folders(const fs::path& data, const Files& files) {
  return std::ranges::none_of(files, [&](const fs::path& file) { return folder_of(data, file).empty(); });
}

std::optional<ClassLabels> ClassLabels::from_folders(const fs::path& data, const Files& files,
                                                     const std::optional<ClassNames>& names, int64_t classes) {
  std::map<std::string, int64_t> folders;
  for (const fs::path& file : files) folders[folder_of(data, file)];
  const auto is_class_number = [&](const auto& folder) { return to_index(folder.first).value_or(classes) < classes; };

  ClassLabels labels;
  labels.description_ = fmt::format("{} class folders, ", folders.size());
  if (names) {
    names->check_count(classes);
    for (auto& [name, label] : folders) label = names->index_of(name, "the folder");
    labels.description_ += "numbered as in " + names->path().string();
  } else if (std::ranges::all_of(folders, is_class_number)) {
    for (auto& [name, label] : folders) label = *to_index(name);
    labels.description_ += "named by their numbers";
  } else if (std::ssize(folders) == classes) {
    for (int64_t next = 0; auto& [name, label] : folders) label = next++;
    labels.description_ += "numbered in order of name";
  } else {
    return std::nullopt;
  }
  for (const fs::path& file : files) labels.files_[file] = folders[folder_of(data, file)];
  return labels;
}

int64_t ClassLabels::of(const Batch::Sample& sample, int64_t index) const {
  if (!rows_.empty() && index >= std::ssize(rows_)) throw row_count_error("more");
  return rows_.empty() ? files_.at(sample.file) : rows_[index];
}

void ClassLabels::check_all_used(int64_t samples) const {
  if (samples < std::ssize(rows_)) throw row_count_error(std::to_string(samples));
}

Error ClassLabels::row_count_error(const std::string& samples) const {
  return error("there are {} labels, but {} samples", rows_.size(), samples).help("give one label for each sample");
}

}  // namespace kiln::eval
