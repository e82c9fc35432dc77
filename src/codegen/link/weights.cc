#include "codegen/link/weights.h"

#include <xxhash.h>

#include <cstring>
#include <memory>

#include "runtime/host_interface.h"
#include "support/parallel.h"

namespace kiln {
namespace {

using runtime::kAlignment;

struct alignas(kAlignment) CacheLine {
  std::byte bytes[kAlignment];
};

int64_t lines_in(size_t bytes) { return (static_cast<int64_t>(bytes) + kAlignment - 1) / kAlignment; }

bool same_bytes(std::span<const std::byte> a, std::span<const std::byte> b) {
  return a.size() == b.size() && (a.empty() || a.data() == b.data() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

}  // namespace

int64_t Weights::add(const Expr& constant) {
  return find_or_append("", {.source = constant, .size = constant.bytes().view.size()});
}

int64_t Weights::add(const PackedWeights& packed) {
  return find_or_append(fmt::format("{} {} {}", packed.source.type(), packed.size, packed.format), packed);
}

int64_t Weights::size() const { return end_ + kAlignment; }

size_t Weights::content_id(const Expr& constant) {
  const auto [entry, is_new] = content_ids_.try_emplace(constant, content_ids_.size());
  if (!is_new) return entry->second;
  const std::span<const std::byte> bytes = constant.bytes().view;
  const uint64_t hash = XXH3_64bits(bytes.data(), bytes.size());
  for (auto [other, end] = contents_by_hash_.equal_range(hash); other != end; ++other) {
    if (same_bytes(bytes, other->second.bytes().view)) return entry->second = content_ids_.at(other->second);
  }
  contents_by_hash_.emplace(hash, constant);
  return entry->second;
}

int64_t Weights::find_or_append(std::string arrangement, const PackedWeights& weights) {
  const auto [entry, is_new] = offsets_.try_emplace({content_id(weights.source), std::move(arrangement)}, end_);
  if (is_new) {
    entries_.push_back({weights, end_});
    end_ += lines_in(weights.size) * kAlignment;
  }
  return entry->second;
}

void Weights::write(const OutputFile& file, int64_t start, const std::function<void(size_t)>& on_progress) const {
  file.resize(start + size());
  const auto write_entry = [&](size_t index) {
    const auto& [weights, offset] = entries_[index];
    if (!weights.write) {
      file.write(start + offset, weights.source.bytes().view);
      return;
    }
    // Through a mapping of the file, a full disk would be a SIGBUS in place of an error.
    const auto lines = std::make_unique_for_overwrite<CacheLine[]>(lines_in(weights.size));
    auto* packed = reinterpret_cast<std::byte*>(lines.get());
    weights.write(packed);
    file.write(start + offset, {packed, weights.size});
  };
  run_in_parallel(entries_.size(), write_entry, on_progress);
}

}  // namespace kiln
