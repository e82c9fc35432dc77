#include "tools/report/kernel_list.h"

#include <algorithm>
#include <sstream>

#include "codegen/schedule_chooser.h"

namespace kiln {
namespace {

std::string commented(const std::string& title, const std::string& text) {
  std::string result = "# " + title + "\n";
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) result += "#   " + line + "\n";
  return result;
}

/// The trace's text, with the choices beside the algorithm and each knob.
std::string annotated(const Trace& trace, const Names& algorithms) {
  const auto remarked = [](const Trace& part, const std::string& remark) {
    std::string line = to_string(part);
    return line.insert(line.size() - 1, "  # " + remark);
  };
  std::string text = remarked({.algorithm = trace.algorithm}, fmt::format("of {}", fmt::join(algorithms, ", ")));
  for (const Knob& knob : trace.knobs) {
    if (knob.shapes_stages)
      text += remarked({.knobs = {knob}}, fmt::format("{} to {}", knob.choices.front(), knob.choices.back()));
  }
  return text + to_string(Trace{.steps = trace.steps, .remarks = trace.remarks});
}

}  // namespace

KernelList::KernelList(LibrarySpec spec) : spec_(std::move(spec)), workloads_(list_workloads(spec_)) {
  ScheduleChooser chooser(spec_);
  for (const Workload& workload : workloads_) {
    const Binding& first = *workload.calls.front();
    const Kernel kernel = chooser.lower(first, *workload.version);
    Entry entry{.number = static_cast<int>(entries_.size()) + 1,
                .workload = workload.key,
                .target = workload.version->target.name(),
                .name = kernel.name,
                .result_type = to_string(first.result().type()),
                .flops = static_cast<double>(kernel.flops.value_or(0)) * static_cast<double>(workload.calls.size()),
                .trace = kernel.trace};
    for (const Binding* call : workload.calls) {
      Names& nodes = entry.uses.emplace_back();
      for (const auto& node : call->span) nodes.push_back(node->name);
    }
    entries_.push_back(std::move(entry));
  }
}

std::vector<const KernelList::Entry*> KernelList::find(const std::string& name) const {
  const auto is_numbered = [&](const Entry& entry) {
    return std::to_string(entry.number) == name || entry.workload == name;
  };
  const auto holds_node = [&](const Entry& entry) {
    return std::ranges::any_of(entry.uses, [&](const Names& nodes) { return std::ranges::count(nodes, name) > 0; });
  };
  // Some exporters name nodes by numbers.
  const bool by_number = std::ranges::any_of(entries_, is_numbered);
  std::vector<const Entry*> found;
  for (const Entry& entry : entries_) {
    if (by_number ? is_numbered(entry) : holds_node(entry)) found.push_back(&entry);
  }
  if (!found.empty()) return found;
  throw error("no kernel has the number, workload or node {}", quote(name))
      .note(fmt::format("the model has {} kernels; a node that was folded away or became a view is in none",
                        entries_.size()))
      .help("leave out --kernel to list them");
}

std::string KernelList::show(const Entry& entry, KernelView view) const {
  const Workload& workload = workloads_.at(entry.number - 1);
  return show_kernel(*workload.calls.front(), workload.version->code.placements, workload.version->target, &entry.trace,
                     view);
}

Names KernelList::algorithms(const Entry& entry) const {
  const Workload& workload = workloads_.at(entry.number - 1);
  return algorithms_for(*workload.calls.front(), workload.version->code.placements, workload.version->target);
}

std::string KernelList::schedule_text(const Entry& entry, bool explained) const {
  Names nodes;
  for (const std::string& node : entry.uses.front()) nodes.push_back(quote(node));
  std::string text = fmt::format("# {}. {} of {}", entry.number, entry.name, fmt::join(nodes, ", "));
  text += entry.uses.size() > 1 ? fmt::format(", and {} more like it\n", entry.uses.size() - 1) : "\n";
  if (explained) text += commented("Compute", show(entry, KernelView::kCompute));
  text += fmt::format("kernel {} for {}\n{}", entry.workload, entry.target, annotated(entry.trace, algorithms(entry)));
  if (explained) text += commented("Loops", show(entry, KernelView::kLoops));
  return text;
}

}  // namespace kiln
