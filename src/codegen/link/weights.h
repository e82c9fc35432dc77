#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "codegen/kernel.h"
#include "support/output_file.h"

namespace kiln {

/// What the host program calls the start of the weights. The linkers for Mach-O and WebAssembly define that name
/// themselves.
inline const char* weight_symbol(const Target& target) {
  if (target.platform().system == System::kWeb) return "__stack_high";
  return target.platform().system == System::kMacOs ? "\1section$start$__WEIGHTS$__weights" : "kiln_weights";
}

/// Lays out a library's weights in the order in which they are added. Equal ones are stored once, whichever kernel or
/// version they come from.
class Weights {
 public:
  /// These give the offset, a multiple of 64.
  int64_t add(const Expr& constant);
  int64_t add(const PackedWeights& packed);
  /// Leaves room to read an element of an empty tensor at the end.
  [[nodiscard]] int64_t size() const;
  [[nodiscard]] size_t count() const { return entries_.size(); }
  /// Equal for constants with equal bytes.
  size_t content_id(const Expr& constant);

  /// Packs on every CPU, holding one tensor in memory on each. `on_progress` is told how many of `count` are done.
  void write(const OutputFile& file, int64_t start, const std::function<void(size_t)>& on_progress) const;

 private:
  struct Entry {
    /// With no `write`, the source as it is.
    PackedWeights weights;
    int64_t offset;
  };

  int64_t find_or_append(std::string arrangement, const PackedWeights& weights);

  std::vector<Entry> entries_;
  std::map<std::pair<size_t, std::string>, int64_t> offsets_;
  std::unordered_map<Expr, size_t> content_ids_;
  std::unordered_multimap<uint64_t, Expr> contents_by_hash_;
  int64_t end_ = 0;
};

}  // namespace kiln
