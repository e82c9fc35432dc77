#include <fmt/format.h>

#include <chrono>
#include <fstream>

#include "cli/check.h"
#include "cli/command.h"
#include "cli/model_file.h"
#include "cli/report.h"
#include "entry/companions.h"
#include "entry/input_files.h"
#include "support/temporary_folder.h"
#include "tools/report/offload_text.h"

namespace kiln::cli {
namespace {

struct CompileArguments {
  std::filesystem::path model, output;
  CompileOptions options;
  std::vector<std::string> offload_reports;
  bool verify = false;
  CheckOptions check;
  bool json = false;
};

void compile_command(const Command& command, const CompileArguments& arguments) {
  using Clock = std::chrono::steady_clock;
  Clock::duration checking{};
  Approval approve;
  if (arguments.verify) {
    check_destinations(compile_destinations(arguments.output, arguments.options),
                       files_to_check_with(arguments.model, arguments.options, arguments.check));
    if (arguments.options.preprocess.empty()) {
      approve = [&](const LibrarySpec& spec, const std::string& offload) {
        const TemporaryFolder folder;
        build_with_progress(spec, folder.path() / "model.so");
        std::ofstream(folder.path() / "offload.json") << offload;
        const auto built = Clock::now();
        verify_model(command, arguments.model, arguments.options, arguments.check, folder.path());
        checking = Clock::now() - built;
      };
    } else {  // The reference takes no frames, so the check needs a library without the preprocessing.
      verify_model(command, arguments.model, arguments.options, arguments.check);
    }
  }
  const auto start = Clock::now();
  std::string offload;
  CompileOptions options = arguments.options;
  options.offloaded = [&](std::string_view json) { offload = json; };
  compile_with_progress(arguments.model, arguments.output, options, approve);
  const std::chrono::duration<double> elapsed = Clock::now() - start - checking;

  const std::string library = arguments.output.string();
  const std::vector<Companion> companions = library_companions(library, options);
  const uintmax_t bytes = std::filesystem::file_size(library);
  if (arguments.json) {
    Json report = {
        {"library", library}, {"files", Json::array({library})}, {"bytes", bytes}, {"seconds", elapsed.count()}};
    for (const Companion& companion : companions) {
      const auto& [path, kind] = companion.destination;
      report["files"].push_back(path.string());
      if (kind == FileKind::kHeader) report["header"] = path.string();
    }
    if (!offload.empty()) report["offload"] = Json::parse(offload);
    print_json(report);
    return;
  }
  if (!offload.empty()) fmt::print("{}", offload_summary(offload));
  fmt::print("wrote {} ({:.2f} MB)", printable(library), static_cast<double>(bytes) / 1e6);
  for (const Companion& companion : companions)
    fmt::print("{} {}", &companion == &companions.back() ? " and" : ",",
               printable(companion.destination.path.string()));
  fmt::print(" in {}\n", duration_text(elapsed.count()));
  if (arguments.verify) fmt::print("verified: every output agrees with the reference\n");
}

void describe_compile(Command& command) {
  auto& arguments = command.keep<CompileArguments>();
  command.example("kiln compile yolo.onnx -o yolo.so --shape images=1x3x640x640");
  command.path("model", arguments.model, "FILE", "The ONNX file").required();
  command.path("-o,--output", arguments.output, "FILE", "The library to write; the header goes beside it").required();
  command.compiler_options(arguments.options);
  command.schedule_options(arguments.options);
  command.path("--preprocess", arguments.options.preprocess, "CONFIG",
               "Build in imagenet, yolo, unit or a config file, so that the library takes uint8 RGB frames");
  command.repeated(
      "--offload-report", arguments.offload_reports, "FILE",
      "Write what the accelerator or GPU took: as text, or for .json or .dot as JSON or a graph. Repeat for several");
  command
      .text("--prefix", arguments.options.prefix, "NAME", "Start exported functions' names with this (default: kiln)")
      .for_compiler();
  const Option verify = command.flag("--verify", arguments.verify, "Write nothing unless `kiln check` passes");
  for (Option option : check_options(command, arguments.check)) option.needs(verify);
  command.json(arguments.json);
  command.action([&] {
    arguments.options.offload_reports = {arguments.offload_reports.begin(), arguments.offload_reports.end()};
    compile_command(command, arguments);
  });
}

KILN_COMMAND("compile", 10, "Compile an ONNX model to a shared library and its C header", describe_compile);

}  // namespace
}  // namespace kiln::cli
