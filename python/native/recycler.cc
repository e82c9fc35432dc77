#include "recycler.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <iterator>
#include <new>
#include <utility>

namespace kiln::python {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

Recycler::Block map_block(size_t bytes) {
  // Rounding up by as much as an eighth lets outputs whose sizes vary a little share blocks.
  const bool is_huge = bytes >= kHugePage / 2;
  const size_t step = std::max(std::bit_floor(bytes) / 8, is_huge ? kHugePage : Recycler::kSmallest);
  const size_t size = (bytes + step - 1) / step * step;
  const size_t slack = is_huge ? kHugePage : 0;
  void* const mapping = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  if (!is_huge) return {mapping, {size}};
  const size_t lead = -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  std::byte* const data = static_cast<std::byte*>(mapping) + lead;
  if (lead != 0) munmap(mapping, lead);
  munmap(data + size, slack - lead);
  madvise(data, size, MADV_HUGEPAGE);
  return {data, {size}};
}

}  // namespace

void Recycler::Unmap::operator()(void* data) const { munmap(data, size); }

Recycler::Loan::~Loan() {
  const std::shared_ptr<Recycler> recycler = lender.lock();
  if (!recycler || !block) return;
  recycler->idle_.push_back(std::move(block));
  if (recycler->idle_.size() > recycler->most_kept_) recycler->idle_.erase(recycler->idle_.begin());
}

std::unique_ptr<Recycler::Loan> Recycler::lend(size_t bytes) {
  auto loan = std::make_unique<Loan>();
  loan->lender = weak_from_this();
  // The newest that fits is the likeliest to be in a cache still.
  const auto found = std::find_if(idle_.rbegin(), idle_.rend(), [&](const Block& block) {
    return bytes <= block.get_deleter().size && block.get_deleter().size <= 2 * bytes;
  });
  if (found == idle_.rend()) {
    loan->block = map_block(bytes);
  } else {
    loan->block = std::move(*found);
    idle_.erase(std::next(found).base());
  }
  return loan;
}

}  // namespace kiln::python
