#include "ir/op.h"

#include "ir/builder.h"

namespace dmlc {
DMLC_REGISTRY_ENABLE(kiln::Op);
}

namespace kiln {

const Expr& Relation::arg(int index) const {
  if (index < 0 || index >= arg_count()) {
    throw error("{} needs at least {} operands, and has {}", call_.op->name, index + 1, arg_count());
  }
  return call_.args[index];
}

void Relation::require(const Dim& condition, std::string message, std::vector<Dim> numbers, std::string help) {
  builder_.require(condition, std::move(message), std::move(numbers), std::move(help));
}

Dim Relation::fresh_symbol(std::string_view hint, int64_t lower, int64_t upper) {
  return builder_.fresh_symbol(hint, lower, upper);
}

const Op* Op::find(std::string_view name) { return dmlc::Registry<Op>::Find(std::string(name)); }

const Op& Op::get(std::string_view name) {
  const Op* op = find(name);
  if (op == nullptr) throw InternalError(fmt::format("there is no IR operator {}", quote(name)));
  return *op;
}

Op& Op::declare(const std::string& name, TypeRelation relation) {
  ensure(find(name) == nullptr, "two IR operators are named " + name);
  return dmlc::Registry<Op>::Get()->__REGISTER__(name).set_body(std::move(relation));
}

Op& Op::declare(const std::string& name, std::function<TensorType(Relation&)> relation) {
  return declare(name, TypeRelation([relation = std::move(relation)](Relation& call) {
                   return std::vector<TensorType>{relation(call)};
                 }));
}

}  // namespace kiln
