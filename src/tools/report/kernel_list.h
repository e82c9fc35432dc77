#pragma once

#include <string>
#include <vector>

#include "driver/workloads.h"

namespace kiln {

/// A model's distinct kernels, as build_library would schedule them.
class KernelList {
 public:
  struct Entry {
    /// Counted from 1, in order of first use.
    int number = 0;
    std::string workload, target, name, result_type;
    /// The nodes of each of its uses.
    std::vector<Names> uses;
    /// Of all its uses, or 0 if that depends on the input.
    double flops = 0;
    Trace trace;
  };

  explicit KernelList(LibrarySpec spec);

  [[nodiscard]] const LibrarySpec& spec() const { return spec_; }
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  /// By its number, its workload, or the name of a node in it. Finding none is an Error.
  [[nodiscard]] std::vector<const Entry*> find(const std::string& name) const;

  [[nodiscard]] std::string show(const Entry& entry, KernelView view) const;
  [[nodiscard]] Names algorithms(const Entry& entry) const;
  /// The entry as part of a schedule file; `explained` adds its compute and its loops as comments.
  [[nodiscard]] std::string schedule_text(const Entry& entry, bool explained) const;

 private:
  LibrarySpec spec_;
  std::vector<Workload> workloads_;
  std::vector<Entry> entries_;
};

}  // namespace kiln
