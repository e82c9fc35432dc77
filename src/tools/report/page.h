#pragma once

#include <nlohmann/json.hpp>

#include "codegen/library.h"
#include "ir/summary.h"

namespace kiln::report {

/// What running the compiled model showed.
struct Profile {
  /// The seconds of each kernel that has this name and these nodes.
  std::multimap<std::pair<std::string, std::vector<std::string>>, double> kernels;
  /// Of the input tensors that it ran on; empty if it did not run.
  std::vector<Ints> shapes;
  /// The same by name, for the inputs that are plain tensors.
  std::map<std::string, Ints> inputs;
};

/// {target, steps: [{name, nodes, depth, seconds, flops}], blocks: [{type, first, last, offset, bytes, kind}],
/// arena, sizes}, for the first version.
nlohmann::json plan_json(const LibrarySpec& spec, const Profile& profile);

/// What page/*.js draw.
struct Page {
  std::string title;
  GraphSummary graph;
  TensorTypes types;
  /// Where sizes are open, the types in the run that was timed.
  TensorTypes run_types;
  /// For each place to stop at, what it leaves out and the flag that does so.
  std::vector<std::pair<std::string, std::string>> cuts;
  /// The offload report, if there is one.
  std::string offload;
  /// The plan, or else why the model does not compile.
  nlohmann::json plan;
  std::string fault;
  /// How it was timed, or why it was not.
  std::string timing;
};

extern const std::string_view kPageTemplate;

/// One HTML file that needs no other.
std::string page_html(const Page& page);

}  // namespace kiln::report
