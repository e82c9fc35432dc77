// An index is taken apart into a constant and terms that depend on the thread. The constant names the register, and
// trying every thread shows whether two of them, or two registers of one, would stand for the same element.
#include "codegen/gpu/registers.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "codegen/gpu/threads.h"

namespace kiln::gpu {
namespace {

namespace hi = Halide::Internal;

struct Sum {
  /// Each with its coefficient.
  std::map<Value, int64_t, hi::IRDeepCompare> terms;
  int64_t constant = 0;
};

class RegisterAssigner : public hi::IRMutator {
 public:
  RegisterAssigner(const Array& array, const Step& step, int64_t threads)
      : array_(array), step_(step), threads_(threads) {}

  [[nodiscard]] int64_t register_count() const { return std::ssize(registers_); }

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
    const hi::ScopedValue<int64_t> fewer(threads_, threads_admitted_by(branch->condition).value_or(threads_));
    return IRMutator::visit(branch);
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

  int64_t value_in(const Value& term, int64_t thread) {
    Ints& known = values_[term];
    while (std::ssize(known) <= thread) {
      const auto value = hi::as_const_int(hi::simplify(hi::substitute(kThread, static_cast<int>(known.size()), term)));
      if (!value) {
        throw step_error(step_, fmt::format("a thread's elements of {} are not at constant places", array_.name))
            .help("give the stage a tile of constant size, and unroll every loop over it that is not bound to threads");
      }
      known.push_back(*value);
    }
    return known[thread];
  }

  Value register_of(const Value& index) {
    Sum sum;
    add(sum, expanded(index), 1);
    Ints elements(threads_, sum.constant);
    for (const auto& [term, times] : sum.terms) {
      for (int64_t thread = 0; thread < threads_; ++thread) elements[thread] += times * value_in(term, thread);
    }
    const int chosen = registers_.try_emplace(elements.front(), static_cast<int>(registers_.size())).first->second;
    for (int64_t thread = 0; thread < threads_; ++thread) {
      const Home home{thread, chosen};
      if (homes_.try_emplace(elements[thread], home).first->second == home &&
          contents_.try_emplace(home, elements[thread]).first->second == elements[thread])
        continue;
      throw step_error(step_,
                       fmt::format("several threads need one element of {}, so it cannot be in registers", array_.name))
          .help("split and bind its loops and its reader's in the same way, or store it in shared");
    }
    return chosen;
  }

  /// A thread, and one of its registers.
  using Home = std::pair<int64_t, int>;

  const Array& array_;
  const Step& step_;
  /// Those that reach the code at hand.
  int64_t threads_;
  hi::Scope<Value> lets_;
  std::map<Value, Ints, hi::IRDeepCompare> values_;
  /// By the element that it holds in the first thread.
  std::unordered_map<int64_t, int> registers_;
  std::unordered_map<int64_t, Home> homes_;
  std::map<Home, int64_t> contents_;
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
