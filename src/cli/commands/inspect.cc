#include "cli/command.h"
#include "cli/extract.h"
#include "cli/model_file.h"
#include "cli/page.h"
#include "cli/report.h"
#include "cli/tensors.h"
#include "driver/states.h"
#include "entry/compilation.h"
#include "frontends/onnx/post_processing.h"
#include "frontends/onnx/reference.h"
#include "ir/reference.h"
#include "ir/text.h"
#include "kiln/model.h"
#include "remote/host.h"
#include "runtime/dtype.h"
#include "tools/report/offload.h"
#include "tools/report/offload_text.h"

namespace kiln::cli {
namespace {

struct InspectArguments {
  std::filesystem::path model;
  CompileOptions options;
  /// The first flag given that only means something for an ONNX file.
  std::string compiler_flag;
  /// The pass after which to print the IR.
  std::optional<std::string> after;
  std::filesystem::path extract;
  PageOptions page;
  bool passes = false;
  bool operators = false, ir_operators = false;
  bool json = false;
};

/// `shape` has a number for each fixed size, and a name or an expression for any other.
Json port_json(const std::string& name, bool is_sequence, bool is_optional, DLDataType dtype, const Json& shape) {
  return {{"name", name},
          {"dtype", type_name(dtype)},
          {"shape", is_sequence ? Json() : shape},
          {"sequence", is_sequence},
          {"optional", is_optional}};
}

Json ports_json(const std::vector<Port>& ports, const std::vector<Expr>& tensors) {
  Json list = Json::array();
  size_t first = 0;
  for (const Port& port : ports) {
    const Expr& value = tensors.at(first + (port.is_optional ? 1 : 0));
    Json shape = Json::array();
    for (const Dim& size : value.shape())
      shape.push_back(size.is_static() ? Json(size.value()) : Json(to_string(size)));
    list.push_back(port_json(port.name, port.is_sequence, port.is_optional,
                             runtime::to_dlpack(static_cast<int32_t>(value.dtype())), shape));
    first += port.tensor_count();
  }
  return list;
}

Json ports_json(const KilnSignature& signature) {
  Json list = Json::array();
  for (const KilnPort& port : ports(signature)) {
    const KilnTensorInfo& value = signature.tensors[value_tensor(port)];
    Json shape = Json::array();
    for (int axis = 0; axis < value.ndim; ++axis) {
      shape.push_back(value.shape[axis] >= 0 ? Json(value.shape[axis]) : Json(value.dim_names[axis]));
    }
    list.push_back(port_json(port.name, port.is_sequence != 0, port.is_optional != 0, value.dtype, shape));
  }
  return list;
}

Json describe_library(const InspectArguments& arguments) {
  const Model model = remote::Host(arguments.page.on).load(arguments.model);
  const KilnModelInfo& info = model.info();
  Json report = {{"inputs", ports_json(info.inputs)}, {"outputs", ports_json(info.outputs)}, {"targets", info.targets}};
  for (const KilnState& state : model.states())
    report["states"][info.inputs.tensors[state.input].name] = info.outputs.tensors[state.output].name;
  return report;
}

/// Where the options ask for several versions, it shows the most general one for the best target.
Json describe_model(const InspectArguments& arguments) {
  const CompileOptions& options = arguments.options;
  const Compilation compilation(options);
  const Target& target = compilation.plan.targets.front();
  const std::string stage = arguments.after.value_or("import");
  if (stage != "import") require_pass(stage);
  SourcePtr file = compilation.read(arguments.model);
  Json cuts = Json::array();
  if (options.outputs.empty()) {
    for (const auto& cut : file->post_processing_cuts())
      cuts.push_back({{"before", cut.before}, {"outputs", cut.tensors}});
  }

  Module module;
  Findings found;
  if (offloads(target) || !options.tuning_log.empty()) {
    Modules modules = compilation.import(std::move(file));
    module = modules.back().front();
    std::ignore = compilation.prepare(std::move(modules), &found);
  } else {
    ImportOptions general = compilation.frontend;
    general.shapes = compilation.shape_sets.back();
    module = std::exchange(file, nullptr)->import_usual(general);
  }
  const std::vector<State> states = find_states({module}, options.states);
  if (stage != "import") module.main = optimize(std::move(module.main), target, compilation.plan, stage).function;

  Json report = {{"inputs", ports_json(module.inputs, module.main.params)},
                 {"outputs", ports_json(module.outputs, module.main.results)},
                 {"remarks", Json::array()},
                 {"cuts", cuts}};
  for (const State& state : states)
    report["states"][plain_names(module.inputs)[state.input]] = plain_names(module.outputs)[state.output];
  for (const Remark& remark : module.remarks) {
    report["remarks"].push_back({{"node", describe(remark.span)}, {"text", remark.text}});
  }
  if (!options.tuning_log.empty()) report["tuned"] = Json::array();
  for (const auto& [span, winner] : found.tuned) {
    report["tuned"].push_back({{"node", describe(span)},
                               {"workload", winner.workload},
                               {"algorithm", winner.algorithm},
                               {"speedup", 1 / winner.ratio}});
  }
  if (!found.offload.empty()) report["offload"] = Json::parse(found.offload);
  if (arguments.after) report["ir"] = print(module.main);
  return report;
}

std::string text_of(const Json& value) {
  return value.is_string() ? printable(value.get<std::string>()) : value.dump();
}

void print_ports(const std::string& title, const Json& ports) {
  std::vector<std::vector<std::string>> rows;
  for (const Json& port : ports) {
    std::vector<std::string> sizes;
    for (const Json& size : port["shape"]) sizes.push_back(text_of(size));
    const std::string dtype = port["dtype"];
    const std::string type =
        port["sequence"].get<bool>() ? "sequence of " + dtype : fmt::format("{}[{}]", dtype, fmt::join(sizes, ", "));
    rows.push_back({text_of(port["name"]), (port["optional"].get<bool>() ? "optional " : "") + type});
  }
  say("{}:\n", title);
  print_table(rows, "<<");
}

void print_description(const Json& report) {
  print_ports("inputs", report["inputs"]);
  print_ports("outputs", report["outputs"]);
  if (report.contains("states")) {
    std::vector<std::vector<std::string>> rows;
    for (const auto& [input, output] : report["states"].items())
      rows.push_back({printable(input), "from " + text_of(output)});
    say("states:\n");
    print_table(rows, "<<");
  }
  if (report.contains("targets")) say("targets: {}\n", text_of(report["targets"]));
  if (report.contains("remarks") && !report["remarks"].empty()) {
    say("remarks:\n");
    for (const Json& remark : report["remarks"]) {
      say("  {}: {}\n", text_of(remark["node"]), text_of(remark["text"]));
    }
  }
  for (const Json& cut : report.value("cuts", Json::array())) {
    say("to stop before {}:\n  {}\n", text_of(cut["before"]),
        onnx_frontend::outputs_flag(cut["outputs"].get<std::vector<std::string>>()));
  }
  if (report.contains("tuned")) {
    say("tuned kernels:{}\n", report["tuned"].empty() ? " none" : "");
    for (const Json& kernel : report["tuned"])
      say("  {:.2f}x  {}  {}\n", kernel["speedup"].get<double>(), text_of(kernel["algorithm"]),
          text_of(kernel["node"]));
  }
  if (report.contains("offload")) say("\n{}", offload_text(report["offload"].dump()));
  if (report.contains("ir")) say("\n{}", report["ir"].get<std::string>());
}

void print_passes(bool as_json) {
  Json list = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, description] : list_passes()) {
    list.push_back({{"name", name}, {"description", description}});
    rows.push_back({name, description});
  }
  if (as_json) {
    print_json({{"passes", list}});
  } else {
    print_table(rows, "<<");
  }
}

void print_reference(const std::string& markdown, bool as_json) {
  if (as_json) {
    print_json({{"markdown", markdown}});
  } else {
    say("{}", markdown);
  }
}

void inspect_command(const InspectArguments& arguments) {
  if (arguments.passes) return print_passes(arguments.json);
  if (arguments.operators) return print_reference(onnx_frontend::operator_reference(), arguments.json);
  if (arguments.ir_operators) return print_reference(ir_operator_reference(), arguments.json);

  const bool has_shapes = !arguments.options.shapes.empty();
  const bool compiled = is_library(arguments.model, has_shapes ? "--shape" : arguments.compiler_flag);
  if (!compiled && !arguments.page.on.empty()) throw UsageError("--on requires --html, or a compiled library");
  const Json report = compiled ? describe_library(arguments) : describe_model(arguments);
  deliver(report, arguments.json, [&] { print_description(report); });
}

void describe_inspect(Command& command) {
  auto& arguments = command.keep<InspectArguments>();
  command.example("kiln inspect yolo.onnx --after import");
  const Option model = command.path("model", arguments.model, "FILE", "An ONNX file or a compiled library");
  const Option after = command
                           .parsed(
                               "--after", [&](const std::string& pass) { arguments.after = pass; }, "PASS",
                               "Print the IR after this pass, or after `import`")
                           .for_compiler()
                           .needs(model);
  const Option extract =
      command.path("--extract", arguments.extract, "FILE", "Save the part between --inputs and --outputs as ONNX")
          .needs(model)
          .excludes(after);
  const Option html =
      command.path("--html", arguments.page.output, "FILE", "Write a page with the graph, kernel times and memory plan")
          .needs(model)
          .excludes(after)
          .excludes(extract);
  PageOptions& page = arguments.page;
  command
      .repeated("--input", page.feeds, "NAME=FILE",
                "Time the page's kernels on this .npy file or picture (default: made up)")
      .needs(html);
  command
      .path("--preprocess", page.preprocess, "CONFIG",
            "How pictures become inputs: imagenet, yolo, unit or a config file")
      .needs(html);
  command.threads(page.run.threads).needs(html);
  command.gpu(page.run.gpu).needs(html);
  command.place(page.on, "Time them, or load a library, on ssh://[user@]host[:port] or under qemu, node or wine");
  const Option passes = command.flag("--passes", arguments.passes, "List the passes in order").excludes(model);
  const Option operators =
      command.flag("--operators", arguments.operators, "Print the reference of supported ONNX operators, as Markdown")
          .excludes(model)
          .excludes(passes);
  command.flag("--ir-operators", arguments.ir_operators, "Print the reference of the IR's operators, as Markdown")
      .excludes(model)
      .excludes(passes)
      .excludes(operators);
  command.compiler_options(arguments.options);
  command.path("--tuning-log", arguments.options.tuning_log, "FILE", "List the kernels that this log has tuned")
      .for_compiler();
  command.json(arguments.json);
  command.action([&, model, extract, html] {
    if (!model.is_given() && !arguments.passes && !arguments.operators && !arguments.ir_operators) {
      throw UsageError("a model, --passes, --operators or --ir-operators is required");
    }
    if (extract.is_given()) {
      const auto describe = [&] { return describe_model(arguments); };
      return extract_part(arguments.model, arguments.extract, arguments.options, describe, arguments.json);
    }
    if (html.is_given()) return write_page(arguments.model, arguments.page, arguments.options, arguments.json);
    arguments.compiler_flag = command.first_compiler_flag();
    inspect_command(arguments);
  });
}

KILN_COMMAND("inspect", 50, "Show a model's inputs, outputs and IR, or what the compiler has", describe_inspect);

}  // namespace
}  // namespace kiln::cli
