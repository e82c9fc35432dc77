// The grammar of the command line. Only this file includes CLI11, which is slow to compile.
#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <deque>

#include "api/plugin/load.h"
#include "cli/caller.h"
#include "cli/python.h"
#include "driver/errors.h"
#include "support/janitor.h"

namespace kiln::cli {
namespace {

constexpr const char* kCompilerGroup = "Compiler options";

std::deque<Subcommand>& subcommands() {
  static std::deque<Subcommand> all;
  return all;
}

/// Reads "images=1x3x640x640". A name may itself hold "=", and a scalar has no sizes.
void add_shape(const std::string& flag, const std::string& text, Command::Shapes& shapes) {
  const auto malformed = [&] {
    return CLI::ValidationError(flag, fmt::format("\"{}\" is not a name and sizes, as in images=1x3x640x640", text));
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
  shapes[text.substr(0, equals)].push_back(std::move(shape));
}

void add_state(const std::string& text, CompileOptions& options) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos || equals == 0)
    throw CLI::ValidationError(
        "--state",
        fmt::format("\"{}\" is neither INPUT=OUTPUT, as in h=hn, nor INPUT=, which says that an input is no state",
                    text));
  if (!options.states.emplace(text.substr(0, equals), text.substr(equals + 1)).second)
    throw CLI::ValidationError("--state", fmt::format("\"{}\" is given twice", text.substr(0, equals)));
}

CLI::Option* add_each(CLI::App& app, const std::string& flag, const std::string& help,
                      const std::function<void(const std::string&)>& take) {
  const auto take_all = [take](const std::vector<std::string>& texts) { std::ranges::for_each(texts, take); };
  return app.add_option_function<std::vector<std::string>>(flag, take_all, help)->allow_extra_args(false);
}

}  // namespace

Option& Option::required() {
  option_->required();
  return *this;
}

Option& Option::comma_separated() {
  if (caller() == nullptr) option_->delimiter(',');  // A function has lists, and its names may hold commas.
  return *this;
}

Option& Option::one_of(const std::vector<std::string>& choices) {
  option_->check(CLI::IsMember(choices).description(""));
  return *this;
}

Option& Option::needs(const Option& other) {
  option_->needs(other.option_);
  return *this;
}

Option& Option::excludes(const Option& other) {
  option_->excludes(other.option_);
  return *this;
}

Option& Option::for_compiler() {
  option_->group(kCompilerGroup);
  return *this;
}

bool Option::is_given() const { return option_->count() > 0; }

void Command::example(const std::string& lines) {
  app_.footer("Example:\n  " + CLI::detail::find_and_replace(lines, "\n", "\n  "));
}

Option Command::flag(const std::string& flag, bool& value, const std::string& help) {
  return Option(app_.add_flag(flag, value, help));
}

Option Command::parsed(const std::string& flag, const std::function<void(const std::string&)>& take,
                       const std::string& placeholder, const std::string& help) {
  return Option(app_.add_option_function<std::string>(flag, take, help)->type_name(placeholder));
}

Option Command::text(const std::string& flag, std::string& value, const std::string& placeholder,
                     const std::string& help) {
  return parsed(flag, [&value](const std::string& text) { value = text; }, placeholder, help);
}

Option Command::path(const std::string& flag, std::filesystem::path& value, const std::string& placeholder,
                     const std::string& help) {
  return parsed(flag, [&value](const std::string& text) { value = text; }, placeholder, help);
}

Option Command::repeated(const std::string& flag, std::vector<std::string>& values, const std::string& placeholder,
                         const std::string& help) {
  CLI::Option* option = app_.add_option(flag, values, help)->type_name(placeholder);
  return Option(option->allow_extra_args(option->get_positional()));
}

Option Command::integer(const std::string& flag, int& value, int least, int most, const std::string& help) {
  return Option(app_.add_option(flag, value, help)->check(CLI::Range(least, most).description(""))->type_name("N"));
}

Option Command::number(const std::string& flag, double& value, double least, double most, const std::string& help) {
  // Written so that it refuses NaN, which CLI::Range takes.
  const auto take = [=, &value](const double& given) {
    if (!(given >= least && given <= most))
      throw UsageError(fmt::format("{}: {} is not from {} to {}", flag, given, least, most));
    value = given;
  };
  return Option(app_.add_option_function<double>(flag, take, help)->type_name("NUMBER"));
}

void Command::json(bool& value) { flag("--json", value, "Report as JSON"); }

Option Command::threads(int& value) {
  constexpr int kMostThreads = 1024;
  return integer("--threads", value, 1, kMostThreads,
                 "Threads to run on (default: every CPU that the process may use)");
}

Option Command::gpu(int& value) {
  constexpr int kLastGpu = 1023;
  return integer("--gpu", value, 0, kLastGpu,
                 "For the targets cuda and opencl, the GPU to run on (default: 0, the first)");
}

Option Command::place(std::string& value, const std::string& help) {
  const auto take = [&value](const std::string& text) {
    // Most likely an unset variable in a script, and then the results would pass for another machine's.
    if (text.empty()) fmt::print(stderr, "warning: --on is empty, so the model runs on this machine\n");
    value = text;
  };
  return parsed("--on", take, "PLACE", help);
}

void Command::shapes(const std::string& flag, Shapes& shapes, const std::string& help) {
  add_each(app_, flag, help, [flag, &shapes](const std::string& text) {
    add_shape(flag, text, shapes);
  })->type_name("NAME=1x3x224x224");
}

void Command::shapes(CompileOptions& options) {
  shapes("--shape", options.shapes,
         "Fix an input's sizes, but for any -1. Repeat for specialised versions beside the general one");
}

void Command::plugins(CompileOptions& options) {
  if (const Caller* function = caller()) {
    options.converters = function->converters;
    options.warn = function->warn;
  }
  const auto take = [&options](const std::string& text) {
    if (is_script(text) && !can_read_scripts()) throw NeedsPython();
    options.plugins.emplace_back(text);
  };
  add_each(app_, "--plugin",
           "Load converters from this .py file, or those or accelerators from this library. Repeatable", take)
      ->type_name("FILE")
      ->group(kCompilerGroup);
}

void Command::compiler_options(CompileOptions& options) {
  shapes(options);
  repeated("--target", options.targets, "TARGET",
           "native (the default), x86-64-v2, -v3 or -v4, aarch64, armv7, wasm32, x86_64-windows, x86_64-linux-musl, "
           "aarch64-linux-musl, aarch64-android, aarch64-macos, amx, amx-sim, opencl, or cuda as in cuda+sm_87. "
           "Repeat to serve several machines")
      .for_compiler();
  repeated("--inputs", options.inputs, "A,B", "Start the graph at these tensors").comma_separated().for_compiler();
  repeated("--outputs", options.outputs, "C,D", "End the graph at these tensors").comma_separated().for_compiler();
  add_each(app_, "--state",
           "Feed OUTPUT to INPUT in the next step, as in h=hn. INPUT= alone says that an input is no state. Repeat for "
           "several",
           [&options](const std::string& text) { add_state(text, options); })
      ->type_name("INPUT=OUTPUT")
      ->group(kCompilerGroup);
  repeated("--disable-pass", options.disabled_passes, "NAME", "Leave out a pass; `kiln inspect --passes` lists them")
      .for_compiler();
  flag("--strict-resize", options.strict_resize, "Refuse a Resize that needs the general operator").for_compiler();
  flag("--no-templates", options.no_templates, "Schedule every kernel automatically, from its reference compute")
      .for_compiler();
  flag("--require-offload", options.require_offload, "Refuse to leave a matrix product or convolution on the CPU")
      .for_compiler();
  repeated("--keep-on-cpu", options.keep_on_cpu, "NODES", "Keep these nodes off the accelerator or the GPU")
      .comma_separated()
      .for_compiler();
  plugins(options);
}

void Command::schedule_options(CompileOptions& options) {
  path("--schedules", options.schedules, "FILE", "Replay these traces, as `kiln schedule` prints them").for_compiler();
  path("--tuning-log", options.tuning_log, "FILE", "Use the schedules that `kiln tune` found").for_compiler();
}

std::string Command::first_compiler_flag() const {
  for (const CLI::Option* option : app_.get_options()) {
    if (option->get_group() == kCompilerGroup && option->count() > 0) return option->get_name();
  }
  return {};
}

std::vector<std::vector<std::string>> Command::compiler_flags() const {
  std::vector<std::vector<std::string>> flags;
  for (const CLI::Option* option : app_.get_options()) {
    if (option->get_group() != kCompilerGroup && option->get_name() != "--shape") continue;
    for (const std::string& value : option->results()) {
      flags.push_back({option->get_name()});
      if (option->get_expected_min() > 0) flags.back().push_back(value);
    }
  }
  return flags;
}

void Command::action(std::function<void()> run) { app_.callback(std::move(run)); }

Subcommand& Subcommand::declare(Subcommand subcommand) { return subcommands().emplace_back(std::move(subcommand)); }

namespace {

int fail(int status, const std::string& message) {
  std::fputs(("error: " + message + "\n").c_str(), stderr);
  return status;
}

struct Grammar {
  Grammar() {
    app.footer(
        "Example:\n  kiln compile model.onnx -o model.so\n  kiln run model.so --input image=cat.npy --output "
        "results\n\n"
        "Exit status: 0 done, 1 bad input or a failed check, 2 bad usage.");
    app.set_version_flag("--version", "kiln " KILN_VERSION);
    app.require_subcommand(0, 1);
    std::deque<Subcommand> listed = subcommands();
    std::ranges::sort(listed, {}, &Subcommand::position);
    for (const Subcommand& entry : listed)
      entry.describe(commands.emplace_back(*app.add_subcommand(entry.name, entry.summary)));
  }

  void run(const std::vector<std::string>& words) try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const std::bad_alloc&) {
    throw Error("there is not enough memory");
  } catch (...) {
    rethrow_as_kiln_error();
  }

  CLI::App app{"Compiles ONNX models to shared libraries, and runs them.", "kiln"};
  std::deque<Command> commands;
};

int dispatch(const std::vector<std::string>& words) {
  Grammar grammar;
  CLI::App& app = grammar.app;
  const auto misused = [&](const char* fault) {
    const std::string command = app.get_subcommands().empty() ? "" : app.get_subcommands().front()->get_name() + " ";
    return fail(kBadUsage, fmt::format("{}\n  help: see `kiln {}--help`", fault, command));
  };
  int status = 0;
  try {
    grammar.run(words);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& fault) {
    return misused(fault.what());
  } catch (const UsageError& fault) {
    return misused(fault.what());
  } catch (const Exit& wanted) {
    status = wanted.status;
  }
  if (app.get_subcommands().empty()) return fail(kBadUsage, "a subcommand is required\n\n" + app.help());
  return std::fflush(stdout) == 0 ? status : fail(kBadInput, "cannot write to the standard output");
}

/// "--max-drop" is "max_drop" to a function.
Error as_keywords(const std::string& usage) {
  std::string text = usage;
  for (size_t at = 0; (at = text.find("--", at)) != std::string::npos;) {
    text.erase(at, 2);
    for (; at < text.size() && (std::islower(static_cast<unsigned char>(text[at])) != 0 || text[at] == '-'); ++at) {
      if (text[at] == '-') text[at] = '_';
    }
  }
  return Error(text);
}

}  // namespace

int run_program(const std::vector<std::string>& words) try {
  const Janitor janitor;
  try {
    return dispatch(words);
  } catch (const NeedsPython&) {
    become_python(words);
  }
} catch (const std::exception& fault) {
  return fail(kBadInput, fault.what());
}

void run_for_caller(const std::vector<std::string>& words) try {
  Grammar().run(words);
} catch (const CLI::ParseError& fault) {
  throw as_keywords(fault.what());
} catch (const UsageError& fault) {
  throw as_keywords(fault.what());
}

}  // namespace kiln::cli
