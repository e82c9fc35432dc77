// Halide has a writer of OpenCL C too, but its buffers cannot start at an offset in an arena.
#include "codegen/gpu/opencl.h"

#include <bit>
#include <cmath>
#include <set>

#include "codegen/gpu/barriers.h"
#include "codegen/gpu/opencl_prelude.h"
#include "schedule/pipeline.h"

namespace kiln::gpu {
namespace {

namespace hi = Halide::Internal;
using Halide::Type;
using hi::Call;

/// Compilers limit how deep brackets may nest, so a longer expression gets a name.
constexpr size_t kLongestExpression = 100;

/// Whether `code` has a node of type Node that satisfies `test`.
template <typename Node, typename Test>
bool contains(const hi::IRHandle& code, Test test) {
  struct Finder : hi::IRGraphVisitor {
    explicit Finder(Test test) : test(test) {}
    using IRGraphVisitor::visit;
    void visit(const Node* node) override {
      found = found || test(*node);
      IRGraphVisitor::visit(node);
    }
    Test test;
    bool found = false;
  } finder(test);
  code.accept(&finder);
  return finder.found;
}

bool has_barrier(const hi::Stmt& code) {
  return contains<Call>(code, [](const Call& call) { return call.name == kBarrier; });
}

class OpenClWriter : public hi::IRVisitor {
 public:
  std::string write(const Program& program) {
    for (const Entry& entry : program.entries) write_entry(program, entry);
    return fmt::format("{}{}{}{}{}", needs_double_ ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "",
                       kOpenClTurns, divides_ ? kOpenClDivide : "", takes_roots_ ? kOpenClSqrt : "", text_);
  }

 private:
  void write_entry(const Program& program, const Entry& entry) {
    std::vector<std::string> parameters;
    for (const Buffer& buffer : program.buffers) {
      parameters.push_back(
          fmt::format("global {0}char* restrict {1}_base, ulong {1}_offset", constness(buffer), buffer.name));
    }
    for (const std::string& scalar : program.scalars) parameters.push_back("long " + scalar);
    line(fmt::format("kernel __attribute__((reqd_work_group_size(({} - 1) / KILN_TURNS({}) + 1, 1, 1)))", entry.threads,
                     entry.name));
    open(fmt::format("void {}(\n    {})", entry.name, fmt::join(parameters, ",\n    ")));
    for (const Buffer& buffer : program.buffers) {
      line(fmt::format("global {0}{1}* {2} = (global {0}{1}*)({2}_base + ({2}_offset & ~{3}UL));", constness(buffer),
                       name_of(buffer.type), buffer.name, buffer.alignment - 1));
    }
    line(fmt::format("enum {{ threads = {}, turns = KILN_TURNS({}) }};", entry.threads, entry.name));
    for (const Array& array : entry.shared)
      line(fmt::format("local {} {}[{}] __attribute__((aligned(16)));", name_of(array.type), array.name, array.size));
    for (const Array& array : entry.local) {
      line(fmt::format("{} {}[turns][{}] __attribute__((aligned(16)));", name_of(array.type), array.name, array.size));
      by_turn_.insert(array.name);
    }
    line(fmt::format("const int turn = 0, {} = get_local_id(0), {} = get_group_id(0);", kThread, kBlock));
    write_for_block(entry.body);
    close();
  }

  /// One work-item may run several of a block's threads, in turns, so each stretch of code between barriers gets a loop
  /// over them. Loops and branches around a barrier go the same way in all threads, so the first turn decides them.
  void write_for_block(const hi::Stmt& code) {
    if (!has_barrier(code)) return write_for_each_thread([&] { code.accept(this); });
    if (is_barrier(code)) return line("barrier(CLK_LOCAL_MEM_FENCE);");
    if (const auto* loop = code.as<hi::For>()) return write_loop(*loop, &OpenClWriter::write_for_block);
    if (const auto* branch = code.as<hi::IfThenElse>()) return write_branch(*branch, &OpenClWriter::write_for_block);
    if (const auto* let = code.as<hi::LetStmt>()) {
      define_for_block(let->name, let->value);
      return write_for_block(let->body);
    }
    std::vector<hi::Stmt> stretch;
    for (hi::Stmt rest = code; rest.defined();) {
      const auto* block = rest.as<hi::Block>();
      const hi::Stmt part = block != nullptr ? block->first : rest;
      rest = block != nullptr ? block->rest : hi::Stmt();
      const bool waits = has_barrier(part);
      if (!waits) stretch.push_back(part);
      if ((waits || !rest.defined()) && !stretch.empty()) write_for_block(hi::Block::make(std::exchange(stretch, {})));
      if (waits) write_for_block(part);
    }
  }

  void write_for_each_thread(const std::function<void()>& write_body) {
    open("KILN_EACH_THREAD");
    write_body();
    close();
  }

  void define_for_block(const std::string& name, const Value& value) {
    const auto is_own = [&](const auto& node) { return node.name == kThread || by_turn_.contains(node.name); };
    if (!contains<hi::Variable>(value, is_own) && !contains<hi::Load>(value, is_own))
      return define(value.type(), name, whole(value));
    line(fmt::format("{} {}[turns];", name_of(value.type()), name));
    write_for_each_thread([&] { line(fmt::format("{}[turn] = {};", name, whole(value))); });
    by_turn_.insert(name);
  }

  [[nodiscard]] std::string own(const std::string& name) const {
    return by_turn_.contains(name) ? name + "[turn]" : name;
  }

  using WriteBody = void (OpenClWriter::*)(const hi::Stmt&);
  void write_for_thread(const hi::Stmt& code) { code.accept(this); }

  void write_loop(const hi::For& loop, WriteBody write_body) {
    const std::string first = operand(loop.min);
    const std::string end = operand(hi::is_const_zero(loop.min) ? loop.extent : loop.min + loop.extent);
    open(fmt::format("for (int {0} = {1}; {0} < {2}; ++{0})", loop.name, first, end));
    (this->*write_body)(loop.body);
    close();
  }

  void write_branch(const hi::IfThenElse& branch, WriteBody write_body) {
    const std::string condition = whole(branch.condition);
    open(fmt::format("if ({})", condition));
    (this->*write_body)(branch.then_case);
    close();
    if (!branch.else_case.defined()) return;
    open("else");
    (this->*write_body)(branch.else_case);
    close();
  }

  static const char* constness(const Buffer& buffer) { return buffer.is_written ? "" : "const "; }

  std::string name_of(Type type) {
    if (type.is_bool()) return "bool";
    needs_double_ |= type == Halide::Float(64);
    if (type.is_float()) return type.bits() == 64 ? "double" : "float";
    constexpr const char* kIntegers[] = {"char", "short", "int", "long"};
    return std::string(type.is_uint() ? "u" : "") + kIntegers[std::countr_zero<unsigned>(type.bytes())];
  }

  void line(const std::string& code) { text_ += std::string(2 * depth_, ' ') + code + "\n"; }
  void open(const std::string& head) {
    line(head + " {");
    ++depth_;
  }
  void close() {
    --depth_;
    line("}");
  }
  void define(Type type, const std::string& name, const std::string& code) {
    line(fmt::format("const {} {} = {};", name_of(type), name, code));
  }

  /// The result is a name, a call or in brackets, so it needs no more as an operand.
  std::string whole(const Value& value) {
    value.accept(this);
    return std::move(result_);
  }
  std::string operand(const Value& value) {
    std::string code = whole(value);
    // A multiply and an add fuse only within one expression.
    if (code.size() <= kLongestExpression || (value.type().is_float() && value.as<hi::Mul>() != nullptr && is_summing_))
      return code;
    std::string name = fmt::format("e{}", count_++);
    define(value.type(), name, code);
    return name;
  }

  void infix(const Value& a, const char* sign, const Value& b) {
    const bool adds = *sign == '+' || *sign == '-';
    const auto side = [&](const Value& value) {
      const hi::ScopedValue<bool> summing(is_summing_, adds);
      return operand(value);
    };
    const std::string left = side(a);
    result_ = fmt::format("({} {} {})", left, sign, side(b));
  }
  /// C widens a narrow integer to int, in which a product could overflow, and does not narrow the result.
  void arithmetic(const Value& a, const char* sign, const Value& b, bool wraps = true) {
    const Type type = a.type();
    if (type.bits() >= 32) return infix(a, sign, b);
    infix(wraps ? hi::Cast::make(Halide::UInt(32), a) : a, sign, b);
    result_ = fmt::format("(({}){})", name_of(type), result_);
  }

  void write_call(const std::string& function, const std::vector<Value>& args) {
    std::vector<std::string> operands;
    operands.reserve(args.size());
    for (const Value& arg : args) operands.push_back(operand(arg));
    result_ = fmt::format("{}({})", function, fmt::join(operands, ", "));
  }

  using IRVisitor::visit;
  void visit(const hi::IntImm* number) override {
    // The least number of a type is no literal of it.
    const char* suffix = number->type.bits() == 64 ? "L" : "";
    result_ = number->value >= 0 ? fmt::format("{}{}", number->value, suffix)
                                 : fmt::format("(-{}{} - 1)", -(number->value + 1), suffix);
    if (number->value < 0 && number->value > INT32_MIN) result_ = fmt::format("({}{})", number->value, suffix);
    if (number->type.bits() < 32) result_ = fmt::format("(({}){})", name_of(number->type), result_);
  }
  void visit(const hi::UIntImm* number) override {
    result_ = fmt::format("{}{}", number->value, number->type.bits() == 64 ? "UL" : "U");
    if (number->type.bits() < 32) result_ = fmt::format("(({}){})", name_of(number->type), result_);
  }
  void visit(const hi::FloatImm* number) override {
    const double value = number->value;
    const std::string type = name_of(number->type);
    if (std::isfinite(value)) {
      result_ = type == "float" ? fmt::format("({:.8e}f)", value) : fmt::format("({:.16e})", value);
    } else {
      result_ = fmt::format("(({}){})", type, std::isnan(value) ? "NAN" : value > 0 ? "INFINITY" : "-INFINITY");
    }
  }
  void visit(const hi::Variable* variable) override { result_ = own(variable->name); }
  void visit(const hi::Cast* cast) override {
    result_ = fmt::format("(({}){})", name_of(cast->type), operand(cast->value));
  }
  void visit(const hi::Reinterpret* cast) override {
    result_ = fmt::format("as_{}({})", name_of(cast->type), operand(cast->value));
  }
  void visit(const hi::Add* node) override { arithmetic(node->a, "+", node->b); }
  void visit(const hi::Sub* node) override { arithmetic(node->a, "-", node->b); }
  void visit(const hi::Mul* node) override { arithmetic(node->a, "*", node->b); }
  void visit(const hi::Div* node) override {
    if (node->type != Halide::Float(32)) return infix(node->a, "/", node->b);
    divides_ = true;
    write_call("kiln_divide", {node->a, node->b});
  }
  void visit(const hi::EQ* node) override { infix(node->a, "==", node->b); }
  void visit(const hi::NE* node) override { infix(node->a, "!=", node->b); }
  void visit(const hi::LT* node) override { infix(node->a, "<", node->b); }
  void visit(const hi::LE* node) override { infix(node->a, "<=", node->b); }
  void visit(const hi::And* node) override { infix(node->a, "&&", node->b); }
  void visit(const hi::Or* node) override { infix(node->a, "||", node->b); }
  void visit(const hi::Not* node) override { result_ = fmt::format("(!{})", operand(node->a)); }
  void visit(const hi::Select* node) override {
    const std::string condition = operand(node->condition), if_true = operand(node->true_value);
    result_ = fmt::format("({} ? {} : {})", condition, if_true, operand(node->false_value));
    if (node->type.bits() < 32) result_ = fmt::format("(({}){})", name_of(node->type), result_);
  }
  void visit(const hi::Load* load) override { result_ = fmt::format("{}[{}]", own(load->name), operand(load->index)); }
  void visit(const hi::Let* let) override {
    define(let->value.type(), let->name, whole(let->value));
    let->body.accept(this);
  }
  void visit(const Call* call) override {
    const std::vector<Value>& args = call->args;
    if (call->is_intrinsic(Call::div_round_to_zero)) return arithmetic(args[0], "/", args[1], false);
    if (call->is_intrinsic(Call::mod_round_to_zero)) return arithmetic(args[0], "%", args[1], false);
    if (call->is_intrinsic(Call::shift_right)) return arithmetic(args[0], ">>", args[1], false);
    if (call->is_intrinsic(Call::shift_left)) return arithmetic(args[0], "<<", args[1]);
    if (call->is_intrinsic(Call::bitwise_and)) return arithmetic(args[0], "&", args[1]);
    if (call->is_intrinsic(Call::bitwise_or)) return arithmetic(args[0], "|", args[1]);
    if (call->is_intrinsic(Call::bitwise_xor)) return arithmetic(args[0], "^", args[1]);
    if (call->is_intrinsic(Call::bitwise_not)) {
      result_ = fmt::format("(({})~{})", name_of(call->type), operand(args[0]));
      return;
    }
    if (call->name == kNegativeZero) {
      result_ = "as_float((uint)get_num_groups(1) << 31)";  // -0.0, from a height that is always 1.
      return;
    }
    const bool is_root = call->name == "sqrt" && call->type == Halide::Float(32);
    takes_roots_ |= is_root;
    write_call(is_root ? "kiln_sqrt" : call->name, args);
  }

  void visit(const hi::LetStmt* let) override {
    define(let->value.type(), let->name, whole(let->value));
    let->body.accept(this);
  }
  void visit(const hi::Store* store) override {
    const std::string value = whole(store->value);
    line(fmt::format("{}[{}] = {};", own(store->name), operand(store->index), value));
  }
  void visit(const hi::For* loop) override { write_loop(*loop, &OpenClWriter::write_for_thread); }
  void visit(const hi::IfThenElse* branch) override { write_branch(*branch, &OpenClWriter::write_for_thread); }
  /// Barriers are written elsewhere, and any other Evaluate is of a constant, which does nothing.
  void visit(const hi::Evaluate*) override {}

  /// The variables and arrays of which there is one for each turn.
  std::set<std::string> by_turn_;
  std::string text_, result_;
  size_t depth_ = 0;
  int count_ = 0;
  bool needs_double_ = false, divides_ = false, takes_roots_ = false, is_summing_ = false;
};

}  // namespace

std::string write_opencl(const Program& program) { return OpenClWriter().write(program); }

}  // namespace kiln::gpu
