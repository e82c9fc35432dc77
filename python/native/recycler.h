#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace kiln::python {

/// Memory for large outputs. The system allocator would unmap it whenever an array dies, and the next run would pay a
/// fault for every page, so a few blocks are kept. Not thread-safe: the GIL guards it.
class Recycler : public std::enable_shared_from_this<Recycler> {
 public:
  /// Smaller arrays are recycled by malloc.
  static constexpr size_t kSmallest = size_t{32} << 10;

  struct Unmap {
    size_t size;
    void operator()(void* data) const;
  };
  using Block = std::unique_ptr<void, Unmap>;

  /// Gives its block back when it is destroyed, if the recycler still exists.
  struct Loan {
    Block block;
    std::weak_ptr<Recycler> lender;
    ~Loan();
  };

  explicit Recycler(size_t most_kept) : most_kept_(most_kept) { idle_.reserve(most_kept + 1); }

  std::unique_ptr<Loan> lend(size_t bytes);

 private:
  size_t most_kept_;
  /// The oldest first.
  std::vector<Block> idle_;
};

}  // namespace kiln::python
