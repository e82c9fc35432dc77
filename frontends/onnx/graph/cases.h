#pragma once
// The IR's ranks are static, and a model's may depend on a size or a value: Squeeze of f32[n, 8] has rank 1 if n is 1.
// So a converter asks `decide`, and the graph is imported again for each other answer. Each such *case* checks its own
// answers with guards, and a run takes the first whose guards hold.

#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "frontends/onnx/converter.h"
#include "ir/module.h"

namespace kiln::onnx_frontend {

/// Whether `condition` holds in the case that is being imported. `usual` is the answer in the first case, and `subject`
/// completes "whether ...". `part` tells apart the questions of one node.
bool decide(const Node& node, const Dim& condition, bool usual, const std::string& subject, int part = 0);

/// For sizes that are valid but rare, and whose lowering would be slower: true in the ordinary cases, which then assume
/// `condition`, and false in the general ones after them, which must be right whether or not it holds. However many
/// nodes ask, the graph is imported only once more. `subject` completes "... assumes that".
bool usually(const Node& node, const Dim& condition, const std::string& subject);

/// For each question, in the order in which they come up, whether it gets its unusual answer.
using Case = std::vector<bool>;

/// The answers of one import.
class Decisions {
 public:
  /// Questions past the end of `given` get their usual answers.
  explicit Decisions(Case given = {}) : answers_(std::move(given)) {}

  [[nodiscard]] const Case& answers() const { return answers_; }

  /// By question, why the model does not import with the other answer to it and the same ones before.
  std::map<size_t, std::string> refusals;
  /// Whether `usually` gives false, and whether it has assumed anything.
  bool is_general = false, has_assumed = false;

 private:
  friend bool decide(const Node&, const Dim&, bool, const std::string&, int);

  struct Answer {
    size_t question;
    bool holds;
  };

  Case answers_;
  size_t asked_ = 0;
  std::unordered_map<Dim, Answer> by_condition_;
  /// A loop's body is imported several times, each with new symbols.
  std::map<std::tuple<const void*, std::string, int>, Answer> by_node_;
};

using ImportCase = std::function<Module(Decisions&)>;

/// At most `limit` cases, those with the fewest unusual answers first. One that does not import is left out, and a run
/// that needs it is told why. If none does, this throws the first one's Error.
std::vector<Module> import_each_case(const ImportCase& import, size_t limit);

}  // namespace kiln::onnx_frontend
