#include <fmt/format.h>

#include <chrono>

#include "cli/commands.h"
#include "cli/model_file.h"
#include "cli/report.h"
#include "driver/files.h"

namespace kiln::cli {

void compile_command(const CompileArguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  compile_with_progress(arguments.model, arguments.output, arguments.options);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  const std::string library = arguments.output.string();
  const std::string header = header_path(library).string();
  const uintmax_t bytes = std::filesystem::file_size(library);
  if (arguments.json) {
    print_json({{"library", library}, {"header", header}, {"bytes", bytes}, {"seconds", elapsed.count()}});
    return;
  }
  fmt::print("wrote {} ({:.2f} MB) and {} in {}\n", printable(library), static_cast<double>(bytes) / 1e6,
             printable(header), duration_text(elapsed.count()));
}

}  // namespace kiln::cli
