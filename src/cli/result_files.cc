#include "cli/result_files.h"

#include <algorithm>

#include "cli/file_names.h"
#include "support/diagnostic.h"
#include "tools/data/array_file.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

/// Version 0.1 wrote its outputs just as NumPy does, without a mark. So an array that this output could have been may
/// be either an earlier result or the user's.
bool may_be_earlier(const Result& result) try {
  std::error_code ignored;
  if (!fs::is_regular_file(result.file, ignored) || is_ours(result.file, FileKind::kArray)) return false;
  const ArrayStream array = open_arrays(result.file).front();
  const auto fits = [](int64_t size, int64_t declared) { return declared < 0 || size == declared; };
  return array.name().empty() && array.type() == npy_type(result.tensor.dtype) &&
         std::ranges::equal(array.shape(), result.declared_shape, fits);
} catch (const Error&) {
  return false;
}

void set_aside(const fs::path& file) {
  const fs::path kept = keep_copy(file);
  fmt::print(stderr, "warning: {} may be yours and not an earlier output, so it is kept as {}\n", quote(file.string()),
             quote(kept.string()));
}

}  // namespace

void write_results(std::vector<Result>& results, const fs::path& folder, const Paths& inputs) {
  std::error_code code;
  fs::create_directories(folder, code);
  if (code) {
    throw error("cannot make the folder {}: {}", quote(folder.string()), code.message())
        .help("give --output a folder that you may write to");
  }
  std::vector<std::string> names;
  for (const Result& result : results) names.push_back(result.name);
  const std::vector<std::string> files = npy_file_names(names);

  std::vector<Destination> destinations;
  for (size_t i = 0; i < results.size(); ++i) {
    results[i].file = folder / files[i];
    destinations.push_back({results[i].file, may_be_earlier(results[i]) ? FileKind::kUnmarkedArray : FileKind::kArray});
  }
  check_destinations(destinations, inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    const TensorView& tensor = results[i].tensor;
    if (destinations[i].kind == FileKind::kUnmarkedArray) set_aside(destinations[i].path);
    write_file(destinations[i], {npy_header(npy_type(tensor.dtype), tensor.shape), tensor.bytes()});
  }
}

}  // namespace kiln::cli
