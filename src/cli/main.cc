// The grammar of the command line, and the exit status. Only this file includes CLI11, which is slow to compile.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <new>

#include "cli/commands.h"

namespace kiln::cli {
namespace {

constexpr int kBadInput = 1;
constexpr int kBadUsage = 2;
constexpr int kMaxThreads = 1024;
constexpr const char* kCompilerGroup = "Compiler options";

/// Reads "images=1x3x640x640". A name may itself hold "=", and a scalar has no sizes.
void add_shape(const std::string& text, CompileOptions& options) {
  const auto malformed = [&] {
    return CLI::ValidationError("--shape",
                                fmt::format("\"{}\" is not a name and sizes, as in images=1x3x640x640", text));
  };
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos || equals == 0) throw malformed();
  std::vector<int64_t> shape;
  const char* const end = text.data() + text.size();
  for (const char* at = text.data() + equals + 1; at != end;) {
    if (!shape.empty() && *at++ != 'x') throw malformed();
    const auto [next, failure] = std::from_chars(at, end, shape.emplace_back());
    if (failure != std::errc() || shape.back() < -1) throw malformed();
    at = next;
  }
  options.shapes[text.substr(0, equals)].push_back(std::move(shape));
}

/// An option that takes one value each time that it is given.
CLI::Option* add_repeated(CLI::App& command, const std::string& flag, std::vector<std::string>& values,
                          const std::string& placeholder, const std::string& help) {
  return command.add_option(flag, values, help)->type_name(placeholder)->allow_extra_args(false);
}

void add_compiler_options(CLI::App& command, CompileOptions& options) {
  const auto add_shapes = [&options](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) add_shape(text, options);
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--shape", add_shapes,
          "Fix an input's sizes, but for any -1. Repeat for specialised versions beside the general one")
      ->type_name("NAME=1x3x224x224")
      ->allow_extra_args(false);
  for (CLI::Option* option : {
           add_repeated(command, "--target", options.targets, "TARGET",
                        "native (the default), x86-64-v2, x86-64-v3 or x86-64-v4. Repeat to serve several CPUs"),
           add_repeated(command, "--inputs", options.inputs, "A,B", "Start the graph at these tensors")->delimiter(','),
           add_repeated(command, "--outputs", options.outputs, "C,D", "End the graph at these tensors")->delimiter(','),
           add_repeated(command, "--disable-pass", options.disabled_passes, "NAME",
                        "Leave out a pass; `kiln inspect --passes` lists them"),
           command.add_flag("--strict-resize", options.strict_resize,
                            "Refuse a Resize that needs the general operator"),
       }) {
    option->group(kCompilerGroup);
  }
}

std::string first_compiler_flag(const CLI::App& command) {
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group() == kCompilerGroup && option->count() > 0) return option->get_name();
  }
  return {};
}

void add_json(CLI::App& command, bool& json) { command.add_flag("--json", json, "Report as JSON"); }

void add_threads(CLI::App& command, int& threads) {
  command.add_option("--threads", threads, "Threads to run on (default: every CPU that the process may use)")
      ->check(CLI::Range(1, kMaxThreads).description(""))
      ->type_name("N");
}

CLI::Option* add_path(CLI::App& command, const std::string& flag, std::filesystem::path& path,
                      const std::string& placeholder, const std::string& help) {
  return command.add_option_function<std::string>(
                    flag, [&path](const std::string& text) { path = text; }, help)
      ->type_name(placeholder);
}

void add_compile(CLI::App& app, CompileArguments& arguments) {
  CLI::App& command = *app.add_subcommand("compile", "Compile an ONNX model to a shared library and its C header");
  command.footer("Example:\n  kiln compile yolo.onnx -o yolo.so --shape images=1x3x640x640");
  add_path(command, "model", arguments.model, "FILE", "The ONNX file")->required();
  add_path(command, "-o,--output", arguments.output, "FILE", "The library to write; the header goes beside it")
      ->required();
  add_compiler_options(command, arguments.options);
  command.add_option("--prefix", arguments.options.prefix, "Start exported functions' names with this (default: kiln)")
      ->type_name("NAME")
      ->group(kCompilerGroup);
  add_json(command, arguments.json);
  command.callback([&arguments] { compile_command(arguments); });
}

void add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App& command = *app.add_subcommand("run", "Run a compiled model on .npy files");
  command.footer("Example:\n  kiln run yolo.so --input images=photo.npy --output results");
  add_path(command, "library", arguments.library, "FILE", "The library that `kiln compile` wrote")->required();
  add_repeated(command, "--input", arguments.feeds, "NAME=FILE", "A .npy file for an input. Repeat for each input");
  command.add_flag("--random", arguments.random, "Make up the inputs that are not given");
  add_path(command, "--output", arguments.output, "DIR", "Write each output as a .npy file in this folder");
  add_threads(command, arguments.threads);
  add_json(command, arguments.json);
  command.callback([&arguments] { run_command(arguments); });
}

void add_bench(CLI::App& app, BenchArguments& arguments) {
  CLI::App& command = *app.add_subcommand("bench", "Time a model, and each of its kernels");
  command.footer("Example:\n  kiln bench yolo.onnx --shape images=1x3x640x640 --threads 1 --profile");
  add_path(command, "model", arguments.model, "FILE", "A compiled library, or an ONNX file to compile")->required();
  add_repeated(command, "--input", arguments.feeds, "NAME=FILE", "A .npy file for an input (default: made-up values)");
  add_threads(command, arguments.threads);
  command.add_option("--runs", arguments.runs, "Runs to time (default: as many as fit in 2 seconds, and at least 10)")
      ->check(CLI::Range(1, 10'000'000).description(""))
      ->type_name("N");
  command.add_flag("--profile", arguments.profile, "List every kernel, with GFLOP/s and GB/s against measured peaks");
  add_compiler_options(command, arguments.options);
  add_json(command, arguments.json);
  command.callback([&] {
    arguments.compiler_flag = first_compiler_flag(command);
    bench_command(arguments);
  });
}

void add_inspect(CLI::App& app, InspectArguments& arguments) {
  CLI::App& command = *app.add_subcommand("inspect", "Show a model's inputs, outputs and IR, or what the compiler has");
  command.footer("Example:\n  kiln inspect yolo.onnx --after import");
  CLI::Option* model = add_path(command, "model", arguments.model, "FILE", "An ONNX file or a compiled library");
  command.add_option("--after", arguments.after, "Print the IR after this pass, or after `import`")
      ->type_name("PASS")
      ->group(kCompilerGroup)
      ->needs(model);
  CLI::Option* passes = command.add_flag("--passes", arguments.passes, "List the passes in order")->excludes(model);
  command.add_flag("--operators", arguments.operators, "Print the reference of supported ONNX operators, as Markdown")
      ->excludes(model)
      ->excludes(passes);
  add_compiler_options(command, arguments.options);
  add_json(command, arguments.json);
  command.callback([&, model] {
    if (model->count() == 0 && !arguments.passes && !arguments.operators) {
      throw CLI::RequiredError("a model, --passes or --operators");
    }
    arguments.compiler_flag = first_compiler_flag(command);
    inspect_command(arguments);
  });
}

int fail(int status, const std::string& message) {
  std::fputs(("error: " + message + "\n").c_str(), stderr);
  return status;
}

int dispatch(int argc, char** argv) {
  CLI::App app("Compiles ONNX models to shared libraries for the CPU, and runs them.", "kiln");
  app.footer(
      "Example:\n  kiln compile model.onnx -o model.so\n  kiln run model.so --input image=cat.npy --output results\n\n"
      "Exit status: 0 done, 1 bad input, 2 bad usage.");
  app.set_version_flag("--version", "kiln " KILN_VERSION);
  app.require_subcommand(0, 1);
  CompileArguments compile;
  RunArguments run;
  BenchArguments bench;
  InspectArguments inspect;
  add_compile(app, compile);
  add_run(app, run);
  add_bench(app, bench);
  add_inspect(app, inspect);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& fault) {
    const std::string command = app.get_subcommands().empty() ? "" : app.get_subcommands().front()->get_name() + " ";
    return fail(kBadUsage, fmt::format("{}\n  help: see `kiln {}--help`", fault.what(), command));
  }
  if (app.get_subcommands().empty()) return fail(kBadUsage, "a subcommand is required\n\n" + app.help());
  return std::fflush(stdout) == 0 ? 0 : fail(kBadInput, "cannot write to the standard output");
}

}  // namespace
}  // namespace kiln::cli

int main(int argc, char** argv) {
  using kiln::cli::fail;
  try {
    return kiln::cli::dispatch(argc, argv);
  } catch (const std::bad_alloc&) {
    return fail(kiln::cli::kBadInput, "there is not enough memory");
  } catch (const std::exception& fault) {
    return fail(kiln::cli::kBadInput, fault.what());
  }
}
