#pragma once
// How a subcommand states its arguments. Each is one file in commands/, with a KILN_COMMAND.

#include <filesystem>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "kiln/compile.h"
#include "support/diagnostic.h"

// NOLINTNEXTLINE(readability-identifier-naming): CLI11's own name
namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace kiln::cli {

inline constexpr int kBadInput = 1;
inline constexpr int kBadUsage = 2;

/// A fault in the command line itself. Bad input is an Error.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Thrown to end with this status and no further message, as after the report of a failed check.
struct Exit : std::exception {
  explicit Exit(int status) : status(status) {}
  int status;
};

class Option {
 public:
  explicit Option(CLI::Option* option) : option_(option) {}

  Option& required();
  Option& comma_separated();
  Option& one_of(const std::vector<std::string>& choices);
  Option& needs(const Option& other);
  Option& excludes(const Option& other);
  /// It only means something for an ONNX file.
  Option& for_compiler();
  [[nodiscard]] bool is_given() const;

 private:
  CLI::Option* option_;
};

/// A `flag` is "-o,--output", or a word without dashes for a positional argument.
class Command {
 public:
  explicit Command(CLI::App& app) : app_(app) {}

  /// Makes the object that the arguments are read into, which lives as long as the command.
  template <typename Arguments>
  Arguments& keep() {
    kept_ = std::make_shared<Arguments>();
    return *static_cast<Arguments*>(kept_.get());
  }
  void example(const std::string& lines);

  Option flag(const std::string& flag, bool& value, const std::string& help);
  Option text(const std::string& flag, std::string& value, const std::string& placeholder, const std::string& help);
  Option path(const std::string& flag, std::filesystem::path& value, const std::string& placeholder,
              const std::string& help);
  /// One value each time that it is given; as a positional argument, all that remain.
  Option repeated(const std::string& flag, std::vector<std::string>& values, const std::string& placeholder,
                  const std::string& help);
  Option integer(const std::string& flag, int& value, int least, int most, const std::string& help);
  Option number(const std::string& flag, double& value, double least, double most, const std::string& help);
  /// `take` may throw a UsageError.
  Option parsed(const std::string& flag, const std::function<void(const std::string&)>& take,
                const std::string& placeholder, const std::string& help);

  void json(bool& value);
  Option threads(int& value);
  Option gpu(int& value);
  Option place(std::string& value, const std::string& help);
  void shapes(CompileOptions& options);
  using Shapes = decltype(CompileOptions::shapes);
  void shapes(const std::string& flag, Shapes& shapes, const std::string& help);
  /// --plugin. `options` also get a Caller's converters, and its ear for warnings.
  void plugins(CompileOptions& options);
  /// The flags that decide which kernels a model has, those two among them.
  void compiler_options(CompileOptions& options);
  /// --schedules and --tuning-log.
  void schedule_options(CompileOptions& options);
  /// The first flag given that only means something for an ONNX file, or an empty string.
  [[nodiscard]] std::string first_compiler_flag() const;
  /// --shape and those flags, as given: the flag, then one value if it takes any.
  [[nodiscard]] std::vector<std::vector<std::string>> compiler_flags() const;

  void action(std::function<void()> run);

 private:
  CLI::App& app_;
  std::shared_ptr<void> kept_;
};

struct Subcommand {
  std::string name;
  /// Help lists them in rising order of this.
  int position = 0;
  std::string summary;
  void (*describe)(Command&) = nullptr;

  static Subcommand& declare(Subcommand subcommand);
};

/// All that the program does, given the words after its name. Gives the exit status.
int run_program(const std::vector<std::string>& words);
/// Carries out a subcommand for this thread's Caller. Throws an Error for any fault, one of usage too.
void run_for_caller(const std::vector<std::string>& words);

}  // namespace kiln::cli

#define KILN_COMMAND(name, position, summary, describe) \
  KILN_REGISTRATION = ::kiln::cli::Subcommand::declare({name, position, summary, describe})
