#include "cli/file_names.h"

#include <fmt/format.h>

#include <cctype>
#include <unordered_map>
#include <unordered_set>

namespace kiln::cli {
namespace {

/// Leaves room for a number and the extension within the 255 bytes of a file name.
constexpr size_t kMaxStem = 200;

std::string safe_stem(const std::string& name) {
  std::string stem = name.empty() ? "_" : name.substr(0, kMaxStem);
  for (char& letter : stem) {
    const bool is_inner_punctuation = (letter == '.' || letter == '-') && &letter != stem.data();
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0 && !is_inner_punctuation) letter = '_';
  }
  return stem;
}

}  // namespace

std::vector<std::string> npy_file_names(const std::vector<std::string>& names) {
  std::vector<std::string> files(names.size());
  std::unordered_set<std::string> taken;
  for (size_t i = 0; i < names.size(); ++i) {
    if (safe_stem(names[i]) == names[i] && taken.insert(names[i]).second) files[i] = names[i] + ".npy";
  }
  std::unordered_map<std::string, int> clashes;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!files[i].empty()) continue;
    const std::string stem = safe_stem(names[i]);
    std::string candidate = stem;
    while (!taken.insert(candidate).second) candidate = fmt::format("{}-{}", stem, ++clashes[stem] + 1);
    files[i] = candidate + ".npy";
  }
  return files;
}

}  // namespace kiln::cli
