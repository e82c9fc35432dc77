#pragma once
// The subcommands, each as its arguments and the function that carries it out. Bad input is an Error.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "kiln/compile.h"

namespace kiln::cli {

struct CompileArguments {
  std::filesystem::path model, output;
  CompileOptions options;
  bool json = false;
};
void compile_command(const CompileArguments& arguments);

struct RunArguments {
  std::filesystem::path library;
  /// Each "name=file.npy".
  std::vector<std::string> feeds;
  bool random = false;
  /// The folder for the outputs; empty to write none.
  std::filesystem::path output;
  int threads = 0;
  bool json = false;
};
void run_command(const RunArguments& arguments);

struct BenchArguments {
  std::filesystem::path model;
  CompileOptions options;
  /// The first flag given that only means something for an ONNX file.
  std::string compiler_flag;
  std::vector<std::string> feeds;
  int threads = 0;
  /// 0 for as many as fit in a second or two.
  int runs = 0;
  bool profile = false;
  bool json = false;
};
void bench_command(const BenchArguments& arguments);

struct InspectArguments {
  std::filesystem::path model;
  CompileOptions options;
  /// The first flag given that only means something for an ONNX file.
  std::string compiler_flag;
  /// The pass after which to print the IR.
  std::optional<std::string> after;
  bool passes = false;
  bool operators = false;
  bool json = false;
};
void inspect_command(const InspectArguments& arguments);

}  // namespace kiln::cli
