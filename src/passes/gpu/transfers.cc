// Makes the copies between the host and the GPU explicit:
//
//   y = kernel{gpu}(x); z = top_k(y)   =>   y = kernel{gpu}(x); h = to_host(y); z = top_k(h)
//
// A kernel runs where the partition put it. Views and concatenations have no place of their own, so they go wherever
// the least has to be copied, and a view may be made in both spaces. An input or an output that only the GPU touches
// lies there.
#include "passes/gpu/transfers.h"

#include <algorithm>
#include <unordered_map>

#include "ir/op.h"
#include "ir/ops/host.h"
#include "ir/ops/offload.h"
#include "ir/space.h"
#include "passes/kernel_call.h"

namespace kiln {
namespace {

Space space_of_step(const Binding& call) { return offload_of(call) != nullptr ? Space::kGpu : Space::kHost; }

bool has_gpu_kernel(const Function& function) {
  return std::ranges::any_of(function.bindings, [](const Binding& call) {
    if (call.is("kernel")) return offload_of(call) != nullptr;
    return std::ranges::any_of(call.bodies, [](const FunctionPtr& body) { return has_gpu_kernel(*body); });
  });
}

/// Whether to copy the operand and make the view in `destination`, or else to copy the view. A slice is smaller than
/// its operand, and a transpose costs least on the GPU.
bool is_made_after_copy(const Binding& call, Space destination) {
  return call.is("reshape") || call.is("expand") || (call.is("transpose") && destination == Space::kGpu);
}

/// `sources` is empty if the call reads only constants and parameters that can be had anywhere.
Spaces spaces_of_view(const Binding& call, Spaces sources, Spaces readers) {
  const bool is_read = readers.host || readers.gpu;
  if (sources.host && sources.gpu) return only(readers.gpu ? Space::kGpu : Space::kHost);
  if (!sources.host && !sources.gpu) return is_read ? readers : only(Space::kGpu);
  const Space other = sources.gpu ? Space::kHost : Space::kGpu;
  return readers[other] && is_made_after_copy(call, other) ? readers : sources;
}

class Transfers {
 public:
  /// The first `host_params` parameters lie on the host, and so do the results of a body.
  Transfers(const Function& function, size_t host_params, bool is_main, std::unordered_set<Expr>& on_gpu)
      : source_(function), on_gpu_(on_gpu), steps_(function.bindings.size()) {
    for (size_t i = 0; i < host_params; ++i) values_[function.params[i]].sources = only(Space::kHost);
    for (const Binding& call : function.bindings) find_sources(call);
    for (const Expr& result : function.results) values_[result].readers.host = !is_main;
    for (size_t position = steps_.size(); position-- > 0;) find_readers(function.bindings[position], steps_[position]);
  }

  Function write_main() {
    for (size_t i = 0; i < source_.params.size(); ++i) {
      const Spaces readers = values_[source_.params[i]].readers;
      add_param(i, readers.gpu && !readers.host ? Space::kGpu : Space::kHost);
    }
    write_steps();
    for (const Expr& result : source_.results) {
      const bool is_on_host = result.is_constant() || values_.at(result).copies.host;
      written_.results.push_back(read(result, is_on_host ? Space::kHost : Space::kGpu, {}));
    }
    return std::move(written_);
  }

 private:
  struct Value {
    Spaces sources, readers;
    /// What stands for it in each space so far.
    PerSpace<Expr> copies;
  };

  struct Step {
    Spaces spaces;
    std::vector<Transfers> bodies;
    /// For each operand of an `if` or a `loop`. One that the bodies read in both spaces is passed twice, so that no
    /// trip copies it.
    std::vector<Spaces> passed_in;
  };

  void find_sources(const Binding& call) {
    Spaces sources;
    if (is_view_or_concat(call)) {
      for (const Expr& arg : call.args) sources |= values_[arg].sources;
    } else {
      sources = only(space_of_step(call));
    }
    for (const Expr& result : call.results) values_[result].sources = sources;
  }

  void find_readers(const Binding& call, Step& step) {
    if (is_view_or_concat(call)) {
      const Value& result = values_.at(call.result());
      step.spaces = spaces_of_view(call, result.sources, result.readers);
    } else {
      step.spaces = only(space_of_step(call));
    }
    if (!call.is("kernel") && !call.bodies.empty()) find_readers_in_bodies(call, step);
    for (size_t i = 0; i < call.args.size(); ++i)
      values_[call.args[i]].readers |= step.bodies.empty() ? step.spaces : step.passed_in[i];
  }

  void find_readers_in_bodies(const Binding& call, Step& step) {
    const size_t borrowed = first_borrowed_operand(call);
    step.passed_in.resize(call.args.size());
    for (const FunctionPtr& body : call.bodies) {
      const size_t skipped = call.args.size() - body->params.size();
      Transfers& inner = step.bodies.emplace_back(*body, borrowed - skipped, false, on_gpu_);
      for (size_t i = borrowed; i < call.args.size(); ++i)
        step.passed_in[i] |= inner.values_[body->params[i - skipped]].readers;
    }
    for (Spaces& spaces : step.passed_in) spaces.host |= !spaces.gpu;
  }

  /// The values of the source stay the host's, so a value that two bodies share has one space.
  Expr define(const Expr& value, Space space) {
    Expr& copy = values_[value].copies[space];
    copy = space == Space::kHost ? value : Expr::variable(value.type(), value.name(), value.tracked());
    if (space == Space::kGpu) on_gpu_.insert(copy);
    return copy;
  }

  void add_param(size_t index, Space space) { written_.params.push_back(define(source_.params[index], space)); }

  Expr read(const Expr& value, Space space, const Span& span) {
    if (value.is_constant()) return value;
    const PerSpace<Expr> copies = values_.at(value).copies;
    if (copies[space]) return copies[space];
    const bool is_upload = space == Space::kGpu;
    written_.bindings.push_back({.op = &Op::get(is_upload ? "to_gpu" : "to_host"),
                                 .args = {is_upload ? copies.host : copies.gpu},
                                 .results = {define(value, space)},
                                 .span = span});
    return written_.bindings.back().result();
  }

  void write_steps() {
    for (size_t position = 0; position < steps_.size(); ++position) {
      Step& step = steps_[position];
      for (const Space space : kSpaces) {
        if (!step.spaces[space]) continue;
        Binding call = source_.bindings[position];
        if (step.bodies.empty()) {
          for (Expr& arg : call.args) arg = read(arg, space, call.span);
        } else {
          write_bodies(call, step);
        }
        for (Expr& result : call.results) result = define(result, space);
        written_.bindings.push_back(std::move(call));
      }
    }
  }

  void write_bodies(Binding& call, Step& step) {
    const std::vector<Expr> args = std::exchange(call.args, {});
    const size_t skipped = args.size() - call.bodies[0]->params.size();
    for (size_t i = 0; i < args.size(); ++i) {
      for (const Space space : kSpaces) {
        if (!step.passed_in[i][space]) continue;
        call.args.push_back(read(args[i], space, call.span));
        if (i < skipped) continue;
        for (Transfers& body : step.bodies) body.add_param(i - skipped, space);
      }
    }
    for (size_t i = 0; i < step.bodies.size(); ++i) {
      Transfers& body = step.bodies[i];
      body.write_steps();
      for (const Expr& result : body.source_.results)
        body.written_.results.push_back(body.read(result, Space::kHost, call.span));
      call.bodies[i] = std::make_shared<const Function>(std::move(body.written_));
    }
  }

  const Function& source_;
  std::unordered_set<Expr>& on_gpu_;
  std::unordered_map<Expr, Value> values_;
  /// One for each binding of the source.
  std::vector<Step> steps_;
  Function written_;
};

}  // namespace

Function insert_transfers(const Function& function, std::unordered_set<Expr>& on_gpu) {
  return has_gpu_kernel(function) ? Transfers(function, 0, true, on_gpu).write_main() : function;
}

size_t first_borrowed_operand(const Binding& call) {
  if (call.is("if")) return 1;
  // The count and the condition come before the carried values.
  return call.is("loop") ? 2 + call.attrs.as<LoopAttrs>().carried : call.args.size();
}

}  // namespace kiln
