#include "cli/command.h"
#include "cli/python.h"
#include "frontends/onnx/summary.h"

namespace kiln::cli {
namespace {

struct DiffArguments {
  std::filesystem::path first, second;
  std::vector<std::string> feeds;
  bool json = false;
};

void diff_command(const DiffArguments& arguments) {
  // Our reader says what is wrong with a file, where the onnx package only fails.
  for (const auto& path : {arguments.first, arguments.second}) {
    onnx_frontend::summarize(*onnx_frontend::read_model(path), {}, {});
  }
  const Json request{{"first", arguments.first.string()},
                     {"second", arguments.second.string()},
                     {"feeds", arguments.feeds},
                     {"json", arguments.json}};
  if (const int status = run_in_python("diff", request, TemporaryFolder()); status != 0) throw Exit(status);
}

void describe_diff(Command& command) {
  auto& arguments = command.keep<DiffArguments>();
  command.example("kiln diff before.onnx after.onnx");
  command.path("first", arguments.first, "FILE", "An ONNX file").required();
  command.path("second", arguments.second, "FILE", "Another").required();
  command.repeated("--input", arguments.feeds, "NAME=FILE",
                   "A .npy or .pb file for an input, by its name in the first model (default: made up)");
  command.json(arguments.json);
  command.action([&] { diff_command(arguments); });
}

KILN_COMMAND("diff", 60, "Say whether two ONNX files are the same model, and where they first differ", describe_diff);

}  // namespace
}  // namespace kiln::cli
