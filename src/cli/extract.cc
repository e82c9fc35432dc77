#include "cli/extract.h"

#include <algorithm>

#include "cli/command.h"
#include "cli/python.h"
#include "entry/input_files.h"
#include "frontends/onnx/summary.h"
#include "support/mapped_file.h"
#include "support/read_file.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

/// A part that is too large for one file has its weights beside it. They replace only those of an earlier part.
void write_weights(const fs::path& draft, const fs::path& part, const Paths& inputs) {
  const Destination weights{part.string() + ".data", FileKind::kAttachment};
  check_destinations({weights}, inputs);
  if (fs::exists(fs::symlink_status(weights.path)) && std::ranges::count(input_files(part), weights.path) == 0) {
    throw error("the part's weights would replace {}, which tensorkiln did not write", quote(weights.path.string()))
        .help(std::string(format_of(FileKind::kModelPart).remedy));
  }
  write_file(weights, {MappedFile(draft).bytes()});
}

}  // namespace

void extract_part(const fs::path& model, const fs::path& output, const CompileOptions& options,
                  const std::function<Json()>& describe, bool json) {
  const Destination destination{output, FileKind::kModelPart};
  const Paths inputs = input_files(model, options);
  check_destinations({destination}, inputs);
  const auto part = onnx_frontend::summarize(*onnx_frontend::read_model(model), options.inputs, options.outputs);
  Json request{{"model", model.string()}, {"shapes", options.shapes}, {"destination", output.string()},
               {"inputs", part.inputs},   {"outputs", part.outputs},  {"json", json}};
  try {
    const Json described = describe();
    request["described"] = {{"inputs", described["inputs"]}, {"outputs", described["outputs"]}};
  } catch (const std::exception&) {
    request["described"] = nullptr;  // A part that does not compile is just what a bug report needs.
  }
  const TemporaryFolder scratch;
  if (const int status = run_in_python("extract", std::move(request), scratch); status != 0) throw Exit(status);

  const fs::path draft = scratch.path() / "part" / output.filename();
  if (const fs::path weights = draft.string() + ".data"; fs::exists(weights)) write_weights(weights, output, inputs);
  write_file(destination, {MappedFile(draft).bytes()});
  fmt::print("{}", read_file(scratch.path() / "report"));
}

}  // namespace kiln::cli
