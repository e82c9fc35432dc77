// Reads the text that printer.cc describes. The function holds exactly the bindings written: nothing is folded, and no
// guard is added. An attribute that is a single float is read by dmlc, which may round its last bit the other way.

#include <algorithm>
#include <map>
#include <sstream>
#include <tuple>
#include <unordered_map>

#include "ir/builder.h"
#include "ir/elements.h"
#include "ir/ops/host.h"
#include "ir/text.h"

namespace kiln {
namespace {

constexpr int kMaxBodyNesting = 128;

struct Declaration {
  /// As written, so that `%1` and `%"1"` differ.
  std::string key;
  /// Empty for a value that is only numbered.
  std::string name;
  std::optional<TensorType> type;
};

using Scope = std::unordered_map<std::string, Expr>;

/// Refuses what no tensor can be, as a builder does.
void check_limits(const TensorType& type) { Builder().parameter(type); }

class Parser {
 public:
  explicit Parser(std::string_view text) : in_(text) {}

  Function parse() {
    try {
      if (!in_.accept_word("fn")) in_.fail("expected \"fn\"");
      Function function = function_after_keyword(0);
      if (!in_.at_end()) in_.fail("expected the end of the text");
      return function;
    } catch (Error& fault) {
      throw std::move(fault).at(in_.place(statement_start_));
    }
  }

 private:
  TensorType type() {
    TensorType result;
    const std::string word = in_.word();
    std::istringstream stream(word);
    if (!(stream >> result.dtype)) in_.fail("there is no element type " + quote(word));
    in_.list("[", "]", [&] { result.shape.push_back(read_dim(in_)); });
    check_limits(result);
    return result;
  }

  Declaration value_name() {
    in_.expect("%");
    const bool is_numbered = in_.peek() >= '0' && in_.peek() <= '9';
    const std::string name = in_.name();
    return is_numbered ? Declaration{name, {}, {}} : Declaration{quote_if_needed(name), name, {}};
  }

  Declaration declaration() {
    Declaration declared = value_name();
    if (in_.accept(":")) declared.type = type();
    return declared;
  }

  void define(Scope& scope, const std::string& key, const Expr& value) {
    if (constants_.contains(key) || !scope.emplace(key, value).second) throw error("%{} is defined twice", key);
  }

  Expr operand(const Scope& scope) {
    const std::string key = value_name().key;
    if (const auto found = scope.find(key); found != scope.end()) return found->second;
    if (const auto found = constants_.find(key); found != constants_.end()) return found->second;
    in_.fail(fmt::format("%{} is not defined in this function", key));
  }

  Expr constant(const std::string& name) {
    const TensorType declared = type();
    if (in_.peek() == '.') in_.fail("the constant's elements were left out when this text was printed");
    return with_element_type(declared.dtype, [&]<typename T>(T) {
      std::vector<T> elements;
      in_.list("[", "]", [&] { elements.push_back(in_.number<T>()); });
      if (!is_static(declared.shape) || !volume(declared.shape).is(std::ssize(elements))) {
        throw error("a constant of type {} cannot have {} elements", declared, elements.size());
      }
      return Expr::constant(declared, Bytes::copy_of(elements.data(), elements.size() * sizeof(T)), name);
    });
  }

  Attrs attributes(const Op& op) {
    AttrFields fields;
    if (in_.peek() == '{') {
      in_.list("{", "}", [&] {
        const std::string key = in_.word();
        in_.expect("=");
        fields[key] = in_.peek() == '"' ? in_.name() : in_.balanced_text();
      });
    }
    if (!op.parse_attrs && !fields.empty()) throw error("{} takes no attributes", op.name);
    try {
      return op.parse_attrs ? op.parse_attrs(fields) : Attrs();
    } catch (const dmlc::Error& fault) {
      throw error("bad attributes for {}: {}", op.name, fault.what());
    }
  }

  std::shared_ptr<const SourceNode> source_node() {
    SourceNode node;
    in_.expect("(");
    node.name = in_.name();
    in_.expect(",");
    node.op_type = in_.name();
    in_.expect(",");
    node.opset = in_.number<int>();
    in_.expect(")");
    auto& shared = source_nodes_[{node.name, node.op_type, node.opset}];
    if (!shared) shared = std::make_shared<const SourceNode>(std::move(node));
    return shared;
  }

  static std::vector<TensorType> infer(const Binding& call) {
    Builder discarded;
    Relation relation(discarded, call);
    try {
      return call.op->body(relation);
    } catch (const std::logic_error&) {
      // A relation may rely on what every converter ensures, but a text can say anything.
      throw error("the operands and attributes of {} do not fit together", call.op->name);
    }
  }

  /// A written type wins where it may be the inferred one, because it names the symbols that the call defines.
  static TensorType reconcile(const Declaration& declared, const TensorType& inferred) {
    check_limits(inferred);
    if (!declared.type) return inferred;
    const auto may_be_equal = [](const Dim& a, const Dim& b) { return !equal(a, b).is(0); };
    if (declared.type->dtype != inferred.dtype ||
        !std::ranges::equal(declared.type->shape, inferred.shape, may_be_equal)) {
      throw error("%{} is declared as {}, but the call gives {}", declared.key, *declared.type, inferred);
    }
    return *declared.type;
  }

  Binding call(const std::vector<Declaration>& results, Scope& scope, int nesting) {
    const size_t start = statement_start_;
    const std::string name = in_.word();
    Binding binding{Op::find(name)};
    if (binding.op == nullptr) throw error("there is no operator {}", quote(name));
    in_.list("(", ")", [&] { binding.args.push_back(operand(scope)); });
    binding.attrs = attributes(*binding.op);
    while (in_.accept_word("fn")) {
      binding.bodies.push_back(std::make_shared<const Function>(function_after_keyword(nesting + 1)));
    }
    while (in_.accept("@")) binding.span.push_back(source_node());

    statement_start_ = start;
    const std::vector<TensorType> types = infer(binding);
    if (types.size() != results.size()) throw error("{} gives {} results, not {}", name, types.size(), results.size());
    std::optional<std::vector<Dim>> tracked;
    if (binding.is("from_dims")) tracked = binding.attrs.as<FromDimsAttrs>().elements;
    for (size_t i = 0; i < types.size(); ++i) {
      binding.results.push_back(Expr::variable(reconcile(results[i], types[i]), results[i].name, tracked));
      define(scope, results[i].key, binding.results.back());
    }
    return binding;
  }

  void statement(Function& function, Scope& scope, int nesting) {
    in_.peek();
    statement_start_ = in_.position();
    std::vector<Declaration> results;
    if (in_.peek() == '%') {
      results.push_back(declaration());
      while (in_.accept(",")) results.push_back(declaration());
      in_.expect("=");
    }
    if (results.size() == 1 && !results[0].type && in_.accept_word("const")) {
      if (scope.contains(results[0].key)) throw error("%{} is defined twice", results[0].key);
      define(constants_, results[0].key, constant(results[0].name));
    } else {
      function.bindings.push_back(call(results, scope, nesting));
    }
  }

  Function function_after_keyword(int nesting) {
    if (nesting > kMaxBodyNesting) in_.fail(fmt::format("bodies are nested more than {} deep", kMaxBodyNesting));
    Function function;
    Scope scope;
    in_.list("(", ")", [&] {
      const Declaration param = value_name();
      in_.expect(":");
      define(scope, param.key, function.params.emplace_back(Expr::variable(type(), param.name)));
    });
    in_.expect("{");
    while (!in_.accept_word("return")) statement(function, scope, nesting);
    in_.list("", "}", [&] { function.results.push_back(operand(scope)); });
    return function;
  }

  Scanner in_;
  size_t statement_start_ = 0;
  /// A constant may be read anywhere after its line, even in another function.
  Scope constants_;
  std::map<std::tuple<std::string, std::string, int>, std::shared_ptr<const SourceNode>> source_nodes_;
};

}  // namespace

Function parse_function(std::string_view text) { return Parser(text).parse(); }

}  // namespace kiln
