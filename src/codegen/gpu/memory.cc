#include "codegen/gpu/memory.h"

#include <algorithm>

#include "codegen/gpu/loops.h"
#include "schedule/check.h"

namespace kiln::gpu {
namespace {

namespace hi = Halide::Internal;

constexpr const char* kSmallerTile = "compute it inside a loop further in, or make its tile smaller";

const Step& placement_of(const std::string& stage, const std::vector<Step>& steps) {
  const Step* found = find_placement(stage, steps);
  ensure(found != nullptr, "a stage that is computed whole has been allocated");
  return *found;
}

class ArrayCollector : public hi::IRMutator {
 public:
  ArrayCollector(Entry& entry, const std::vector<Step>& steps) : entry_(entry), steps_(steps) {}

  std::vector<Array> spread;

 private:
  using IRMutator::visit;
  hi::Stmt visit(const hi::For* loop) override {
    const hi::ScopedValue<bool> inside(is_in_thread_, is_in_thread_ || loop->for_type == hi::ForType::GPUThread);
    return IRMutator::visit(loop);
  }
  hi::Stmt visit(const hi::ProducerConsumer* node) override { return mutate(node->body); }
  hi::Stmt visit(const hi::Allocate* allocation) override {
    const std::string& name = allocation->name;
    std::vector<Array>& arrays = is_in_thread_ || !has_thread_loop(allocation->body) ? entry_.local
                                 : wants_registers(name)                             ? spread
                                                                                     : entry_.shared;
    // Unrolling repeats an allocation. The copies are never live together, so they share one array.
    auto array = std::ranges::find(arrays, name, &Array::name);
    if (array == arrays.end()) array = arrays.insert(array, {name, allocation->type});
    array->size = std::max(array->size, size_of(*allocation));
    return mutate(allocation->body);
  }

  [[nodiscard]] bool wants_registers(const std::string& stage) const {
    return std::ranges::any_of(steps_, [&](const Step& step) {
      return step.stage == stage && step.kind == Step::Kind::kStoreIn && step.names[0] == "registers";
    });
  }

  [[nodiscard]] int64_t size_of(const hi::Allocate& allocation) const {
    int64_t size = 1;
    for (const Value& extent : allocation.extents) {
      const Value bound = hi::find_constant_bound(extent, hi::Direction::Upper);
      const auto most = bound.defined() ? hi::as_const_int(bound) : std::nullopt;
      if (!most) {
        throw step_error(placement_of(allocation.name, steps_),
                         fmt::format("the size of {} has no bound, so a GPU cannot keep it on chip", allocation.name))
            .help("compute it inside a loop further in, or whole");
      }
      size = std::min(size * std::max<int64_t>(*most, 1), Dim::kMaxExtent);
    }
    return size;
  }

  Entry& entry_;
  const std::vector<Step>& steps_;
  bool is_in_thread_ = false;
};

class LocalCollector : public hi::IRMutator {
 public:
  explicit LocalCollector(std::vector<Array>& local) : local_(local) {}

 private:
  using IRMutator::visit;
  hi::Stmt visit(const hi::Allocate* allocation) override {
    local_.push_back({allocation->name, allocation->type, allocation->constant_allocation_size()});
    return mutate(allocation->body);
  }
  hi::Stmt visit(const hi::Free*) override { return hi::Evaluate::make(0); }

  std::vector<Array>& local_;
};

void check_total(const std::vector<Array>& arrays, int64_t limit, const char* holder, const std::vector<Step>& steps) {
  const auto bytes_of = [](const Array& array) { return (array.size * array.type.bytes() + 15) / 16 * 16; };
  int64_t total = 0;
  for (const Array& array : arrays) total += bytes_of(array);
  if (total <= limit) return;
  const Array& largest = *std::ranges::max_element(arrays, {}, bytes_of);
  throw step_error(placement_of(largest.name, steps), fmt::format("{} would hold {} bytes, and its limit is {}", holder,
                                                                  with_separators(total), with_separators(limit)))
      .note(fmt::format("the tile of {} takes {} of them", largest.name, with_separators(bytes_of(largest))))
      .help(kSmallerTile);
}

}  // namespace

std::vector<Array> assign_memory(Entry& entry, const std::vector<Step>& steps) {
  ArrayCollector collector(entry, steps);
  entry.body = collector.mutate(entry.body);
  return std::move(collector.spread);
}

void make_allocations_local(Entry& entry) { entry.body = LocalCollector(entry.local).mutate(entry.body); }

void check_memory(const Entry& entry, const std::vector<Step>& steps) {
  check_total(entry.shared, kMostSharedBytes, "a block's shared memory", steps);
  check_total(entry.local, kMostLocalBytes, "a thread's own memory", steps);
}

}  // namespace kiln::gpu
