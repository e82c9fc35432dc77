#include "schedule/expression.h"

#include <algorithm>
#include <unordered_set>

namespace kiln {
namespace {

namespace hi = Halide::Internal;

class OperandLister : public hi::IRGraphVisitor {
 public:
  std::vector<Value> operands;

 private:
  using IRGraphVisitor::include;
  void include(const Value& operand) override { operands.push_back(operand); }
};

class Replacer : public hi::IRGraphMutator {
 public:
  using Rule = std::function<Value(const Value&, Replacer&)>;
  explicit Replacer(Rule rule) : rule_(std::move(rule)) {}

  using IRGraphMutator::mutate;
  Value mutate(const Value& value) override {
    if (!value.defined()) return value;
    if (const auto known = expr_replacements.find(value); known != expr_replacements.end()) return known->second;
    const Value other = rule_(value, *this);
    return other.defined() ? expr_replacements[value] = other : IRGraphMutator::mutate(value);
  }

 private:
  Rule rule_;
};

class AffineReader {
 public:
  explicit AffineReader(const std::function<double(const std::string&)>& size) : size_(size) {}

  Affine read(const Value& index) {
    if (const auto known = known_.find(index.get()); known != known_.end()) return known->second;
    return known_[index.get()] = read_anew(index);
  }

 private:
  static Affine sum(Affine a, const Affine& b, double factor) {
    for (const auto& [loop, own] : b.factors) a.factors[loop] += factor * own;
    std::erase_if(a.factors, [](const auto& entry) { return entry.second == 0; });
    a.offset += factor * b.offset;
    a.clamped.insert(b.clamped.begin(), b.clamped.end());
    a.marked.insert(b.marked.begin(), b.marked.end());
    a.irregular.insert(b.irregular.begin(), b.irregular.end());
    return a;
  }

  bool is_fixed(const Value& value) { return dependencies_(value).loops.empty(); }
  bool is_known(const Value& value) { return hi::is_const(value) || (size_ && is_fixed(value)); }

  Affine bounded(const Value& a, const Value& b) {
    Affine result = read(is_fixed(b) ? a : b);
    for (const auto& entry : result.factors) result.clamped.insert(entry.first);
    if (hi::Call::as_intrinsic(is_fixed(b) ? a : b, {hi::Call::likely}) != nullptr) result.marked = result.clamped;
    return result;
  }

  Affine read_anew(const Value& index) {
    if (const auto number = hi::as_const_int(index)) return {.offset = static_cast<double>(*number)};
    if (const auto* variable = index.as<hi::Variable>()) {
      if (!variable->param.defined()) return {.factors = {{variable->name, 1}}};
      return {.offset = size_ ? size_(variable->name) : 0};
    }
    if (const auto* add = index.as<hi::Add>()) return sum(read(add->a), read(add->b), 1);
    if (const auto* sub = index.as<hi::Sub>()) return sum(read(sub->a), read(sub->b), -1);
    if (const auto* mul = index.as<hi::Mul>(); mul != nullptr && (is_known(mul->a) || is_known(mul->b)))
      return is_known(mul->b) ? sum({}, read(mul->a), read(mul->b).offset) : sum({}, read(mul->b), read(mul->a).offset);
    if (const auto* div = index.as<hi::Div>(); div != nullptr && size_ && is_fixed(div->b))
      return sum({}, read(div->a), 1 / std::max(read(div->b).offset, 1.0));
    if (const auto* min = index.as<hi::Min>(); min != nullptr && (is_fixed(min->a) || is_fixed(min->b)))
      return bounded(min->a, min->b);
    if (const auto* max = index.as<hi::Max>(); max != nullptr && (is_fixed(max->a) || is_fixed(max->b)))
      return bounded(max->a, max->b);
    if (const auto* cast = index.as<hi::Cast>(); cast != nullptr && cast->value.type().is_int() && is_fixed(index))
      return read(cast->value);
    if (const auto* hint = hi::Call::as_intrinsic(index, {hi::Call::unsafe_promise_clamped, hi::Call::likely}))
      return read(hint->args[0]);
    return {.irregular = dependencies_(index).loops};
  }

  const std::function<double(const std::string&)>& size_;
  Dependencies dependencies_;
  std::unordered_map<const void*, Affine> known_;
};

}  // namespace

Value as_graph(const Value& value) {
  return value.defined() ? hi::substitute_in_all_lets(hi::common_subexpression_elimination(value, true)) : value;
}

std::vector<Value> operands_of(const Value& value) {
  OperandLister lister;
  value.accept(&lister);
  return std::move(lister.operands);
}

void walk(const Value& value, const std::function<bool(const Value&)>& visit) {
  std::unordered_set<const void*> seen;
  for (std::vector<Value> pending{value}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    if (!next.defined() || !seen.insert(next.get()).second || !visit(next)) continue;
    const std::vector<Value> operands = operands_of(next);
    pending.insert(pending.end(), operands.rbegin(), operands.rend());
  }
}

Value replaced(const Value& value, const std::function<Value(const Value&)>& replacement) {
  return Replacer([&](const Value& part, Replacer&) { return replacement(part); }).mutate(value);
}

Value substituted(const Value& value, const Substitution& variables) {
  return replaced(value, [&](const Value& part) {
    const auto* variable = part.as<hi::Variable>();
    const auto found =
        variable != nullptr && !variable->param.defined() ? variables.find(variable->name) : variables.end();
    return found != variables.end() ? found->second : Value();
  });
}

const hi::Call* as_read(const Value& value) {
  const auto* call = value.as<hi::Call>();
  return call != nullptr && (call->call_type == hi::Call::Halide || call->call_type == hi::Call::Image) ? call
                                                                                                        : nullptr;
}

Indices indices_of(const hi::Call& read) { return {read.args.rbegin(), read.args.rend()}; }

Value read_of(const StageDefinition& stage, const Indices& at) {
  return hi::Call::make(halide_type(stage.dtype), stage.name, {at.rbegin(), at.rend()}, hi::Call::Halide);
}

Indices variables_named(const Axes& axes) {
  Indices at;
  for (const Axis& axis : axes) at.push_back(Halide::Var(axis.name));
  return at;
}

Value with_stage_reads(const Value& value,
                       const std::function<Value(const std::string&, const Indices&)>& replacement) {
  const auto rule = [&](const Value& part, Replacer& replacer) {
    const hi::Call* read = as_read(part);
    if (read == nullptr || read->call_type != hi::Call::Halide) return Value();
    Indices at = indices_of(*read);
    for (Value& index : at) index = replacer.mutate(index);
    return replacement(read->name, at);
  };
  return Replacer(rule).mutate(value);
}

const Dependencies::Facts& Dependencies::operator()(const Value& value) {
  if (const auto known = known_.find(value.get()); known != known_.end()) return known->second.second;
  Facts facts;
  if (const auto* variable = value.as<hi::Variable>(); variable != nullptr && !variable->param.defined())
    facts.loops.insert(variable->name);
  if (const hi::Call* read = as_read(value)) facts.reads.insert(read->name);
  for (const Value& operand : value.defined() ? operands_of(value) : std::vector<Value>()) {
    const Facts& own = (*this)(operand);
    facts.loops.insert(own.loops.begin(), own.loops.end());
    facts.reads.insert(own.reads.begin(), own.reads.end());
  }
  return (known_[value.get()] = {value, std::move(facts)}).second;
}

Affine Affine::of(const Value& index, const std::function<double(const std::string&)>& size) {
  return AffineReader(size).read(index);
}

std::optional<std::string> Affine::plain_loop() const {
  const bool is_plain = factors.size() == 1 && factors.begin()->second == 1 && offset == 0;
  return is_plain && clamped.empty() && irregular.empty() ? std::optional(factors.begin()->first) : std::nullopt;
}

}  // namespace kiln
