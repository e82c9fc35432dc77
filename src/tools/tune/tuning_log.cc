#include "tools/tune/tuning_log.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <system_error>
#include <tuple>
#include <unordered_set>

#include "support/diagnostic.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Kind = LogEntry::Kind;

/// How each line that we write starts. Inside a string its quotes would be escaped.
constexpr std::string_view kOpening = R"({"version":)";
constexpr size_t kMostLinesNamed = 5;

double rounded(double value) { return std::stod(fmt::format("{:.5g}", value)); }

std::string line_of(const LogEntry& entry) {
  Json fields{{"kind", entry.kind == Kind::kWinner ? "winner" : "trial"},
              {"workload", entry.workload},
              {"target", entry.target},
              {"cpu", entry.cpu},
              {"threads", entry.threads},
              {"name", entry.name},
              {"algorithm", entry.algorithm},
              {"knobs", entry.knobs}};
  if (!entry.trace.empty()) fields["trace"] = entry.trace;
  if (entry.failure.empty())
    fields.update({{"seconds", rounded(entry.seconds)}, {"ratio", rounded(entry.ratio)}});
  else
    fields["failure"] = entry.failure;
  if (entry.kind == Kind::kWinner) fields.update({{"id", entry.id}, {"replaces", entry.replaces}});
  const std::string text = fields.dump(-1, ' ', false, Json::error_handler_t::replace);
  return fmt::format("{}{},{}\n", kOpening, kTuningLogVersion, text.substr(1));
}

std::optional<LogEntry> parse_entry(std::string_view text, const fs::path& path, int line) try {
  const Json fields = Json::parse(text);
  const int64_t version = fields.at("version");
  if (version > kTuningLogVersion) {
    throw error("the tuning log has version {}, and this tensorkiln reads versions up to {}", version,
                kTuningLogVersion)
        .at(fmt::format("{}:{}", path.string(), line))
        .help("upgrade tensorkiln, or tune again into a new log");
  }
  const std::string kind = fields.at("kind");
  LogEntry entry{.kind = kind == "winner" ? Kind::kWinner : Kind::kTrial,
                 .workload = fields.at("workload"),
                 .target = fields.at("target"),
                 .cpu = fields.at("cpu"),
                 .threads = fields.at("threads"),
                 .name = fields.value("name", ""),
                 .algorithm = fields.at("algorithm"),
                 .knobs = fields.at("knobs"),
                 .trace = fields.value("trace", ""),
                 .failure = fields.value("failure", ""),
                 .id = fields.value("id", ""),
                 .replaces = fields.value("replaces", std::vector<std::string>()),
                 .line = line};
  if (entry.failure.empty()) {
    entry.seconds = fields.at("seconds");
    entry.ratio = fields.at("ratio");
  }
  const bool is_known = kind == "trial" || (kind == "winner" && entry.failure.empty());
  if (version < 1 || !is_known || !(entry.ratio > 0) || entry.threads < 1) return std::nullopt;
  return entry;
} catch (const Json::exception&) {
  return std::nullopt;
}

[[noreturn]] void fail(std::string_view action, const fs::path& path, int code) {
  throw error("cannot {} the tuning log {}: {}", action, quote(path.string()), std::generic_category().message(code))
      .help(action == "read" ? "give the file that `kiln tune --tuning-log` wrote"
                             : "choose a file in a folder that exists, has room and that you may write to");
}

void require_regular_file(std::string_view action, const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::is_directory(status)) fail(action, path, EISDIR);
  if (fs::exists(status) && !fs::is_regular_file(status))
    throw error("cannot {} the tuning log {}: it is not a regular file", action, quote(path.string()));
}

class LockedFile {
 public:
  explicit LockedFile(const fs::path& path)
      : path_(path), file_(open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    if (file_ < 0) fail("write", path, errno);
    while (flock(file_, LOCK_EX) != 0 && errno == EINTR) continue;
  }
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;
  ~LockedFile() { close(file_); }

  /// Ends the last line if it lacks only its newline, and removes it if a writer died in it.
  void mend() const {
    off_t start = lseek(file_, 0, SEEK_END);
    std::string tail;
    for (char letter = 0; start > 0 && pread(file_, &letter, 1, start - 1) == 1 && letter != '\n'; --start)
      tail += letter;
    std::ranges::reverse(tail);
    if (tail.empty()) return;
    if (Json::accept(tail) || !tail.starts_with('{') || ftruncate(file_, start) != 0) append("\n");
  }

  void append(std::string_view text) const {
    while (!text.empty()) {
      const ssize_t written = write(file_, text.data(), text.size());
      if (written < 0 && errno == EINTR) continue;
      if (written <= 0) fail("write", path_, written < 0 ? errno : ENOSPC);
      text.remove_prefix(written);
    }
  }

 private:
  fs::path path_;
  int file_;
};

}  // namespace

std::vector<LogEntry> read_tuning_log(const fs::path& path, const Warn& warn) {
  require_regular_file("read", path);
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("read", path, errno);
  std::vector<LogEntry> entries;
  std::vector<int> damaged;
  bool looks_like_a_log = true, is_torn = false;
  int line = 0;
  for (std::string text; std::getline(file, text);) {
    ++line;
    if (text.find_first_not_of(" \t\r") == std::string::npos) continue;
    std::optional<LogEntry> entry = parse_entry(text, path, line);
    if (!entry) {
      looks_like_a_log &= (text.starts_with(kOpening) || kOpening.starts_with(text)) && !Json::accept(text);
      damaged.push_back(line);
      is_torn = file.eof() && text.starts_with('{') && !Json::accept(text);
      // `cat` joins one log's torn end to the next one's first line.
      const size_t restart = text.rfind(kOpening);
      if (restart != std::string::npos && restart > 0) entry = parse_entry(text.substr(restart), path, line);
    }
    if (entry) entries.push_back(std::move(*entry));
  }
  if (entries.empty() && !looks_like_a_log) {
    throw error("{} is not a tuning log: none of its lines is an entry", quote(path.string()))
        .help("give the file that `kiln tune --tuning-log` wrote, or to start a log, a name that is not taken");
  }

  if (is_torn) damaged.pop_back();
  for (size_t i = 0; i < std::min(damaged.size(), kMostLinesNamed); ++i)
    warn(fmt::format("{}:{}: skipped a line that is not a complete entry", path.string(), damaged[i]));
  if (damaged.size() > kMostLinesNamed)
    warn(fmt::format("{}: skipped {} more such lines", path.string(), damaged.size() - kMostLinesNamed));
  if (is_torn) warn(fmt::format("{}:{}: skipped the last line, which is torn", path.string(), line));
  return entries;
}

std::map<std::string, std::vector<const LogEntry*>> standing_winners(std::span<const LogEntry> entries) {
  std::set<std::string> replaced;
  for (const LogEntry& entry : entries) replaced.insert(entry.replaces.begin(), entry.replaces.end());
  std::map<std::string, std::vector<const LogEntry*>> winners;
  for (const LogEntry& entry : entries) {
    if (entry.kind == Kind::kWinner && !replaced.contains(entry.id)) winners[entry.workload].push_back(&entry);
  }
  for (auto& [workload, rivals] : winners)
    std::ranges::sort(rivals, {}, [](const LogEntry* entry) { return std::tie(entry->ratio, entry->id); });
  return winners;
}

void append_to_tuning_log(const fs::path& path, std::span<const LogEntry> entries) {
  require_regular_file("write", path);
  std::string text;
  for (const LogEntry& entry : entries) text += line_of(entry);
  const LockedFile file(path);
  file.mend();
  file.append(text);
}

size_t merge_tuning_logs(const fs::path& log, std::span<const fs::path> sources, const Warn& warn) {
  std::unordered_set<std::string> lines;
  if (std::error_code ignored; fs::exists(log, ignored)) {
    for (const LogEntry& entry : read_tuning_log(log, warn)) lines.insert(line_of(entry));
  }
  std::vector<LogEntry> added;
  for (const fs::path& source : sources) {
    for (LogEntry& entry : read_tuning_log(source, warn)) {
      if (lines.insert(line_of(entry)).second) added.push_back(std::move(entry));
    }
  }
  append_to_tuning_log(log, added);
  return added.size();
}

}  // namespace kiln
