#include "codegen/gpu/names.h"

#include <cctype>
#include <unordered_map>

#include "schedule/pipeline.h"

namespace kiln::gpu {
namespace {

namespace hi = Halide::Internal;

class Renamer : public hi::IRMutator {
 public:
  Renamer() {
    for (const char* name : {kThread, kBlock}) variables_.push(name, name);
  }

  void rename_memory(std::string& name) { name = memories_[name] = fresh(name); }
  void rename_scalar(std::string& name) {
    variables_.push(name, fresh(name));
    name = variables_.get(name);
  }

 private:
  /// A new name from the letters of the old one's last word. Halide's digits are dropped, since they vary between runs.
  std::string fresh(const std::string& name) {
    std::string word;
    for (const unsigned char letter : name.substr(name.rfind('.') + 1)) {
      if (std::isalpha(letter) != 0 && letter < 128) word += static_cast<char>(std::tolower(letter));
    }
    return fmt::format("{}_{}", word.empty() ? "t" : word, count_++);
  }

  using IRMutator::visit;
  template <typename Let>
  auto visit_let(const Let* let) {
    const Value value = mutate(let->value);
    const std::string name = fresh(let->name);
    const hi::ScopedBinding<std::string> binding(variables_, let->name, name);
    return Let::make(name, value, mutate(let->body));
  }
  Value visit(const hi::Let* let) override { return visit_let(let); }
  hi::Stmt visit(const hi::LetStmt* let) override { return visit_let(let); }
  hi::Stmt visit(const hi::For* loop) override {
    const Value min = mutate(loop->min), extent = mutate(loop->extent);
    const std::string name = fresh(loop->name);
    const hi::ScopedBinding<std::string> binding(variables_, loop->name, name);
    return hi::For::make(name, min, extent, loop->for_type, loop->partition_policy, loop->device_api,
                         mutate(loop->body));
  }
  Value visit(const hi::Variable* variable) override {
    const std::string* name = variables_.find(variable->name);
    ensure(name != nullptr, "a GPU's kernel uses the undefined variable " + variable->name);
    return hi::Variable::make(variable->type, *name);
  }
  Value visit(const hi::Load* load) override {
    return hi::Load::make(load->type, memories_.at(load->name), mutate(load->index), {}, {}, load->predicate, {});
  }
  hi::Stmt visit(const hi::Store* store) override {
    const Value value = mutate(store->value);
    return hi::Store::make(memories_.at(store->name), value, mutate(store->index), {}, store->predicate, {});
  }

  hi::Scope<std::string> variables_;
  std::unordered_map<std::string, std::string> memories_;
  int count_ = 0;
};

}  // namespace

void give_plain_names(Program& program) {
  Renamer renamer;
  for (Buffer& buffer : program.buffers) renamer.rename_memory(buffer.name);
  for (std::string& scalar : program.scalars) renamer.rename_scalar(scalar);
  for (Entry& entry : program.entries) {
    for (auto* arrays : {&entry.shared, &entry.local}) {
      for (Array& array : *arrays) renamer.rename_memory(array.name);
    }
    entry.body = renamer.mutate(entry.body);
  }
}

}  // namespace kiln::gpu
