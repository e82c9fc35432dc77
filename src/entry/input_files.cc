#include "entry/input_files.h"

#include <algorithm>

#include "entry/companions.h"
#include "entry/source.h"

namespace kiln {

namespace fs = std::filesystem;

Paths option_files(const CompileOptions& options) {
  Paths files = options.plugins;
  files.insert(files.end(), {options.schedules, options.tuning_log, options.preprocess});
  return files;
}

Paths input_files(const fs::path& model, const CompileOptions& options) {
  Paths files = option_files(options);
  files.push_back(model);
  try {
    std::ranges::copy(read_source(model)->data_files(), std::back_inserter(files));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): whatever goes on to use the file says what is wrong with it
  }
  return files;
}

std::vector<Destination> compile_destinations(const fs::path& library, const CompileOptions& options) {
  std::vector<Destination> destinations{{library, FileKind::kLibrary}};
  for (const Companion& companion : library_companions(library, options)) destinations.push_back(companion.destination);
  for (const fs::path& report : options.offload_reports) destinations.push_back({report, FileKind::kOffloadReport});
  return destinations;
}

}  // namespace kiln
