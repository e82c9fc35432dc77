#include "schedule/loop_nest.h"

#include <algorithm>
#include <cctype>

namespace kiln {
namespace {

using Kind = Step::Kind;
using Role = LoopNest::Role;

int64_t capped(int64_t count) { return std::min(count, Extent::kUnbounded); }

bool is_sequential(const LoopNest::Loop& loop) { return loop.role == Role::kReduction || loop.role == Role::kScatter; }

Error number_error(const Step& step, const std::string& message) {
  return step.source.line == 0 ? step_error(step, message)
                               : error_at(step.source, step.source.number_columns[0], message);
}

}  // namespace

Extent Extent::of(const Dim& size) {
  return {std::clamp<int64_t>(size.lower_bound(), 0, kUnbounded), size.is_static() ? capped(size.value()) : kUnbounded,
          size};
}

LoopNest::LoopNest(const StageDefinition& stage, bool initial, const std::vector<Extent>& extents)
    : label_(stage.name + (initial && stage.update ? ".initial" : "")), is_update_(stage.update && !initial) {
  const bool scatters = is_update_ && stage.kind == StageDefinition::Kind::kScatter;
  for (size_t i = 0; !scatters && i < stage.axes.size(); ++i) add_axis(stage.axes[i], extents[i], Role::kFree);
  if (!is_update_) return;
  // A scatter that has an ordered axis is a scan along it, and the rest of its domain is independent.
  const bool is_scan = scatters && stage.initial.defined() && std::ranges::any_of(stage.domain, &Axis::is_ordered);
  const Role role = !scatters ? Role::kReduction : stage.initial.defined() && !is_scan ? Role::kScatter : Role::kTiled;
  for (const Axis& axis : stage.domain)
    add_axis(axis, Extent::of(axis.extent), !axis.is_ordered ? role : is_scan ? Role::kScatter : Role::kOrdered);
}

void LoopNest::add_axis(const Axis& axis, const Extent& extent, Role role) {
  axes_.push_back(loops_.emplace_back(Loop{.name = axis.name, .extent = extent, .role = role, .id = next_id_++}));
}

size_t LoopNest::find(const Step& step, size_t name) const {
  const auto found = std::ranges::find(loops_, step.names[name], &Loop::name);
  if (found != loops_.end()) return found - loops_.begin();
  Names names;
  for (const Loop& loop : loops_) names.push_back(loop.name);
  throw step_error(step, fmt::format("the stage {} has no loop {}", label_, quote(step.names[name])), name)
      .help(names.empty() ? "it has no loops" : fmt::format("its loops here are {}", fmt::join(names, ", ")));
}

size_t LoopNest::find_unmarked(const Step& step, size_t name) const {
  const size_t position = find(step, name);
  if (const Step* earlier = loops_[position].marked) {
    throw step_error(step, fmt::format("the loop {} is already settled by `{}`", step.names[name], to_string(*earlier)),
                     name)
        .help("split and fuse a loop first, and then vectorize, unroll or parallelize each part once");
  }
  if (loops_[position].role == Role::kOrdered && step.kind != Kind::kUnroll) {
    throw step_error(
        step,
        fmt::format("the iterations of {} must run in order, as later ones overwrite earlier ones", step.names[name]),
        name)
        .help("unroll it, or leave it as it is");
  }
  return position;
}

void LoopNest::check_new_name(const Step& step, size_t name, const Names& retired) const {
  const std::string& text = step.names[name];
  const auto is_word_letter = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  if (text.empty() || std::isalpha(static_cast<unsigned char>(text.front())) == 0 ||
      !std::ranges::all_of(text, is_word_letter)) {
    throw step_error(step, fmt::format("{} cannot name a loop", quote(text)), name)
        .help("use letters, digits and underscores, and start with a letter");
  }
  if (std::ranges::count(loops_, text, &Loop::name) > std::ranges::count(retired, text)) {
    throw step_error(step, fmt::format("the stage {} already has a loop {}", label_, text), name)
        .help("choose another name");
  }
}

void LoopNest::choose_tail(Step& step, const Loop& whole) const {
  constexpr size_t kTail = 3;
  const int64_t factor = step.numbers[0];
  const std::optional<Dim>& size = whole.extent.exact;
  const bool divides = size && floor_mod(*size, factor).is(0);
  const bool may_shift = !is_update_ && whole.extent.least >= factor;
  std::string& tail = step.names[kTail];
  const auto refuse = [&](const std::string& reason) {
    return step_error(step, reason, kTail).help("write tail=guard, or leave the tail out");
  };
  if (tail == "auto") {
    tail = divides ? "none" : may_shift ? "shift" : "guard";
  } else if (tail == "none") {
    if (size && !divides)
      throw refuse(fmt::format("{} does not divide {}, the extent of {}", factor, *size, whole.name));
  } else if (tail == "shift") {
    if (is_update_) throw refuse("a shifted tail would update some elements twice");
    if (!may_shift)
      throw refuse(fmt::format("a shifted tail needs {} iterations, and {} may have only {}", factor, whole.name,
                               whole.extent.least));
  } else if (tail != "guard") {
    throw refuse(fmt::format("there is no tail {}; there are none, shift, guard and auto", quote(tail)));
  }
}

void LoopNest::split(Step& step) {
  const size_t position = find_unmarked(step, 0);
  const Loop whole = loops_[position];
  const int64_t factor = step.numbers[0];
  if (factor < 1 || factor > kLargestFactor) {
    throw number_error(step, fmt::format("cannot split by {}", factor))
        .help(fmt::format("give a factor from 1 to {}", with_separators(kLargestFactor)));
  }
  for (const size_t name : {1, 2}) check_new_name(step, name, {whole.name});
  if (step.names[1] == step.names[2]) throw step_error(step, "both parts have one name", 2).help("choose another name");
  choose_tail(step, whole);

  const auto pieces = [&](int64_t count) { return (count + factor - 1) / factor; };
  Extent count{pieces(whole.extent.least), whole.extent.is_bounded() ? pieces(whole.extent.most) : Extent::kUnbounded};
  if (whole.extent.exact) count.exact = ceil_div(*whole.extent.exact, factor);
  const Loop outer{.name = step.names[1], .extent = count, .role = whole.role, .id = next_id_++};
  const Loop inner{.name = step.names[2], .extent = Extent::of(factor), .role = whole.role, .id = next_id_++};
  loops_[position] = inner;
  loops_.insert(loops_.begin() + static_cast<ptrdiff_t>(position), outer);
  relations_.push_back(
      {whole, outer, inner, factor, step.names[3] == "shift" || (step.names[3] == "none" && whole.extent.exact)});
}

void LoopNest::fuse(const Step& step) {
  const size_t first = find_unmarked(step, 0);
  const size_t second = find_unmarked(step, 1);
  const Loop outer = loops_[first];
  const Loop inner = loops_[second];
  if (first == second) throw step_error(step, "a loop cannot be fused with itself", 1);
  if (outer.role != inner.role) {
    throw step_error(
        step, fmt::format("one of {} and {} is a reduction's loop, and the other is not", outer.name, inner.name), 1)
        .help("fuse loops of one kind");
  }
  if (is_sequential(outer) && second != first + 1) {
    throw step_error(step, fmt::format("{} is not directly inside {}", inner.name, outer.name), 1)
        .help("reorder them first");
  }
  check_new_name(step, 2, {outer.name, inner.name});
  Extent count{capped(outer.extent.least * inner.extent.least), capped(outer.extent.most * inner.extent.most)};
  if (outer.extent.is_bounded() && inner.extent.is_bounded() && !count.is_bounded()) {
    throw step_error(
        step, fmt::format("the fused loop would have more than {} iterations", with_separators(Extent::kUnbounded)));
  }
  if (outer.extent.exact && inner.extent.exact) count.exact = *outer.extent.exact * *inner.extent.exact;
  loops_[second] = {.name = step.names[2], .extent = count, .role = outer.role, .id = next_id_++};
  relations_.push_back({loops_[second], outer, inner});
  loops_.erase(loops_.begin() + static_cast<ptrdiff_t>(first));
}

void LoopNest::reorder(const Step& step) {
  std::vector<size_t> positions;
  std::vector<Loop> moved;
  std::optional<size_t> last_scatter;
  for (size_t name = 0; name < step.names.size(); ++name) {
    const size_t position = find(step, name);
    if (std::ranges::count(positions, position) > 0) {
      throw step_error(step, fmt::format("the loop {} is named twice", step.names[name]), name)
          .help("name each loop once");
    }
    if (loops_[position].role == Role::kScatter) {
      if (last_scatter && *last_scatter > position) {
        throw step_error(step,
                         fmt::format("{} must stay outside {}, or another write to an element would be the last",
                                     step.names[name], loops_[*last_scatter].name),
                         name);
      }
      last_scatter = position;
    }
    positions.push_back(position);
    moved.push_back(loops_[position]);
  }
  std::ranges::sort(positions);
  for (size_t i = 0; i < positions.size(); ++i) loops_[positions[i]] = moved[i];
}

void LoopNest::check_independent(const Step& step, const Loop& loop) const {
  if (!is_sequential(loop)) return;
  const bool reduces = loop.role == Role::kReduction;
  const char* fault = step.kind == Kind::kVectorize ? "lanes would race" : "threads would race";
  throw step_error(step,
                   fmt::format("{}: the iterations of {} {} of {}", fault, loop.name,
                               reduces ? "all update one element" : "may write the same element", label_),
                   0)
      .help(reduces && step.kind == Kind::kVectorize
                ? "choose a loop over the stage's own axes, or write vectorize_reduction"
                : "choose a loop whose iterations write different elements");
}

void LoopNest::mark(const Step& step, size_t name) {
  Loop& loop = loops_[find_unmarked(step, name)];
  const bool is_shared_out = step.kind == Kind::kParallel || step.kind == Kind::kBind;
  if (is_shared_out || step.kind == Kind::kVectorize) check_independent(step, loop);
  if (step.kind == Kind::kVectorizeReduction && loop.role != Role::kReduction) {
    throw step_error(step, fmt::format("{} is not a reduction's loop", loop.name), name).help("write vectorize");
  }
  const bool takes_any_extent = step.kind == Kind::kParallel || (is_shared_out && step.names[1] == "block");
  if (!takes_any_extent && !loop.extent.is_bounded()) {
    throw step_error(step, fmt::format("the extent of {} is not a constant", loop.name), name)
        .help("split it, and take the inner part");
  }
  loop.marked = &step;
}

void LoopNest::follow(Step& step) {
  switch (step.kind) {
    case Kind::kSplit:
      return split(step);
    case Kind::kFuse:
      return fuse(step);
    case Kind::kReorder:
      return reorder(step);
    case Kind::kVectorize:
    case Kind::kVectorizeReduction:
    case Kind::kUnroll:
    case Kind::kParallel:
      for (size_t name = 0; name < step.names.size(); ++name) mark(step, name);
      return;
    case Kind::kBind:
      if (step.names[1] != "block" && step.names[1] != "thread") {
        throw step_error(step, fmt::format("a loop cannot be bound to {}", quote(step.names[1])), 1)
            .help("write block or thread; several loops may be bound to each");
      }
      return mark(step, 0);
    default:
      return;
  }
}

std::map<std::string, int64_t> LoopNest::spans_inside(size_t position) const {
  std::vector<int64_t> spans(next_id_, 1);
  for (size_t i = position + 1; i < loops_.size(); ++i) spans[loops_[i].id] = loops_[i].extent.most;
  for (auto relation = relations_.rbegin(); relation != relations_.rend(); ++relation) {
    const auto& [whole, outer, inner, factor, is_even] = *relation;
    if (factor != 0) {
      spans[whole.id] = std::min((spans[outer.id] - 1) * factor + spans[inner.id], whole.extent.most);
    } else if (spans[whole.id] > 1) {
      spans[outer.id] = outer.extent.most;
      spans[inner.id] = inner.extent.most;
    }
  }
  std::map<std::string, int64_t> by_name;
  for (const Loop& axis : axes_) by_name[axis.name] = spans[axis.id];
  return by_name;
}

std::map<std::string, int64_t> LoopNest::least_spans_inside(size_t position) const {
  std::vector<int64_t> spans(next_id_, 1);
  std::vector<bool> is_inside(next_id_, false);
  const auto take_whole = [&](const Loop& loop) {
    spans[loop.id] = loop.extent.least;
    is_inside[loop.id] = true;
  };
  for (size_t i = position + 1; i < loops_.size(); ++i) take_whole(loops_[i]);
  for (auto relation = relations_.rbegin(); relation != relations_.rend(); ++relation) {
    const auto& [whole, outer, inner, factor, is_even] = *relation;
    if (factor == 0 && is_inside[whole.id]) {
      take_whole(outer);
      take_whole(inner);
    } else if (factor != 0 && is_inside[outer.id] && is_inside[inner.id]) {
      take_whole(whole);
    } else if (is_even) {
      spans[whole.id] = spans[inner.id];
    }
  }
  std::map<std::string, int64_t> by_name;
  for (const Loop& axis : axes_) by_name[axis.name] = spans[axis.id];
  return by_name;
}

}  // namespace kiln
