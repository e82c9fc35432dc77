#include "cli/check.h"

#include "cli/python.h"

namespace kiln::cli {
namespace {

Json check_request(const Command& command, const std::filesystem::path& model, const CompileOptions& options,
                   const CheckOptions& check) {
  const auto if_given = [](double limit) { return limit < 0 ? Json() : Json(limit); };
  Json request = compile_request(command, model, options);
  request.update({{"feeds", check.feeds},
                  {"expected", check.expected},
                  {"data", check.data.string()},
                  {"reproducer", check.reproducer.string()},
                  {"reference", check.reference},
                  {"on", check.on},
                  {"rtol", if_given(check.rtol)},
                  {"atol", if_given(check.atol)},
                  {"gpu", check.gpu < 0 ? Json() : Json(check.gpu)},
                  {"threads", check.threads}});
  return request;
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
      command.place(check.on, "Run the compiled model under qemu, or on ssh://host"),
  };
}

void check_model(const Command& command, const std::filesystem::path& model, const CompileOptions& options,
                 const CheckOptions& check, bool json) {
  Json request = check_request(command, model, options, check);
  request.update({{"verify", false}, {"json", json}});
  hand_to_python("check", std::move(request));
}

void verify_model(const Command& command, const std::filesystem::path& model, const CompileOptions& options,
                  const CheckOptions& check) {
  Json request = check_request(command, model, options, check);
  request.update({{"verify", true}, {"json", false}});
  hand_to_python("check", std::move(request));
}

}  // namespace kiln::cli
