#include "entry/files.h"

#include <algorithm>
#include <map>
#include <span>
#include <system_error>

#include "entry/seal.h"
#include "support/diagnostic.h"
#include "support/output_file.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

Error cannot_write(const Destination& destination, std::string_view reason) {
  const FileFormat& format = format_of(destination.kind);
  return error("cannot write {} {}: {}", format.title, quote(destination.path.string()), reason);
}

std::string remedy_for(const Destination& destination) { return std::string(format_of(destination.kind).remedy); }

void check_writable(const Destination& destination) {
  const fs::path& path = destination.path;
  if (path.empty()) throw cannot_write(destination, "its name is empty").help(remedy_for(destination));
  if (path.native().find('\0') != std::string::npos) throw cannot_write(destination, "its name holds a null character");

  std::error_code code;
  if (!fs::exists(path, code) && code) throw cannot_write(destination, code.message()).help(remedy_for(destination));
  if (path.has_parent_path() && !fs::is_directory(path.parent_path(), code)) {
    throw cannot_write(destination, fmt::format("there is no folder {}", quote(path.parent_path().string())))
        .help("create the folder, or choose another output path");
  }
  // Permission bits do not tell of read-only mounts, so try.
  const OutputFile probe(path, kDataPermissions);
}

void check_not_an_input(const Destination& destination, const Paths& inputs) {
  std::error_code ignored;
  if (!fs::exists(destination.path, ignored)) return;
  for (const fs::path& input : inputs) {
    if (!fs::equivalent(destination.path, input, ignored)) continue;
    throw cannot_write(destination,
                       "it is also an input" + (input == destination.path ? "" : ", " + quote(input.string())))
        .help(remedy_for(destination));
  }
}

void check_suffix(const Destination& destination) {
  const std::optional<std::string_view> promise = other_promise(destination.path, destination.kind);
  if (!promise) return;
  throw cannot_write(destination,
                     fmt::format("the extension {} promises {}, and the file would be {}",
                                 destination.path.extension().string(), *promise, format_of(destination.kind).content))
      .help(remedy_for(destination));
}

/// An empty file, as mktemp leaves, holds nothing to lose.
void check_not_foreign(const Destination& destination) {
  const auto& [path, kind] = destination;
  std::error_code ignored;
  if (format_of(kind).mark.empty() || !fs::exists(fs::symlink_status(path, ignored))) return;
  if (fs::file_size(path, ignored) == 0 || may_replace(destination)) return;
  const bool is_edited = is_ours(path, kind) && find_seal(path, kind) == Seal::kBroken;
  Error fault =
      cannot_write(destination, is_edited ? "it has been edited since tensorkiln wrote it"
                                          : "it would replace a file that tensorkiln did not write for that purpose");
  if (is_edited && kind == FileKind::kCalibration)
    fault = std::move(fault).note("to quantize with its ranges, give it with --calibration");
  throw std::move(fault).help(remedy_for(destination)).help("or move that file away");
}

}  // namespace

bool may_replace(const Destination& destination) {
  const auto& [path, kind] = destination;
  if (!is_ours(path, kind)) return false;
  const Seal seal = find_seal(path, kind);
  return seal == Seal::kIntact ||
         (seal == Seal::kAbsent && kind != FileKind::kModelPart && kind != FileKind::kImportLibrary);
}

fs::path keep_copy(const fs::path& file) {
  fs::path kept = file.string() + ".old";
  for (int number = 2; fs::exists(fs::symlink_status(kept)); ++number)
    kept = fmt::format("{}.old{}", file.string(), number);
  fs::copy_file(file, kept);
  return kept;
}

void check_destinations(const std::vector<Destination>& destinations, const Paths& inputs) {
  std::map<fs::path, FileKind> taken;
  for (const Destination& destination : destinations) {
    check_writable(destination);
    check_not_an_input(destination, inputs);
    const auto [earlier, is_new] =
        taken.emplace(fs::weakly_canonical(fs::absolute(destination.path)), destination.kind);
    if (!is_new && earlier->second != destination.kind) {
      throw error("{} would replace {} {}", format_of(destination.kind).title, format_of(earlier->second).title,
                  quote(destination.path.string()))
          .help(remedy_for(destination));
    }
    check_suffix(destination);
  }
  std::ranges::for_each(destinations, check_not_foreign);
}

void write_file(const Destination& destination, std::initializer_list<std::string_view> parts) {
  OutputFile file(destination.path, kDataPermissions);
  int64_t offset = 0;
  for (const std::string_view part : parts) {
    file.write(offset, std::as_bytes(std::span(part)));
    offset += std::ssize(part);
  }
  const std::string seal = seal_for(destination.kind, parts);
  file.write(offset, std::as_bytes(std::span(seal)));
  check_not_foreign(destination);  // Tuning may have taken hours since the first check.
  file.commit();
}

}  // namespace kiln
