// Libraries for macOS. Apple silicon runs only signed code, and lld's signature covers the whole file, so here the
// linker is given the weights themselves.
#include "codegen/link/lld.h"
#include "support/diagnostic.h"

namespace kiln {

void link_dylib(const LinkJob& job) {
  Workspace files(job);
  const std::filesystem::path weights = files.new_path();
  OutputFile weight_file(weights, std::filesystem::perms::owner_all);
  weight_file.resize(job.weight_bytes);
  job.write_weights(weight_file, 0);
  weight_file.commit();

  const std::string name = job.path.filename();
  std::vector<std::string> arguments{"ld64.lld",
                                     "-dylib",
                                     "--threads=1",
                                     "-arch",
                                     "arm64",
                                     "-platform_version",
                                     "macos",
                                     "11.0",
                                     "11.0",
                                     "-dead_strip",
                                     "-adhoc_codesign",
                                     "-headerpad_max_install_names",
                                     "-final_output",
                                     name,
                                     "-install_name",
                                     "@rpath/" + name,
                                     "-sectcreate",
                                     "__WEIGHTS",
                                     "__weights",
                                     weights,
                                     "-segprot",
                                     "__WEIGHTS",
                                     "r",
                                     "r",
                                     "-force_load",
                                     files.add_all(job.objects)};
  for (const std::string_view file : job.system_files) arguments.push_back(files.add(file));
  for (const std::string& function : exported_names(job.system_files, job.prefix)) {
    const std::string ours = fmt::format("_{}{}", kExportMarker, function),
                      theirs = fmt::format("_{}_{}", job.prefix, function);
    arguments.insert(arguments.end(), {"-u", ours, "-alias", ours, theirs, "-exported_symbol", theirs});
  }
  arguments.insert(arguments.end(), {"-o", ""});
  const std::string image = lld_output(std::move(arguments));
  job.file.write(0, std::as_bytes(std::span(image)));
}

}  // namespace kiln
