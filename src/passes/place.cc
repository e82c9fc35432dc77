// Decides where each value lives, so that moving data takes no kernel.
//
// A backward sweep has kernels write straight into the concatenation or transpose that follows them (`claim`):
//
//   c = concat(relu(x), tanh(y))   =>   relu writes the first part of c's storage, and tanh the second
//
// A forward sweep (`emit`) turns every other view into an offset and strides in its operand's storage, the base. It
// adds a copy only where a reader needs an order that strides cannot give it.
//
// A state that is `concat(past, new)` lies in a base whose growing axis may be longer than its own. In a step the past
// is there already, so its copy has no elements, and only `new` is written.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/op.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/transfer.h"
#include "ir/rewrite.h"
#include "passes/gpu/choose.h"
#include "passes/gpu/transfers.h"
#include "passes/kernel_call.h"
#include "passes/passes.h"
#include "passes/state.h"

namespace kiln {
namespace {

bool is_host(const Binding& call) { return call.op->fusion_class == Fusion::kHost && !call.is("kernel"); }

bool is_dense(const Shape& shape, const Shape& strides) {
  const Shape dense = dense_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!shape[axis].is(1) && strides[axis] != dense[axis]) return false;
  }
  return true;
}

bool has_contiguous_rows(const Shape& shape, const Shape& strides) {
  return shape.empty() || shape.back().is(1) || strides.back().is(1);
}

const Binding* anchor_of(const Binding& kernel) {
  const Binding& call = main_call(kernel);
  return call.op->fusion_class == Fusion::kAnchor ? &call : nullptr;
}

/// A kernel that transposes as it writes reads each large operand across its lines, and the caches hold few of those.
bool can_transpose(const Binding& kernel) {
  constexpr int64_t kLarge = 4096, kMostLargeOperands = 3;
  const auto is_large = [](const Expr& arg) { return volume(arg.shape()).value_or(kLarge) >= kLarge; };
  return anchor_of(kernel) == nullptr && std::ranges::count_if(kernel.args, is_large) <= kMostLargeOperands;
}

/// Whether the kernel's heavy operator loads vectors along the last axis of this argument.
bool needs_contiguous_rows(const Binding& kernel, size_t argument) {
  const Binding* anchor = anchor_of(kernel);
  if (anchor != nullptr && anchor->is("attention"))
    return std::ranges::count(anchor->args, kernel.bodies[0]->params[argument]) > 0 &&
           kernel.args[argument].rank() == 4;
  if (anchor == nullptr || anchor->args[0] != kernel.bodies[0]->params[argument]) return false;
  if (anchor->is("matmul") || anchor->is("integer_matmul") || anchor->is("reduce") || anchor->is("softmax"))
    return false;
  if (anchor->is("quantization_grid")) return false;
  // A first convolution reads its few planes as they are.
  constexpr int64_t kFewChannels = 16;
  const bool convolves = anchor->is("conv") || anchor->is("integer_conv");
  return !convolves || anchor->attrs.as<ConvAttrs>().groups > 1 || anchor->args[0].dim(-1).value_or(0) > kFewChannels;
}

class Placer {
 public:
  Placer(const Function& function, bool use_views, Placements& placements, std::unordered_set<Expr>& on_gpu)
      : source_(function),
        use_views_(use_views),
        placements_(placements),
        on_gpu_(on_gpu),
        uses_(count_uses(function)) {}

  Function run(std::span<const State> states = {}) {
    index_calls();
    growing_ = placements_with_room(source_, states);
    placements_.insert(growing_.begin(), growing_.end());
    for (size_t position = calls_.size(); position-- > 0;) claim_operands(position);
    placed_.params = source_.params;
    for (Binding& call : calls_) emit(std::move(call));
    for (const Expr& result : source_.results) placed_.results.push_back(leaving(result));
    return std::move(placed_);
  }

 private:
  void index_calls() {
    size_t last_definition = 0;
    for (const Binding& call : source_.bindings) {
      calls_.push_back(needs_kernel(call) ? make_kernel({call}) : call);
      for (const Expr& result : call.results) position_[result] = calls_.size() - 1;
      if (is_host(call)) wanted_dense_.insert(call.args.begin(), call.args.end());
      if (is_host(call) && !call.is("guard") && !is_transfer(call)) last_definition = calls_.size();
      sizes_known_from_.push_back(last_definition);
    }
    wanted_dense_.insert(source_.results.begin(), source_.results.end());
  }

  [[nodiscard]] Placement placement_of(const Expr& value) const {
    const auto found = placements_.find(value);
    return found != placements_.end() ? found->second : Placement{value, {0, dense_strides(value.shape())}};
  }

  /// Where the operand of a transpose or reshape must lie, for its result to lie at `view`.
  static std::optional<View> operand_view(const Binding& call, const View& view) {
    if (call.is("transpose")) {
      return View{view.offset, permute(view.strides, inverse_permutation(call.attrs.as<TransposeAttrs>().perm))};
    }
    if (!call.is("reshape")) return std::nullopt;
    const Binding back{
        .op = call.op, .args = call.results, .attrs = ShapeAttrs{.shape = call.args[0].shape()}, .results = call.args};
    return call.op->view_rule(back, view);
  }

  /// Has `value` made at `wanted`, if whatever makes it can write there.
  bool claim(Expr value, Placement wanted) {
    Placements chain;
    const bool is_sized_at_once = is_static(wanted.base.shape()) || !position_.contains(wanted.base);
    const size_t earliest = is_sized_at_once ? 0 : sizes_known_from_[position_.at(wanted.base)];
    while (true) {
      const auto position = position_.find(value);
      if (position == position_.end() || position->second < earliest) return false;
      if (placements_.contains(value) || bases_.contains(value) || wanted_dense_.contains(value)) return false;
      chain[value] = wanted;
      const Binding& maker = calls_[position->second];
      if (maker.is("concat") || maker.is("kernel")) {
        const bool writes_any_way = maker.is("kernel") && can_transpose(maker) && uses_.at(value) == 1;
        if (!writes_any_way && !has_contiguous_rows(value.shape(), wanted.view.strides)) return false;
        break;
      }
      const std::optional<View> view = operand_view(maker, wanted.view);
      if (!view) return false;
      value = maker.args[0];
      wanted.view = *view;
    }
    for (const auto& link : chain) claimed_.insert(link.first);
    placements_.merge(chain);
    bases_.insert(wanted.base);
    return true;
  }

  [[nodiscard]] std::vector<Placement> slots_of(const Binding& concat) const {
    const int axis = concat.attrs.as<AxisAttrs>().axis;
    std::vector<Placement> slots;
    Placement next = placement_of(concat.result());
    for (const Expr& part : concat.args) {
      slots.push_back(next);
      next.view.offset = next.view.offset + part.dim(axis) * next.view.strides[axis];
    }
    return slots;
  }

  void claim_operands(size_t position) {
    if (!use_views_) return;
    const Binding& call = calls_[position];
    if (call.is("concat")) {
      const std::vector<Placement> slots = slots_of(call);
      for (size_t i = 0; i < slots.size(); ++i) claim(call.args[i], slots[i]);
      return;
    }
    if (!call.op->view_rule || claimed_.contains(call.result())) return;
    const Expr& operand = call.args[0];
    if (call.is("transpose") &&
        (wanted_dense_.contains(call.result()) || unviewable_transposes_.contains(call.result()))) {
      const Placement own = placement_of(call.result());
      if (claim(operand, {own.base, *operand_view(call, own.view)})) claimed_.insert(call.result());
    }
    if (call.is("reshape") && position_.contains(operand)) {
      const Binding& maker = calls_[position_.at(operand)];
      if (!maker.is("transpose")) return;
      const auto view = maker.op->view_rule(maker, {0, dense_strides(maker.args[0].shape())});
      if (wanted_dense_.contains(call.result()) || !view || !call.op->view_rule(call, *view))
        unviewable_transposes_.insert(operand);
    }
  }

  /// A kernel that only moves data, within the space of its result.
  [[nodiscard]] Binding moving_kernel(const Binding& call) const {
    Binding kernel = make_kernel({call});
    if (on_gpu_.contains(call.result())) mark_for_gpu(kernel);
    return kernel;
  }

  /// The copy lies in the space of `neighbour`, since a constant has none.
  Expr copy(const Expr& value, Span span, const Expr& neighbour) {
    if (span.empty() && spans_.contains(value)) span = spans_.at(value);
    Expr result = Expr::variable(value.type(), value.name());
    if (on_gpu_.contains(neighbour)) on_gpu_.insert(result);
    placed_.bindings.push_back(
        moving_kernel({.op = &Op::get("copy"), .args = {value}, .results = {result}, .span = span}));
    return result;
  }

  Expr dense(const Expr& value, const Span& span) {
    if (is_dense(value.shape(), placement_of(value).view.strides)) return value;
    if (!dense_copies_.contains(value)) dense_copies_[value] = copy(value, span, value);
    return dense_copies_.at(value);
  }

  /// Only a state itself may leave in a base with room.
  Expr leaving(const Expr& result) {
    if (growing_.contains(result)) return result;
    const bool has_room = !growing_.empty() && mentions(volume(placement_of(result).base.shape()), room_symbol());
    return has_room ? copy(result, {}, result) : dense(result, {});
  }

  /// The part of a state's past that has to be copied: all of it in a plain run, and none in a step.
  Expr missing_past(const Binding& concat) {
    const Expr& past = concat.args[0];
    const int axis = concat.attrs.as<AxisAttrs>().axis;
    SliceAttrs attrs;
    attrs.starts = Shape(past.rank(), 0);
    attrs.steps = Shape(past.rank(), 1);
    attrs.sizes = past.shape();
    attrs.sizes[axis] = select(equal(room_symbol(), 0), past.dim(axis), 0);
    Expr missing = Expr::variable({past.dtype(), attrs.sizes});
    emit({.op = &Op::get("slice"), .args = {past}, .attrs = attrs, .results = {missing}, .span = concat.span});
    return missing;
  }

  void emit_concat(Binding& call) {
    const std::vector<Placement> slots = slots_of(call);
    if (growing_.contains(call.result())) call.args[0] = missing_past(call);
    for (size_t i = 0; i < slots.size(); ++i) {
      const Placement actual = placement_of(call.args[i]);
      if (actual.base == slots[i].base && actual.view == slots[i].view) continue;
      call.args[i] = copy(call.args[i], call.span, call.result());
      placements_[call.args[i]] = slots[i];
    }
  }

  void emit_view(Binding& call) {
    std::optional<View> view = call.op->view_rule(call, placement_of(call.args[0]).view);
    if (!view) {
      call.args[0] = dense(call.args[0], call.span);
      view = call.op->view_rule(call, placement_of(call.args[0]).view);
    }
    if (view && use_views_) {
      placements_[call.result()] = {placement_of(call.args[0]).base, *view};
    } else {
      call = moving_kernel(call);
    }
  }

  void emit(Binding call) {
    if (call.is("kernel")) {
      for (size_t i = 0; i < call.args.size(); ++i) {
        if (has_contiguous_rows(call.args[i].shape(), placement_of(call.args[i]).view.strides)) continue;
        if (needs_contiguous_rows(call, i)) call.args[i] = dense(call.args[i], call.span);
      }
    } else if (is_host(call)) {
      for (Expr& arg : call.args) {
        arg = dense(arg, call.span);
        // A body takes its parameters for bases, and a GPU's kernels count on those being aligned.
        if (!call.bodies.empty() && on_gpu_.contains(arg) && !placement_of(arg).view.offset.is(0))
          arg = copy(arg, call.span, arg);
      }
      for (FunctionPtr& body : call.bodies)
        body = std::make_shared<const Function>(Placer(*body, use_views_, placements_, on_gpu_).run());
    } else if (call.is("concat")) {
      emit_concat(call);
    } else if (!claimed_.contains(call.result())) {
      emit_view(call);
    }
    for (const Expr& result : call.results) spans_[result] = call.span;
    placed_.bindings.push_back(std::move(call));
  }

  const Function& source_;
  bool use_views_;
  Placements& placements_;
  std::unordered_set<Expr>& on_gpu_;
  std::unordered_map<Expr, int> uses_;
  std::vector<Binding> calls_;
  std::unordered_map<Expr, size_t> position_;
  /// For each call, the first position at which every symbol that it can mention is defined.
  std::vector<size_t> sizes_known_from_;
  /// Results, and operands of host operators, which take no strides.
  std::unordered_set<Expr> wanted_dense_;
  /// Those whose strides the reshape after them cannot work with, so that they should be written in their new order.
  std::unordered_set<Expr> unviewable_transposes_;
  /// Values whose place the backward sweep has fixed, and values that others have been placed in.
  std::unordered_set<Expr> claimed_, bases_;
  /// The states whose bases have room.
  Placements growing_;
  std::unordered_map<Expr, Expr> dense_copies_;
  std::unordered_map<Expr, Span> spans_;
  Function placed_;
};

}  // namespace

PlacedFunction place(const Function& function, bool use_views, const Target& target) {
  return place(function, use_views, target, {});
}

PlacedFunction place(const Function& function, bool use_views, const Target& target, std::span<const State> states) {
  if (!use_views || target.has_gpu()) states = {};
  PlacedFunction placed;
  const auto run = [&](const Function& source) {
    return Placer(source, use_views, placed.placements, placed.on_gpu).run(states);
  };
  placed.function = target.has_gpu() ? run(insert_transfers(function, placed.on_gpu)) : run(function);
  return placed;
}

}  // namespace kiln
