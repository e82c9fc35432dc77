#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/error.h"

namespace kiln {

/// One key of a config file, with its value reduced to words. So [1, 2], "1, 2", (1, 2) and ['1', '2'] are all alike,
/// and so are null, 'null', None and nothing at all, which have no words.
struct ConfigEntry {
  /// In lower case, with '_' for '-' and ' '.
  std::string key;
  /// "config.yaml, line 3".
  std::string place;
  /// The value as written, if it is not a list.
  std::string text;
  std::vector<std::string> words;
  /// False for a mapping or a long list, which has no words.
  bool is_plain = true;
  /// Those of a mapping at the top level.
  std::vector<ConfigEntry> fields;

  [[nodiscard]] bool is_empty() const { return is_plain && words.empty(); }
  /// Throws an Error unless is_plain.
  void require_plain() const;
  /// "`mean` is "x", which is not {expected}".
  [[nodiscard]] Error is_not(std::string_view expected) const;
  /// Finite ones. A word may be a fraction, as in 1/255.
  [[nodiscard]] std::vector<double> numbers() const;
  /// Three numbers, for which one may stand.
  [[nodiscard]] std::vector<double> channels() const;
  /// One length, or height and width.
  [[nodiscard]] std::vector<int64_t> sides() const;
  /// Empty unless it is true, false, yes, no, on or off.
  [[nodiscard]] std::optional<bool> truth() const;
  /// The index of the value in `names`, in any case.
  [[nodiscard]] size_t choice(const std::vector<std::string_view>& names) const;
};

/// Reads a YAML or JSON mapping.
std::vector<ConfigEntry> parse_config_entries(std::string_view text, const std::string& source);

}  // namespace kiln
