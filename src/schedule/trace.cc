#include "schedule/trace.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "support/plain_text.h"
#include "support/scanner.h"

namespace kiln {
namespace {

/// In the order of Step::Kind. $ is a name, # a number, and * one name or more.
constexpr std::array<std::string_view, 26> kPatterns = {
    "split $ by # -> $ $ tail=$",
    "fuse $ $ -> $",
    "reorder *",
    "vectorize $",
    "vectorize_reduction $",
    "unroll *",
    "parallel $",
    "peel_borders $",
    "compute_at $.$",
    "compute_tile_at $.$ points #",
    "inline",
    "store_in $",
    "pad_storage $ to #",
    "prefetch $ in $ step # ahead # over $ turns #",
    "tensorize $ with $",
    "bind $ to $",
    "store_at $.$",
    "reorder_storage *",
    "specialize $ $ #",
    "cache_read $ as $ over *",
    "hoist as $ over *",
    "cache_write as $",
    "rfactor $ $ # as $ $",
    "dot_product $ $ as $",
    "cache_window as $ over *",
    "precompute panel #",
};

constexpr std::string_view kRemark = "# remark: ";

std::string_view verb_of(std::string_view pattern) { return pattern.substr(0, pattern.find(' ')); }

/// Reads one line by patterns.
class LineReader : public Scanner {
 public:
  LineReader(std::string_view text, const std::string& file, int number)
      : Scanner(text.substr(0, text.find('#')), "_", ""),
        source{.file = file, .text = std::string(text), .line = number} {
    source.column = column();
  }

  int column() {
    peek();
    return static_cast<int>(position()) + 1;
  }
  /// "knob: unroll x" is a step of a stage of that name.
  bool take_keyword(std::string_view keyword) {
    return rest().find(':') == std::string_view::npos && accept_word(keyword);
  }
  /// Up to the next space, for a target's name.
  std::string take_any() {
    if (at_end()) throw expected("a target");
    const std::string name(rest().substr(0, rest().find_first_of(" \t")));
    accept(name);
    return name;
  }

  void read(std::string_view pattern) {
    for (Scanner parts(pattern, "_", ""); !parts.at_end();) {
      const std::string_view part = parts.peek_token();
      parts.accept(part);
      if (part == "tail" && at_end()) {
        source.name_columns.push_back(source.verb_column);
        names.emplace_back("auto");
        return;
      }
      if (part == "$" || part == "*") {
        read_name();
        while (part == "*" && !at_end()) read_name();
      } else if (part == "#") {
        read_number();
      } else if (!accept_word(part)) {
        throw expected(quote(part));
      }
    }
  }
  void finish() {
    if (!at_end()) throw expected("the end of the line");
  }
  Error expected(const std::string& wanted) override {
    const std::string found = at_end() ? "the line ends" : "found " + quote(peek_token());
    return error_at(source, column(), fmt::format("expected {}, but {}", wanted, found));
  }

  SourceLine source;
  Names names;
  Ints numbers;

 private:
  void read_name() {
    source.name_columns.push_back(column());
    names.push_back(word());
  }
  void read_number() {
    source.number_columns.push_back(column());
    const bool negative = accept_word("-");
    const std::string_view word = peek_token();
    int64_t value = 0;
    const auto [end, failure] = std::from_chars(word.begin(), word.end(), value);
    if (failure != std::errc() || end != word.end()) throw expected("a whole number that fits 64 bits");
    numbers.push_back(negative ? -value : value);
    accept(word);
  }
};

std::string with_placeholders(std::string_view pattern) {
  std::string text;
  for (const char letter : pattern) {
    text += letter == '$' ? "NAME" : letter == '*' ? "NAME..." : letter == '#' ? "NUMBER" : std::string(1, letter);
  }
  return text;
}

Step read_step(LineReader& line) {
  line.read("$");
  Step step{.stage = line.names.front()};
  line.names.clear();
  line.source.name_columns.clear();
  if (line.accept_word(".")) {
    line.read("initial");
    step.initial = true;
  }
  if (!line.accept_word(":")) {
    throw line.expected("\":\" after a stage's name")
        .help("a line is `algorithm NAME`, `knob NAME = NUMBER`, `no steps` or `STAGE: STEP`");
  }
  line.source.verb_column = line.column();
  const auto* pattern = std::ranges::find(kPatterns, line.peek_token(), verb_of);
  if (pattern == kPatterns.end()) {
    std::array<std::string_view, kPatterns.size()> verbs;
    std::ranges::transform(kPatterns, verbs.begin(), verb_of);
    throw line.expected("a step").help(fmt::format("the steps are {}", fmt::join(verbs, ", ")));
  }
  try {
    line.read(*pattern);
    line.finish();
  } catch (Error& fault) {
    throw std::move(fault).help(fmt::format("write `{}`", with_placeholders(*pattern)));
  }
  step.kind = static_cast<Step::Kind>(pattern - kPatterns.begin());
  step.names = line.names;
  step.numbers = line.numbers;
  step.source = line.source;
  return step;
}

void read_into(Trace& trace, LineReader& line) {
  if (line.take_keyword("algorithm")) {
    line.read("$");
    if (!trace.algorithm.empty()) throw error_at(line.source, line.source.column, "the algorithm is given twice");
    trace.algorithm = line.names.front();
    trace.algorithm_source = line.source;
  } else if (line.take_keyword("knob")) {
    line.read("$ = #");
    if (std::ranges::count(trace.knobs, line.names.front(), &Knob::name) > 0) {
      throw error_at(line.source, line.source.name_columns.front(), "this knob is given twice");
    }
    trace.knobs.push_back({.name = line.names.front(), .value = line.numbers.front(), .source = line.source});
  } else {
    if (!trace.steps) trace.steps.emplace();
    if (line.take_keyword("no")) {
      line.read("steps");
    } else {
      trace.steps->push_back(read_step(line));
    }
  }
  line.finish();
}

/// Those that hold more than a comment. They point into `text`.
std::vector<LineReader> lines_of(std::string_view text, const std::string& file) {
  std::vector<LineReader> lines;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    LineReader reader(line, file, number);
    if (!reader.at_end()) lines.push_back(std::move(reader));
  }
  return lines;
}

void read_version(LineReader& line) {
  line.read("#");
  if (line.numbers.front() < 1 || line.numbers.front() > kScheduleFileVersion) {
    throw error_at(line.source, line.source.number_columns.front(),
                   fmt::format("these schedules are of version {}, and this tensorkiln reads up to version {}",
                               line.numbers.front(), kScheduleFileVersion))
        .help("use the release of tensorkiln that wrote them, or a later one");
  }
  line.finish();
}

}  // namespace

std::string to_string(const Step& step) {
  std::string text = fmt::format("{}{}: ", step.stage, step.initial ? ".initial" : "");
  size_t name = 0, number = 0;
  for (const char letter : kPatterns.at(static_cast<size_t>(step.kind))) {
    if (letter == '$') {
      text += step.names.at(name++);
    } else if (letter == '#') {
      text += std::to_string(step.numbers.at(number++));
    } else if (letter == '*') {
      text += fmt::to_string(fmt::join(std::span(step.names).subspan(name), " "));
    } else {
      text += letter;
    }
  }
  return text;
}

std::string to_string(const Trace& trace) {
  std::string text = trace.algorithm.empty() ? "" : fmt::format("algorithm {}\n", trace.algorithm);
  for (const Knob& knob : trace.knobs) {
    if (knob.shapes_stages || !trace.steps) text += fmt::format("knob {} = {}\n", knob.name, knob.value);
  }
  for (const std::string& remark : trace.remarks) text += fmt::format("{}{}\n", kRemark, remark);
  if (!trace.steps) return text;
  for (const Step& step : *trace.steps) text += to_string(step) + "\n";
  return trace.steps->empty() ? text + "no steps\n" : text;
}

Trace parse_trace(std::string_view text, const std::string& file) {
  const std::string plain = plain_text(text);
  Trace trace;
  for (LineReader& line : lines_of(plain, file)) read_into(trace, line);
  std::istringstream lines(plain);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(kRemark)) trace.remarks.push_back(line.substr(kRemark.size()));
  }
  return trace;
}

std::vector<KernelTrace> parse_schedule_file(std::string_view text, const std::string& file) {
  constexpr const char* kRemedy = "start from what `kiln schedule model.onnx --kernel 1` prints";
  std::vector<KernelTrace> entries;
  bool has_version = false;
  const std::string plain = plain_text(text);
  for (LineReader& line : lines_of(plain, file)) {
    // It may come again, so that files can be joined.
    if (line.take_keyword("schedules")) {
      line.read("version");
      read_version(line);
      has_version = true;
    } else if (!has_version) {
      throw line.expected(fmt::format("`schedules version {}`", kScheduleFileVersion)).help(kRemedy);
    } else if (line.take_keyword("kernel")) {
      line.read("$");
      entries.push_back({.workload = line.names.front(), .target = line.accept_word("for") ? line.take_any() : ""});
      line.finish();
      entries.back().source = line.source;
    } else if (entries.empty()) {
      throw line.expected("`kernel` and its workload").help(kRemedy);
    } else {
      read_into(entries.back().trace, line);
    }
  }
  return entries;
}

Error error_at(const SourceLine& source, int column, const std::string& message) {
  if (source.line == 0) return Error(message);
  constexpr size_t kLongestShown = 200;
  std::string shown = source.text.substr(0, kLongestShown);
  std::ranges::replace_if(shown, [](unsigned char letter) { return letter < ' ' || letter > '~'; }, ' ');
  const size_t indent = std::min<size_t>(std::max(column, 1) - 1, shown.size());
  return Error(message).at(
      fmt::format("{}:{}:{}\n    | {}\n    | {}^", source.file, source.line, column, shown, std::string(indent, ' ')));
}

Error step_error(const Step& step, const std::string& message, std::optional<size_t> name) {
  const SourceLine& source = step.source;
  if (source.line == 0) return Error(message).at(fmt::format("the step `{}`", to_string(step)));
  return error_at(source, name ? source.name_columns.at(*name) : source.verb_column, message);
}

}  // namespace kiln
