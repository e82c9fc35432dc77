#include "support/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "support/diagnostic.h"

namespace kiln {
namespace {

constexpr size_t kLongestCompared = 200;
constexpr size_t kMostListed = 12;
constexpr size_t kMostGuessed = 3;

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

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return lower;
}

/// Likely slips first, then names that hold `wrong`, as when only the start or the end of a long name was typed.
std::vector<std::string> nearest_names(std::string_view wrong, const std::vector<std::string_view>& known) {
  constexpr size_t kShortestPart = 3;
  const std::string wanted = lower_case(wrong);
  const size_t limit = std::max(std::min<size_t>(4, wrong.size() / 3 + 2), wrong.size() / 5);
  std::vector<std::pair<size_t, std::string_view>> ranked;
  for (const std::string_view name : known) {
    if (name.size() > kLongestCompared) continue;
    const std::string candidate = lower_case(name);
    const size_t gap = std::max(name.size(), wrong.size()) - std::min(name.size(), wrong.size());
    if (const size_t distance = gap < limit ? edit_distance(wanted, candidate) : limit; distance < limit) {
      ranked.emplace_back(distance, name);
    } else if (wanted.size() >= kShortestPart && candidate.find(wanted) != std::string::npos) {
      ranked.emplace_back(limit + gap, name);
    }
  }
  std::ranges::sort(ranked);
  std::vector<std::string> nearest;
  for (size_t i = 0; i < std::min(ranked.size(), kMostGuessed); ++i) nearest.push_back(quote(ranked[i].second));
  return nearest;
}

}  // namespace

std::string suggest(std::string_view wrong, std::vector<std::string_view> known) {
  if (known.empty()) return "there are none to choose from";
  std::ranges::sort(known);
  const std::vector<std::string> nearest = nearest_names(wrong, known);
  if (known.size() > kMostListed) {
    if (!nearest.empty()) return fmt::format("did you mean {}?", fmt::join(nearest, " or "));
    return fmt::format("check the spelling: none of the {} known names is like it", known.size());
  }
  std::vector<std::string> listed;
  std::ranges::transform(known, std::back_inserter(listed), quote);
  const std::string guess = nearest.empty() ? "" : fmt::format("did you mean {}? ", nearest.front());
  return fmt::format("{}choose from {}", guess, fmt::join(listed, ", "));
}

}  // namespace kiln
