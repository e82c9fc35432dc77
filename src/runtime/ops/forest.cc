#include <algorithm>

#include "runtime/host_interface.h"

namespace kiln::runtime {
namespace {

/// Trees that are walked side by side, so that the wait for one's next node is spent on the others.
constexpr int64_t kLanes = 8;
/// Rows that pass through a group of trees while its nodes are in the cache.
constexpr int64_t kBlock = 128;
constexpr int64_t kCyclesPerWalk = 60;

/// Every index is clamped and every step goes forwards, so no table can make a walk stray or go on for ever.
template <typename T>
class Forest {
 public:
  explicit Forest(const OpCall& call)
      : roots_(call.inputs[1].as<uint32_t>()),
        branches_(call.inputs[2].as<Branch>()),
        bounds_(call.inputs[3].as<Bounds>()),
        starts_(call.inputs[4].as<uint32_t>()),
        targets_(call.inputs[5].as<uint32_t>()),
        weights_(call.inputs[6].as<T>()),
        branch_count_(call.inputs[2].shape[0]),
        vote_count_(call.inputs[6].shape[0]),
        last_feature_(call.inputs[0].shape[1] - 1),
        last_leaf_(call.inputs[4].shape[0] - 2),
        last_target_(call.integers[0] - 1),
        direction_(call.integers[1]) {}

  /// For a minimum or a maximum, a score is NaN until it has a weight.
  [[nodiscard]] T blank() const { return direction_ == 0 ? 0 : static_cast<T>(__builtin_nan("")); }

  void add_trees(int64_t first, int64_t count, const T* row, T* scores) const {
    uint32_t nodes[kLanes];
    for (int64_t lane = 0; lane < kLanes; ++lane) nodes[lane] = lane < count ? roots_[first + lane] : branch_count_;
    if (count == 1) {
      while (nodes[0] < branch_count_) nodes[0] = next(nodes[0], row);
    }
    for (bool walks = count > 1 && branch_count_ > 0; walks;) {
      walks = false;
#pragma clang loop unroll(full)
      for (uint32_t& node : nodes) {
        // A lane that has reached its leaf stays there, with no jump that could be mispredicted.
        const uint32_t after = next(std::min(node, branch_count_ - 1), row);
        const uint32_t moves = -static_cast<uint32_t>(node < branch_count_);
        node ^= (node ^ after) & moves;
        walks |= node < branch_count_;
      }
    }
    for (int64_t lane = 0; lane < count; ++lane) add_leaf(std::min(nodes[lane] - branch_count_, last_leaf_), scores);
  }

 private:
  struct Branch {
    uint32_t feature, next[3];
  };
  struct Bounds {
    T low, high;
  };

  uint32_t next(uint32_t node, const T* row) const {
    const Branch& branch = branches_[node];
    const T x = row[std::min(branch.feature, last_feature_)];
    const int way = (static_cast<int>(x >= bounds_[node].low) & static_cast<int>(x <= bounds_[node].high)) +
                    2 * static_cast<int>(__builtin_isnan(x));
    return std::max(branch.next[way], node + 1);
  }

  void add_leaf(uint32_t leaf, T* scores) const {
    for (uint32_t vote = starts_[leaf], end = std::min(starts_[leaf + 1], vote_count_); vote < end; ++vote) {
      T& score = scores[std::min(targets_[vote], last_target_)];
      const T weight = weights_[vote];
      if (direction_ == 0) {
        score += weight;
      } else if (!(direction_ > 0 ? score >= weight : score <= weight)) {
        score = weight;
      }
    }
  }

  const uint32_t* roots_;
  const Branch* branches_;
  const Bounds* bounds_;
  const uint32_t *starts_, *targets_;
  const T* weights_;
  uint32_t branch_count_, vote_count_, last_feature_, last_leaf_, last_target_;
  /// 0 for a sum, 1 for a maximum and -1 for a minimum.
  int64_t direction_;
};

/// Each sum is in the order of the trees, whatever the threads, since a tie between classes turns on its last bit.
template <typename T>
bool score_rows(OpCall& call) {
  const Tensor& x = call.inputs[0];
  const int64_t rows = x.shape[0], features = x.shape[1], trees = call.inputs[1].shape[0], targets = call.integers[0];
  T* const scores = call.result<T>(0, {rows, targets});
  if (scores == nullptr) return false;
  if (rows == 0) return true;
  const Forest<T> forest(call);
  const int parts = call.parts_for(rows, rows * trees * kCyclesPerWalk);
  const int64_t block = std::min(kBlock, (rows + parts - 1) / parts);
  call.in_parts(parts, (rows + block - 1) / block, [&](int /*part*/, int64_t index) {
    const int64_t begin = index * block, end = std::min(rows, begin + block);
    std::fill(scores + begin * targets, scores + end * targets, forest.blank());
    for (int64_t tree = 0; tree < trees; tree += kLanes) {
      for (int64_t row = begin; row < end; ++row)
        forest.add_trees(tree, std::min(kLanes, trees - tree), x.as<T>() + row * features, scores + row * targets);
    }
    if (forest.blank() == 0) return;
    std::replace_if(
        scores + begin * targets, scores + end * targets, [](T score) { return __builtin_isnan(score); }, 0);
  });
  return true;
}

}  // namespace

KILN_RUNTIME_OP(forest_f32) { return score_rows<float>(call); }
KILN_RUNTIME_OP(forest_f64) { return score_rows<double>(call); }

}  // namespace kiln::runtime
