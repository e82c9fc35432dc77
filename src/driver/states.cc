#include "driver/states.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "support/suggest.h"

namespace kiln {
namespace {

using Words = std::vector<std::string>;
using WordSet = std::set<std::string_view>;

/// "past_key_values.0.key" is past, key, values, 0, key, and "stateN" is state, n.
Words words_of(std::string_view name) {
  Words words;
  unsigned char last = '_';
  for (const unsigned char letter : name) {
    const bool goes_on = std::isalnum(last) != 0 && (std::isdigit(last) != 0) == (std::isdigit(letter) != 0) &&
                         !(std::islower(last) != 0 && std::isupper(letter) != 0);
    last = letter;
    if (std::isalnum(letter) == 0) continue;
    if (!goes_on) words.emplace_back();
    words.back() += static_cast<char>(std::tolower(letter));
  }
  return words;
}

bool has_any(const Words& words, const WordSet& wanted) {
  return std::ranges::any_of(words, [&](const std::string& word) { return wanted.contains(word); });
}

bool is_cache_name(std::string_view name) { return has_any(words_of(name), {"past"}); }

/// The name without what says which end of a pair it is. Empty unless it speaks of something that is remembered.
std::optional<Words> stem_of(std::string_view name, bool is_input) {
  static const WordSet kBefore = {"in", "input", "prev", "previous", "old", "init", "initial"};
  static const WordSet kAfter = {"out", "output", "new", "next", "updated", "final", "last", "n"};
  static const WordSet kRemembered = {"h",      "c",      "state",  "states", "hidden", "cell",  "cache",
                                      "caches", "cached", "memory", "mem",    "mems",   "buffer"};
  Words words = words_of(name);
  for (std::string& word : words) {
    if (word == "hn" || word == "cn") word.pop_back();
  }
  const Words key_values = {"key", "values"};
  if (const auto both = std::ranges::search(words, key_values); !both.empty()) words.erase(both.begin(), both.end());
  std::erase_if(words, [&](const std::string& word) { return (is_input ? kBefore : kAfter).contains(word); });
  const bool is_cache = std::erase_if(words, [&](const std::string& word) {
                          return word == "past" || (!is_input && (word == "present" || word == "presents"));
                        }) > 0;
  return is_cache || has_any(words, kRemembered) ? std::optional(words) : std::nullopt;
}

class Finder {
 public:
  explicit Finder(const std::vector<Module>& cases)
      : cases_(cases),
        usual_(cases.front().main),
        inputs_(plain_names(cases.front().inputs)),
        outputs_(plain_names(cases.front().outputs)),
        output_of_(inputs_.size(), kUndecided) {}

  void add_told(const std::string& input_name, const std::string& output_name) {
    const int input = index_of(inputs_, input_name, "input");
    output_of_[input] = kNone;
    if (output_name.empty()) return;
    const int output = index_of(outputs_, output_name, "output");
    if (is_taken(output)) throw error("the output {} is given as the state of two inputs", quote(output_name));
    if (!types_agree(input, output) || !sizes_agree(input, output)) {
      throw error("the output {} cannot be the next step's input {}: it is {}, and the input {}", quote(output_name),
                  quote(input_name), usual_.results[output].type(), usual_.params[input].type())
          .help("pair tensors of one rank, size and type, of 8 bits or more, and leave open an axis that grows");
    }
    output_of_[input] = output;
  }

  void add_by_name() {
    std::map<Words, std::vector<int>> by_stem;
    for (int output = 0; output < std::ssize(outputs_); ++output) {
      if (const auto stem = stem_of(outputs_[output], false)) by_stem[*stem].push_back(output);
    }
    for (int input = 0; input < std::ssize(inputs_); ++input) {
      std::optional<Words> stem = stem_of(inputs_[input], true);
      if (stem && !stem->empty() && stem->back() == "0" && !by_stem.contains(*stem)) stem->pop_back();  // h0 and hn
      if (!stem || !by_stem.contains(*stem) || by_stem.at(*stem).size() != 1) continue;
      const int output = by_stem.at(*stem).front();
      // A cache whose length is fixed stays a state, so that a step can say why it cannot grow.
      if (is_cache_name(inputs_[input]) || sizes_agree(input, output)) offer(input, output);
    }
  }

  void add_by_structure(const Function& function) {
    for (const Binding& call : function.bindings) {
      if (!call.is("concat")) continue;
      const auto input = static_cast<int>(std::ranges::find(function.params, call.args[0]) - function.params.begin());
      if (input == std::ssize(inputs_)) continue;
      const auto output =
          static_cast<int>(std::ranges::find(function.results, call.result()) - function.results.begin());
      if (output != std::ssize(outputs_) && sizes_agree(input, output)) offer(input, output);
    }
  }

  [[nodiscard]] std::vector<State> states() const {
    std::vector<bool> is_state;
    for (const int output : output_of_) is_state.push_back(output >= 0);
    std::vector<State> found;
    for (int input = 0; input < std::ssize(inputs_); ++input) {
      if (is_state[input])
        found.push_back(describe_state(cases_, input, output_of_[input], is_state, is_cache_name(inputs_[input])));
    }
    return found;
  }

 private:
  static constexpr int kUndecided = -1, kNone = -2;

  static int index_of(const std::vector<std::string>& names, const std::string& name, std::string_view side) {
    const auto found = std::ranges::find(names, name);
    if (found != names.end() && !name.empty()) return static_cast<int>(found - names.begin());
    throw error("a state names {}, which is not a plain tensor {} of the model", quote(name), side)
        .help(suggest(name, {names.begin(), names.end()}));
  }

  [[nodiscard]] bool is_taken(int output) const { return std::ranges::count(output_of_, output) > 0; }

  [[nodiscard]] bool types_agree(int input, int output) const {
    const Expr& first = usual_.params[input];
    return (first.dtype() == DType::kBool || bit_width(first.dtype()) >= 8) &&
           std::ranges::all_of(cases_, [&](const Module& module) {
             const Expr& result = module.main.results[output];
             return result.dtype() == first.dtype() && result.rank() == first.rank() &&
                    module.main.params[input].rank() == first.rank();
           });
  }

  /// Whether some run could give an output that fits the input.
  [[nodiscard]] bool sizes_agree(int input, int output) const {
    const Expr& result = usual_.results[output];
    return volume(result.shape()).is(0) ||
           std::ranges::equal(usual_.params[input].shape(), result.shape(),
                              [](const Dim& before, const Dim& after) { return !equal(before, after).is(0); });
  }

  void offer(int input, int output) {
    if (inputs_[input].empty() || outputs_[output].empty() || output_of_[input] != kUndecided) return;
    if (!is_taken(output) && types_agree(input, output)) output_of_[input] = output;
  }

  const std::vector<Module>& cases_;
  const Function& usual_;
  std::vector<std::string> inputs_, outputs_;
  std::vector<int> output_of_;
};

}  // namespace

std::vector<std::string> plain_names(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports)
    names.insert(names.end(), port.tensor_count(), port.tensor_count() == 1 ? port.name : "");
  return names;
}

std::vector<State> find_states(const std::vector<Module>& cases, const std::map<std::string, std::string>& told) {
  Finder finder(cases);
  for (const auto& [input, output] : told) finder.add_told(input, output);
  finder.add_by_name();
  for (const Module& module : cases) finder.add_by_structure(module.main);
  return finder.states();
}

}  // namespace kiln
