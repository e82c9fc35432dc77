// Each access is worked out for every thread that reaches it. That shows whether two threads, or two registers of one,
// would stand for the same element. Unrolled accesses differ by constants, so their other terms are evaluated only
// once.
#include "codegen/gpu/registers.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "codegen/gpu/threads.h"

namespace kiln::gpu {
namespace {

namespace hi = Halide::Internal;

struct Sum {
  /// Each term, with its coefficient.
  std::map<Value, int64_t, hi::IRDeepCompare> terms;
  int64_t constant = 0;
};

class RegisterAssigner : public hi::IRMutator {
 public:
  RegisterAssigner(const Array& array, const Step& step, int64_t threads)
      : array_(array), step_(step), threads_(threads) {}

  [[nodiscard]] int64_t register_count() const { return register_count_; }

 private:
  using IRMutator::visit;
  template <typename Let>
  auto visit_let(const Let* let) {
    const hi::ScopedBinding<Value> binding(lets_, let->name, let->value);
    return IRMutator::visit(let);
  }
  Value visit(const hi::Let* let) override { return visit_let(let); }
  hi::Stmt visit(const hi::LetStmt* let) override { return visit_let(let); }
  hi::Stmt visit(const hi::IfThenElse* branch) override {
    const int64_t all = std::exchange(threads_, threads_admitted_by(branch->condition).value_or(threads_));
    conditions_.push_back(branch->condition);
    const hi::Stmt then_case = mutate(branch->then_case);
    threads_ = all;
    conditions_.back() = !branch->condition;
    const hi::Stmt else_case = mutate(branch->else_case);
    conditions_.pop_back();
    return hi::IfThenElse::make(mutate(branch->condition), then_case, else_case);
  }
  Value visit(const hi::Load* load) override {
    if (load->name != array_.name) return IRMutator::visit(load);
    return hi::Load::make(load->type, load->name, register_of(load->index), {}, {}, load->predicate, {});
  }
  hi::Stmt visit(const hi::Store* store) override {
    if (store->name != array_.name) return IRMutator::visit(store);
    return hi::Store::make(store->name, mutate(store->value), register_of(store->index), {}, store->predicate, {});
  }

  [[nodiscard]] Value expanded(const Value& value) const {
    class Expander : public hi::IRMutator {
     public:
      explicit Expander(const hi::Scope<Value>& lets) : lets_(lets) {}

     private:
      using IRMutator::visit;
      Value visit(const hi::Variable* variable) override {
        const Value* meaning = lets_.find(variable->name);
        return meaning != nullptr ? mutate(*meaning) : Value(variable);
      }
      const hi::Scope<Value>& lets_;
    };
    return Expander(lets_).mutate(hi::substitute_in_all_lets(value));
  }

  static void add(Sum& sum, const Value& value, int64_t times) {
    const auto* product = value.as<hi::Mul>();
    if (const auto number = hi::as_const_int(value)) {
      sum.constant += *number * times;
    } else if (const auto* plus = value.as<hi::Add>()) {
      add(sum, plus->a, times);
      add(sum, plus->b, times);
    } else if (const auto* minus = value.as<hi::Sub>()) {
      add(sum, minus->a, times);
      add(sum, minus->b, -times);
    } else if (const auto factor = product != nullptr ? hi::as_const_int(product->b) : std::nullopt) {
      add(sum, product->a, times * *factor);
    } else if ((sum.terms[value] += times) == 0) {
      sum.terms.erase(value);
    }
  }

  /// The term's value in each thread.
  const Ints& values_of(const Value& term) {
    Ints& known = values_[term];
    while (std::ssize(known) < threads_) {
      const auto value = hi::as_const_int(hi::simplify(hi::substitute(kThread, static_cast<int>(known.size()), term)));
      if (!value) {
        throw step_error(step_, fmt::format("a thread's elements of {} are not at constant places", array_.name))
            .help("give the stage a tile of constant size, and unroll every loop over it that is not bound to threads");
      }
      known.push_back(*value);
    }
    return known;
  }

  /// Maps each thread to the element that it accesses.
  using Elements = std::map<int64_t, int64_t>;

  /// The register, perhaps a new one, in which each of these threads has its element.
  [[nodiscard]] std::optional<int> find_register(const Elements& elements) const {
    if (elements.empty()) return 0;
    const auto first = homes_.find(elements.begin()->second);
    const int chosen = first != homes_.end() ? first->second.second : register_count_;
    std::unordered_set<int64_t> seen;
    for (const auto& [thread, element] : elements) {
      const Home home{thread, chosen};
      const auto known = homes_.find(element);
      if (known != homes_.end() ? known->second != home : taken_.contains(home) || !seen.insert(element).second)
        return {};
    }
    return chosen;
  }

  /// Halide simplifies an index by the tests around it, so the index may be nonsense for the threads that fail them.
  void drop_idle_threads(Elements& elements) const {
    for (const Value& condition : conditions_) {
      const Value test = expanded(condition);
      std::erase_if(elements, [&](const auto& access) {
        return hi::is_const_zero(hi::simplify(hi::substitute(kThread, static_cast<int>(access.first), test)));
      });
    }
  }

  Value register_of(const Value& index) {
    Sum sum;
    add(sum, expanded(index), 1);
    Elements elements;
    for (int64_t thread = 0; thread < threads_; ++thread) elements.emplace_hint(elements.end(), thread, sum.constant);
    for (const auto& [term, times] : sum.terms) {
      const Ints& values = values_of(term);
      for (auto& [thread, element] : elements) element += times * values[thread];
    }
    std::optional<int> chosen = find_register(elements);
    if (!chosen) {
      drop_idle_threads(elements);
      chosen = find_register(elements);
    }
    if (!chosen) {
      throw step_error(step_,
                       fmt::format("several threads need one element of {}, so it cannot be in registers", array_.name))
          .help("split and bind its loops and its reader's in the same way, or store it in shared");
    }
    register_count_ = std::max(register_count_, *chosen + 1);
    for (const auto& [thread, element] : elements) {
      if (homes_.try_emplace(element, thread, *chosen).second) taken_.emplace(thread, *chosen);
    }
    return *chosen;
  }

  /// A thread, and one of its registers.
  using Home = std::pair<int64_t, int>;

  const Array& array_;
  const Step& step_;
  /// How many threads reach the code being visited.
  int64_t threads_;
  hi::Scope<Value> lets_;
  std::map<Value, Ints, hi::IRDeepCompare> values_;
  /// The conditions of the branches around the code being visited.
  std::vector<Value> conditions_;
  /// Where each element is kept.
  std::unordered_map<int64_t, Home> homes_;
  std::set<Home> taken_;
  int register_count_ = 0;
};

}  // namespace

void keep_in_registers(Entry& entry, const Array& array, const std::vector<Step>& steps) {
  const Step& step = *std::ranges::find_if(
      steps, [&](const Step& other) { return other.stage == array.name && other.kind == Step::Kind::kStoreIn; });
  RegisterAssigner assigner(array, step, entry.threads);
  entry.body = assigner.mutate(entry.body);
  entry.local.push_back({array.name, array.type, std::max<int64_t>(assigner.register_count(), 1)});
}

}  // namespace kiln::gpu
