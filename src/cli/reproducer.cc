#include "cli/reproducer.h"

#include <unistd.h>

#include <algorithm>
#include <regex>

#include "support/diagnostic.h"
#include "support/mapped_file.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

/// Holds the command that shows the fault again, and so marks the folder as ours.
constexpr const char* kNote = "reproduce.txt";
constexpr const char* kModel = "model.onnx";

/// Relative to the folder, with each subfolder before what it holds.
Paths entries_of(const fs::path& folder) {
  Paths entries;
  for (const auto& entry : fs::recursive_directory_iterator(folder))
    entries.push_back(entry.path().lexically_relative(folder));
  return entries;
}

bool is_free(const fs::path& folder, const Paths& inputs) try {
  if (!fs::exists(fs::symlink_status(folder))) return true;
  if (!fs::is_directory(folder)) return false;
  if (fs::is_empty(folder)) return true;
  const std::regex own_names(R"(reproduce\.txt|model\.onnx(\.data)?|test_data_set_0(/(in|out)put_\d+\.pb)?)");
  const auto is_spare = [&](const fs::path& entry) {
    std::error_code ignored;
    return std::regex_match(entry.string(), own_names) && !fs::is_symlink(folder / entry) &&
           std::ranges::none_of(inputs,
                                [&](const auto& input) { return fs::equivalent(folder / entry, input, ignored); });
  };
  return is_ours(folder / kNote, FileKind::kReproducerNote) && may_replace({folder / kModel, FileKind::kModelPart}) &&
         std::ranges::all_of(entries_of(folder), is_spare);
} catch (const fs::filesystem_error&) {
  return false;
}

void require_free(const fs::path& folder, const Paths& inputs) {
  if (is_free(folder, inputs)) return;
  throw error("the reproducer would replace other files at {}", quote(folder.string()))
      .help(std::string(format_of(FileKind::kReproducerNote).remedy));
}

}  // namespace

fs::path choose_reproducer(const fs::path& given, const fs::path& model, const Paths& inputs) {
  if (!given.empty()) {
    require_free(given, inputs);
    return given;
  }
  const std::string stem = model.stem().string() + "-reproducer";
  fs::path folder = stem;
  std::error_code unnameable;
  for (int number = 2; fs::exists(fs::symlink_status(folder, unnameable)) && !is_free(folder, inputs); ++number)
    folder = fmt::format("{}-{}", stem, number);
  return folder;
}

bool may_write_to(const fs::path& folder) {
  fs::path nearest = fs::absolute(folder);
  for (std::error_code ignored; !fs::exists(nearest, ignored);) nearest = nearest.parent_path();
  return access(nearest.c_str(), W_OK) == 0;
}

void publish_reproducer(const fs::path& draft, const fs::path& folder, const Paths& inputs) try {
  require_free(folder, inputs);
  fs::create_directories(folder);
  for (const fs::path& entry : entries_of(folder)) {
    if (!fs::exists(draft / entry)) fs::remove(folder / entry);
  }
  for (const fs::path& entry : entries_of(draft)) {
    if (fs::is_directory(draft / entry)) {
      fs::create_directory(folder / entry);
    } else {
      const FileKind kind = entry == kModel ? FileKind::kModelPart : FileKind::kAttachment;
      write_file({folder / entry, kind}, {MappedFile(draft / entry).bytes()});
    }
  }
} catch (const fs::filesystem_error& failure) {
  throw error("cannot write the reproducer {}: {}", quote(folder.string()), failure.code().message())
      .help(std::string(format_of(FileKind::kReproducerNote).remedy));
}

}  // namespace kiln::cli
