#include "tools/eval/text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <sstream>
#include <system_error>

#include "support/diagnostic.h"
#include "support/plain_text.h"
#include "support/read_file.h"
#include "support/suggest.h"

namespace kiln::eval {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kBlanks = " \t", kSeparators = " \t,;";

/// How many names at the end of two paths are the same.
int64_t shared_tail(const fs::path& a, const fs::path& b) {
  const std::vector<fs::path> first(a.begin(), a.end()), second(b.begin(), b.end());
  return std::mismatch(first.rbegin(), first.rend(), second.rbegin(), second.rend()).first - first.rbegin();
}

}  // namespace

std::vector<std::string> read_lines(const fs::path& path) {
  std::istringstream stream(plain_text(read_file(path)));
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) {
    line.erase(line.find_last_not_of(kBlanks) + 1);
    lines.push_back(line.erase(0, line.find_first_not_of(kBlanks)));
  }
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

std::vector<std::string_view> split_words(std::string_view line) {
  std::vector<std::string_view> words;
  for (size_t start = 0; (start = line.find_first_not_of(kSeparators, start)) != line.npos;
       start += words.back().size()) {
    words.push_back(line.substr(start, line.find_first_of(kSeparators, start) - start));
  }
  return words;
}

std::optional<double> to_number(std::string_view text) {
  double value = 0;
  const auto [end, fault] = std::from_chars(text.begin(), text.end(), value);
  return fault == std::errc() && end == text.end() && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

std::optional<int64_t> to_index(std::string_view text) {
  const std::optional<double> value = to_number(text);
  if (!value || *value < 0 || *value > 1e15 || *value != std::floor(*value)) return std::nullopt;
  return static_cast<int64_t>(*value);
}

ClassNames::ClassNames(const fs::path& path) : path_(path), lines_(read_lines(path)) {
  if (lines_.empty()) throw error("{} is empty", quote(path.string())).help("list the model's classes, one a line");
  for (int64_t i = 0; i < count(); ++i) indices_.emplace(lines_[i], i);
  for (int64_t i = 0; i < count(); ++i) {
    const std::string word = lines_[i].substr(0, lines_[i].find_first_of(" \t,:"));
    // "traffic" is no name for "traffic light", but an identifier with digits in it is one.
    if (word.find_first_of("0123456789") != word.npos) indices_.emplace(word, i);
  }
}

std::optional<int64_t> ClassNames::find(const std::string& name) const {
  const auto found = indices_.find(name);
  return found == indices_.end() ? std::nullopt : std::optional(found->second);
}

int64_t ClassNames::index_of(const std::string& name, std::string_view owner) const {
  if (const std::optional<int64_t> index = find(name)) return *index;
  throw error("{} {} is not among the classes in {}", owner, quote(name), quote(path_.string()))
      .help(suggest(name, {lines_.begin(), lines_.end()}));
}

void ClassNames::check_count(int64_t classes) const {
  if (classes == count()) return;
  throw error("the model has {} classes, but {} names {}", classes, quote(path_.string()), count())
      .help("give a line for each class, in the model's order, and one for the background if it has that class");
}

void FileIndex::add(std::string name, size_t entry) {
  std::ranges::replace(name, '\\', '/');
  const fs::path path = fs::path(name).lexically_normal();
  by_file_name_.emplace(path.filename().string(), std::pair(path, entry));
}

std::optional<size_t> FileIndex::find(const fs::path& file) const {
  const fs::path path = fs::absolute(file).lexically_normal();
  std::set<std::pair<fs::path, size_t>> best;
  int64_t longest = 0;
  for (auto [next, end] = by_file_name_.equal_range(file.filename().string()); next != end; ++next) {
    const int64_t length = shared_tail(next->second.first, path);
    if (length > longest) best.clear();
    longest = std::max(longest, length);
    if (length == longest) best.insert(next->second);
  }
  if (best.size() > 1 && best.begin()->first == best.rbegin()->first) {
    throw error("{} is listed more than once, with different labels", quote(best.begin()->first.string()))
        .at(list_.string())
        .help("keep one entry for each file");
  }
  // Several that suit it equally well are of files in other folders.
  return best.size() == 1 ? std::optional(best.begin()->second) : std::nullopt;
}

}  // namespace kiln::eval
