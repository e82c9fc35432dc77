#include "entry/graph_source.h"

#include <zip.h>

#include <mutex>

#include "support/temporary_folder.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

class GraphSource final : public Source {
 public:
  explicit GraphSource(Recording recording) : recording_(std::move(recording)) {}

  [[nodiscard]] std::vector<Module> import_cases(const ImportOptions& options) const override {
    if (!options.inputs.empty()) {
      throw error("a graph or an exported program cannot be cut at --inputs")
          .help("build or export just the part that you want");
    }
    return {replay(recording_, {options.shapes, options.outputs, options.evaluator, options.types})};
  }
  [[nodiscard]] GraphSummary summarize(const ImportOptions& /*options*/) const override {
    return kiln::summarize(recording_);
  }

 private:
  Recording recording_;
};

/// A command may read its model twice, and a conversion takes seconds.
SourcePtr convert_once(const fs::path& program) {
  static std::mutex mutex;
  static std::pair<fs::path, fs::file_time_type> converted;
  static SourcePtr source;
  const std::lock_guard lock(mutex);
  const std::pair wanted(fs::absolute(program), fs::last_write_time(program));
  if (source == nullptr || converted != wanted) {
    const TemporaryFolder folder;
    program_converter()(program, folder.path() / "graph");
    source = graph_source(load_recording(folder.path() / "graph").value_or(Recording()));
    converted = wanted;
  }
  return source;
}

}  // namespace

SourcePtr graph_source(Recording recording) { return std::make_shared<GraphSource>(std::move(recording)); }

SourcePtr read_graph_source(const fs::path& path) {
  if (std::optional<Recording> recording = load_recording(path)) return graph_source(std::move(*recording));
  return program_converter() && is_torch_program(path) ? convert_once(path) : nullptr;
}

bool is_torch_program(const fs::path& path) {
  std::error_code unreadable;
  if (!fs::is_regular_file(path, unreadable)) return false;
  const std::unique_ptr<zip_t, void (*)(zip_t*)> archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  return archive != nullptr && zip_name_locate(archive.get(), "archive_format", ZIP_FL_NODIR) >= 0;
}

ProgramConverter& program_converter() {
  static ProgramConverter converter;
  return converter;
}

}  // namespace kiln
