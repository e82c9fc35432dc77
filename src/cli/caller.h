#pragma once
// A command runs in the program `kiln`, or inside Python: for a plugin that is written in it, and for functions such as
// tensorkiln.quantize, which are the commands with other ways in and out.

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "kiln/compile.h"
#include "tools/eval/evaluate.h"

namespace kiln::cli {

/// A function that has a command do its work. It takes what the command would print.
struct Caller {
  /// Join those of --plugin.
  std::shared_ptr<const Converters> converters;
  /// In place of the bar and of the standard error. Both may be called on any thread.
  decltype(CompileOptions::progress) progress;
  decltype(CompileOptions::warn) warn;
  /// Carries out a request of run_in_python, given as JSON, and gives the status.
  std::function<int(const std::string& request)> serve;
  /// For `eval`; may be null.
  std::shared_ptr<eval::OwnMetric> metric;
  /// Where it has made files of what the user gave it, such as data with names in order. The user never sees it.
  std::filesystem::path folder;

  /// The report in both of its forms.
  std::string json, text;
};

/// The one whose command this thread is running; null for a command line.
Caller* caller();

/// Makes it the caller on this thread, for a scope.
class CallerScope {
 public:
  explicit CallerScope(Caller& caller);
  CallerScope(const CallerScope&) = delete;
  CallerScope& operator=(const CallerScope&) = delete;
  ~CallerScope();

 private:
  Caller* outer_;
};

}  // namespace kiln::cli
