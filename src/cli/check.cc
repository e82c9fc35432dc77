#include "cli/check.h"

#include "cli/python.h"
#include "cli/reproducer.h"
#include "entry/graph_source.h"
#include "entry/input_files.h"
#include "entry/tflite_source.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

void run_check(const Command& command, const fs::path& model, const CompileOptions& options, const CheckOptions& check,
               const Json& manner) {
  if (is_recording(model) || is_torch_program(model)) {
    throw error("the model is a graph, from tensorkiln.Graph or torch.export, and check has no reference for one")
        .help("compile it without --verify, and compare its outputs with those of the framework that it came from");
  }
  const Paths inputs = files_to_check_with(model, options, check);
  const fs::path reproducer = choose_reproducer(check.reproducer, model, inputs);
  const auto if_given = [](double limit) { return limit < 0 ? Json() : Json(limit); };
  Json request{{"model", model.string()},
               {"is_tflite", is_tflite(model)},
               {"flags", command.compiler_flags()},
               {"shapes", options.shapes},
               {"feeds", check.feeds},
               {"expected", check.expected},
               {"data", check.data.string()},
               {"reproducer", reproducer.string()},
               {"may_write_reproducer", may_write_to(reproducer)},
               {"reference", check.reference},
               {"on", check.on},
               {"rtol", if_given(check.rtol)},
               {"atol", if_given(check.atol)},
               {"gpu", check.gpu < 0 ? Json() : Json(check.gpu)},
               {"threads", check.threads}};
  request.update(manner);
  const TemporaryFolder scratch;
  const int status = run_in_python("check", std::move(request), scratch);
  if (const fs::path draft = scratch.path() / "reproducer"; fs::exists(draft))
    publish_reproducer(draft, reproducer, inputs);
  if (status != 0) throw Exit(status);
}

}  // namespace

std::vector<Option> check_options(Command& command, CheckOptions& check) {
  const Option feeds =
      command.repeated("--input", check.feeds, "NAME=FILE", "A .npy or .pb file for an input (default: made up)");
  const Option expected =
      command.repeated("--expect", check.expected, "NAME=FILE", "Compare an output with this file instead");
  return {
      feeds,
      expected,
      command.path("--data", check.data, "DIR", "Take inputs and outputs from input_N.pb and output_N.pb here")
          .excludes(feeds)
          .excludes(expected),
      command.text("--reference", check.reference, "NAME", "onnxruntime (the default) or onnx, for ONNX's evaluator")
          .one_of({"onnxruntime", "onnx"}),
      command.number("--rtol", check.rtol, 0, 1, "The relative tolerance (default: 0.001 for float32)"),
      command.number("--atol", check.atol, 0, 1e30, "The absolute one (default: rtol times a tensor's median size)"),
      command.path("--reproducer", check.reproducer, "DIR", "Where a mismatch is saved (default: MODEL-reproducer)"),
      command.gpu(check.gpu),
      command.place(check.on, "Run the compiled model under qemu, node or wine, or on ssh://host"),
  };
}

Paths files_to_check_with(const fs::path& model, const CompileOptions& options, const CheckOptions& check) {
  Paths files = input_files(model, options);
  for (const auto* arguments : {&check.feeds, &check.expected}) {
    for (const std::string& argument : *arguments) {
      // Both NAME and FILE may hold "=", so any tail could be the file.
      files.emplace_back(argument);
      for (size_t at = 0; (at = argument.find('=', at)) != std::string::npos;)
        files.emplace_back(argument.substr(++at));
    }
  }
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(check.data, ignored)) files.push_back(entry.path());
  return files;
}

void check_model(const Command& command, const std::filesystem::path& model, const CompileOptions& options,
                 const CheckOptions& check, bool json) {
  run_check(command, model, options, check, {{"verify", false}, {"json", json}});
}

void verify_model(const Command& command, const std::filesystem::path& model, const CompileOptions& options,
                  const CheckOptions& check, const fs::path& built) {
  run_check(command, model, options, check, {{"verify", true}, {"json", false}, {"built", built.string()}});
}

}  // namespace kiln::cli
