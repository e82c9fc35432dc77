#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "codegen/library.h"

namespace kiln {

/// Lowers kernels with the schedules that a LibrarySpec chooses, and with the default where an optional one fails.
class ScheduleChooser {
 public:
  explicit ScheduleChooser(const LibrarySpec& spec) : spec_(spec) {}

  /// If an optional or automatic schedule fails only when it is compiled, the kernel gives no code, and must be lowered
  /// again.
  Kernel lower(const Binding& call, const Version& version);
  /// Whether that has happened since the last call.
  bool take_failures() { return std::exchange(has_failures_, false); }

 private:
  /// A workload, and a target's name.
  using Key = std::pair<std::string, std::string>;

  /// The largest kernel so far that reads some filters.
  struct Reader {
    int64_t flops = 0;
    PackedWeights filters;
    Trace layout;
  };

  Kernel lower_sharing_filters(const Binding& call, const Version& version);
  Kernel lower_by_default(const Binding& call, const Version& version);
  void drop(const Key& key, const Span& span, const Error& fault);

  const LibrarySpec& spec_;
  std::set<Key> dropped_;
  std::map<std::pair<const Version*, const void*>, Reader> readers_;
  /// By symbol, why no code could be made for an automatic schedule.
  std::map<std::string, std::string> refusals_;
  std::mutex mutex_;
  bool has_failures_ = false;
};

}  // namespace kiln
