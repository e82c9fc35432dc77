#include "frontends/onnx/graph/suggest.h"

#include <algorithm>
#include <numeric>

#include "ir/diagnostic.h"

namespace kiln::onnx_frontend {
namespace {

constexpr size_t kLongestCompared = 200;
constexpr size_t kMostListed = 12;

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string suggest(std::string_view wrong, std::vector<std::string_view> known) {
  if (known.empty()) return "there are none to choose from";
  std::ranges::sort(known);
  std::string_view nearest;
  size_t best = std::min<size_t>(4, wrong.size() / 3 + 2);
  for (const std::string_view name : known) {
    if (name.size() > kLongestCompared || name.size() >= wrong.size() + best || wrong.size() >= name.size() + best) {
      continue;
    }
    if (const size_t distance = edit_distance(wrong, name); distance < best) {
      best = distance;
      nearest = name;
    }
  }
  if (known.size() > kMostListed) {
    if (!nearest.empty()) return fmt::format("did you mean {}?", quote(nearest));
    return fmt::format("check the spelling: none of the {} known names is like it", known.size());
  }
  std::vector<std::string> listed;
  std::ranges::transform(known, std::back_inserter(listed), quote);
  const std::string guess = nearest.empty() ? "" : fmt::format("did you mean {}? ", quote(nearest));
  return fmt::format("{}choose from {}", guess, fmt::join(listed, ", "));
}

}  // namespace kiln::onnx_frontend
