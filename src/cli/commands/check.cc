#include "cli/check.h"

#include "cli/command.h"

namespace kiln::cli {
namespace {

struct CheckArguments {
  std::filesystem::path model;
  CompileOptions options;
  CheckOptions check;
  bool json = false;
};

void describe_check(Command& command) {
  auto& arguments = command.keep<CheckArguments>();
  command.example("kiln check yolo.onnx --input images=photo.npy");
  command.path("model", arguments.model, "FILE", "The ONNX or TFLite file").required();
  check_options(command, arguments.check);
  command.threads(arguments.check.threads);
  command.compiler_options(arguments.options);
  command.schedule_options(arguments.options);
  command.json(arguments.json);
  command.action([&] { check_model(command, arguments.model, arguments.options, arguments.check, arguments.json); });
}

KILN_COMMAND("check", 40, "Compare a compiled model with ONNX Runtime or LiteRT, and find what differs",
             describe_check);

}  // namespace
}  // namespace kiln::cli
