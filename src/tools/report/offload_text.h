#pragma once
// The offload report for people, from its JSON.

#include <string>
#include <string_view>

namespace kiln {

/// The totals, and the layers that the accelerator is for but did not take, or that a GPU cannot run.
std::string offload_summary(std::string_view json);
/// The totals, and every layer.
std::string offload_text(std::string_view json);
/// For Graphviz: green if offloaded, red where a constraint was missed, yellow if kept, and grey for the rest.
std::string offload_graph(std::string_view json);

}  // namespace kiln
