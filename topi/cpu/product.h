#pragma once
// The numbers that a template multiplies, so that one template serves floats and integers.
//
// An integer instruction adds to each int32 lane the products of a *word* of neighbouring inputs with a word of
// weights. So a sum keeps the same register tile, and its domain gains a last axis: the "member" of the word. A float
// is a word of one member, and has no such axis.

#include <string>
#include <vector>

#include "topi/cpu/panels.h"

namespace kiln::topi {

struct Arithmetic {
  /// Elements in a word.
  int64_t members = 1;
  DType input = DType::kF32, weight = DType::kF32, sum = DType::kF32;
  /// Those that fit the registers.
  std::vector<Tile> tiles;
};

/// An axis of a reduction, dealt into words. A last word that would overrun is moved back, and the weights of the
/// elements that it repeats are zeros.
struct Words {
  int64_t elements, members;

  [[nodiscard]] int64_t count() const { return ceil_divide(elements, members); }
  [[nodiscard]] Value element(const Value& word, const Value& member) const;
  /// For each member of each word, the element whose weight goes there, or kNoWeight.
  [[nodiscard]] Ints weighted_elements() const;
};

/// The operands of a convolution or a matrix product whose operand 1 is constant. As it stands, for float32.
class Product {
 public:
  explicit Product(FusedCall& call) : Product(call, {.tiles = possible_tiles(call.target())}) {}
  Product(const Product&) = delete;
  Product& operator=(const Product&) = delete;
  virtual ~Product() = default;

  [[nodiscard]] const Arithmetic& arithmetic() const { return arithmetic_; }
  /// How many elements of the input to convert at once.
  [[nodiscard]] int64_t input_lanes() const { return call_.target().vector_bytes() / byte_size(arithmetic_.input); }
  /// A sum's domain, given that of its words.
  [[nodiscard]] Axes with_members(Axes domain) const;
  [[nodiscard]] Value member_of(const Indices& step) const { return arithmetic_.members > 1 ? step.back() : Value(0); }
  /// One of the arithmetic's tiles as the stages should divide it.
  [[nodiscard]] virtual Tile staged(const Tile& tile) const { return tile; }

  /// An element of the input as the instruction takes it.
  [[nodiscard]] virtual Value converted(const Value& element) const { return element; }
  /// What stands for the padding among those.
  [[nodiscard]] virtual Value padding() const { return 0.0F; }
  /// A converted element where `inside` holds, and else the padding.
  [[nodiscard]] virtual Value padded(const Value& converted, const Value& inside) const;

  /// Packs the weights as [group and panel, word, position, member].
  virtual void pack(const WeightLayout& layout);
  /// Gives their transform, as [panel, point, word, position, member].
  void pack_transformed(const WeightLayout& layout, runtime::WeightTransform transform, const Columns& columns);
  [[nodiscard]] const std::string& weight_buffer() const { return weight_buffer_; }
  [[nodiscard]] int64_t panel_size() const { return volume(weights_.shape()).value() / weights_.dim(0).value(); }

  /// A converted element times a member of the word of weights at `at`.
  [[nodiscard]] Value term(const Value& converted, Indices at, const Value& member) const;
  /// The operator's result, given the sum of the terms of a position of a panel.
  [[nodiscard]] virtual Value result(const Value& sum, const Value& /*panel*/, const Value& /*position*/) const {
    return sum;
  }

 protected:
  Product(FusedCall& call, Arithmetic arithmetic) : call_(call), arithmetic_(std::move(arithmetic)) {}
  [[nodiscard]] FusedCall& call() const { return call_; }
  [[nodiscard]] Ints packed_shape(const WeightLayout& layout) const;
  /// Takes the pipeline's last input.
  void set_weights(Tensor weights);

 private:
  FusedCall& call_;
  Arithmetic arithmetic_;
  Tensor weights_;
  std::string weight_buffer_;
};

}  // namespace kiln::topi
