#pragma once
// The file that `kiln tune` writes and `--tuning-log` reads. docs/reference/tuning-log.md describes the format.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace kiln {

inline constexpr int kTuningLogVersion = 1;

struct LogEntry {
  /// A trial is one measurement, and only informs later tuning. A winner has been confirmed, and is what compiles use.
  enum class Kind : uint8_t { kTrial, kWinner };

  Kind kind = Kind::kTrial;
  std::string workload, target, cpu;
  int threads = 0;
  /// For people.
  std::string name;
  std::string algorithm;
  std::map<std::string, int64_t> knobs;
  /// Empty in a winner that is the default.
  std::string trace;
  /// Its time, and that over the default's; or why it has none.
  double seconds = 0, ratio = 1;
  std::string failure;
  /// A winner names those that it was measured against and beat, so that the order of lines means nothing.
  std::string id;
  std::vector<std::string> replaces;
  /// Where it was read from.
  int line = 0;
};

using Warn = std::function<void(const std::string&)>;

/// Skips damaged lines with a warning. Throws an Error for a file that is missing, is no log, or has a newer version.
std::vector<LogEntry> read_tuning_log(const std::filesystem::path& path, const Warn& warn);

/// The winners that no other replaces, by workload, fastest first. The pointers are into `entries`.
std::map<std::string, std::vector<const LogEntry*>> standing_winners(std::span<const LogEntry> entries);

/// Makes the file if it is missing. Several processes may append to one log. Drops a torn last line first.
void append_to_tuning_log(const std::filesystem::path& path, std::span<const LogEntry> entries);

/// Appends to `log` the entries of `sources` that it lacks, and gives their number.
size_t merge_tuning_logs(const std::filesystem::path& log, std::span<const std::filesystem::path> sources,
                         const Warn& warn);

}  // namespace kiln
