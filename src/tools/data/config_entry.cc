#include "tools/data/config_entry.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <sstream>

#include "support/diagnostic.h"
#include "support/lower_case.h"
#include "support/plain_text.h"
#include "support/suggest.h"

namespace kiln {
namespace {

constexpr const char* kOneKeyALine = "write one key on each line, with a space after the colon, as in `mean: 127.5`";

std::string place_of(const std::string& source, const YAML::Mark& mark) {
  return mark.is_null() ? source : fmt::format("{}, line {}", source, mark.line + 1);
}

bool means_nothing(const std::string& word) {
  const std::string lower = lower_case(word);
  return lower == "null" || lower == "none" || lower == "nil" || lower == "~";
}

void split_words(std::string_view text, std::vector<std::string>& words) {
  constexpr std::string_view kSeparators = " \t\r\n,;()[]'\"";
  for (size_t start = 0; (start = text.find_first_not_of(kSeparators, start)) != std::string_view::npos;) {
    const size_t end = std::min(text.find_first_of(kSeparators, start), text.size());
    const bool continues_fraction = !words.empty() && (text[start] == '/' || words.back().ends_with('/'));
    (continues_fraction ? words.back() : words.emplace_back()) += text.substr(start, end - start);
    start = end;
  }
}

void collect_words(const YAML::Node& value, int depth, ConfigEntry& entry) {
  // Lists nest as deeply as an array of shape [1, 3, 1, 1]. Aliases could make them endless.
  constexpr int kDeepest = 4;
  constexpr size_t kLongest = 8;
  if (value.IsMap() || depth > kDeepest || value.size() > kLongest) entry.is_plain = false;
  if (!entry.is_plain) return;
  if (value.IsNull()) entry.words.emplace_back("null");
  if (value.IsScalar()) split_words(value.Scalar(), entry.words);
  if (!value.IsSequence()) return;
  for (const YAML::Node& item : value) collect_words(item, depth + 1, entry);
}

/// NaN for anything else.
double parse_number(std::string_view word) {
  if (word.starts_with('+')) word.remove_prefix(1);
  double number = 0;
  const auto [end, failure] = std::from_chars(word.data(), word.data() + word.size(), number);
  return failure == std::errc() && end == word.data() + word.size() ? number : std::nan("");
}

/// Finds the first value of a document.
struct ValueFinder : YAML::EventHandler {
  using Mark = YAML::Mark;
  std::optional<Mark> first;

  void OnScalar(const Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                const std::string& /*value*/) override {
    if (!first) first = mark;
  }
  void OnDocumentStart(const Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {}
  void OnAlias(const Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {}
  void OnSequenceStart(const Mark& /*mark*/, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                       YAML::EmitterStyle::value /*style*/) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const Mark& /*mark*/, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                  YAML::EmitterStyle::value /*style*/) override {}
  void OnMapEnd() override {}
};

/// YAML::LoadAll would be shorter, but finds endless empty documents after a stray comma.
void require_one_document(const std::string& text, const std::string& source) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  ValueFinder finder;
  parser.HandleNextDocument(finder);
  finder.first.reset();
  for (size_t count = 0; count < text.size() && !finder.first && parser.HandleNextDocument(finder);) ++count;
  if (!finder.first) return;
  throw error("the config has a second document, which would go unread")
      .at(place_of(source, *finder.first))
      .help("put all the keys in one, with no --- between them");
}

YAML::Node load(std::string text, const std::string& source) {
  std::ranges::replace(text, '\t', ' ');  // YAML takes no tabs for indents.
  try {
    require_one_document(text, source);
    return YAML::Load(text);
  } catch (const YAML::Exception& fault) {
    throw error("the config is neither YAML nor JSON: {}", quote(fault.msg))
        .at(place_of(source, fault.mark))
        .help(kOneKeyALine);
  }
}

std::vector<ConfigEntry> entries_of(const YAML::Node& mapping, const std::string& source, bool is_top) {
  std::vector<ConfigEntry> entries;
  for (const auto& item : mapping) {
    ConfigEntry& entry = entries.emplace_back();
    entry.key = lower_case(item.first.Scalar());
    std::ranges::replace_if(entry.key, [](char letter) { return letter == '-' || letter == ' '; }, '_');
    entry.place = place_of(source, item.first.Mark());
    entry.text = item.second.Scalar();
    collect_words(item.second, 0, entry);
    if (!entry.is_plain || std::ranges::all_of(entry.words, means_nothing)) entry.words.clear();
    constexpr size_t kMostFields = 16;
    if (is_top && item.second.IsMap() && item.second.size() <= kMostFields)
      entry.fields = entries_of(item.second, source, false);
  }
  return entries;
}

}  // namespace

void ConfigEntry::require_plain() const {
  if (!is_plain) throw error("`{}` takes one value or a short list", key).at(place).help(kOneKeyALine);
}

Error ConfigEntry::is_not(std::string_view expected) const {
  return error("`{}` is {}, which is not {}", key, quote(fmt::format("{}", fmt::join(words, ", "))), expected)
      .at(place);
}

std::vector<double> ConfigEntry::numbers() const {
  require_plain();
  std::vector<double> result;
  for (const std::string_view word : words) {
    const size_t slash = word.find('/');
    const double divisor = slash == std::string_view::npos ? 1 : parse_number(word.substr(slash + 1));
    result.push_back(parse_number(word.substr(0, slash)) / divisor);
    if (!(std::abs(result.back()) <= std::numeric_limits<float>::max())) {
      throw is_not(words.size() == 1 ? "a number" : "a list of numbers")
          .help("write numbers such as 127.5, 1e-3 or 1/255");
    }
  }
  return result;
}

std::vector<double> ConfigEntry::channels() const {
  std::vector<double> values = numbers();
  if (values.size() != 1 && values.size() != 3) {
    throw error("`{}` has {} values", key, values.size())
        .at(place)
        .help("give one value, or three for the three channels");
  }
  values.resize(3, double{values.front()});
  return values;
}

std::vector<int64_t> ConfigEntry::sides() const {
  constexpr int64_t kLongestSide = 16384;
  ConfigEntry split = *this;
  if (const size_t cross = words.size() == 1 ? lower_case(words[0]).find('x') : std::string::npos;
      cross != std::string::npos) {
    split.words = {words[0].substr(0, cross), words[0].substr(cross + 1)};
  }
  if (split.words.size() == 3 && lower_case(split.words[1]) == "x") split.words.erase(split.words.begin() + 1);
  std::vector<int64_t> result;
  for (const double side : split.numbers()) {
    if (side < 1 || side > kLongestSide || side != std::floor(side) || result.size() == 2) {
      throw is_not("a size").help(fmt::format("write one whole number from 1 to {}, or [HEIGHT, WIDTH]", kLongestSide));
    }
    result.push_back(static_cast<int64_t>(side));
  }
  return result;
}

std::optional<bool> ConfigEntry::truth() const {
  const std::string word = words.size() == 1 ? lower_case(words.front()) : "";
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

size_t ConfigEntry::choice(const std::vector<std::string_view>& names) const {
  const std::string word = lower_case(fmt::format("{}", fmt::join(words, "")));
  const auto found = std::ranges::find(names, word);
  if (found == names.end()) throw is_not("one of its choices").help(suggest(word, names));
  return found - names.begin();
}

std::vector<ConfigEntry> parse_config_entries(std::string_view text, const std::string& source) {
  const YAML::Node root = load(plain_text(text), source);
  if (root.IsNull()) return {};
  if (!root.IsMap())
    throw error("the config does not consist of keys and values").at(place_of(source, root.Mark())).help(kOneKeyALine);
  return entries_of(root, source, true);
}

}  // namespace kiln
