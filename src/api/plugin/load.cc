#include "api/plugin/load.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/stat.h>

#include <atomic>
#include <cstring>
#include <fstream>
#include <mutex>

#include "api/plugin/node.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

static_assert(std::string_view(KILN_PLUGIN_VERSION) == KILN_VERSION, "kiln/plugin.h must name this release");
constexpr const char* kRebuild = "build the plugin again, against this installation of tensorkiln";

std::atomic<ScriptReader> script_reader = nullptr;

const Converters& read_script(const fs::path& path) {
  if (const ScriptReader reader = script_reader) return *reader(path);
  throw error("the plugin {} is Python, and this program is not", quote(path.string()))
      .help("give it to `kiln --plugin` or to tensorkiln.compile, or write it in C++");
}

/// dlopen would map a truncated file, and the process would die on reading past its end.
void check_complete(const fs::path& path, int64_t size) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw error("cannot read the plugin {}: {}", quote(path.string()), std::strerror(errno));
  Elf64_Ehdr header{};
  file.read(reinterpret_cast<char*>(&header), sizeof header);
  if (!file || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
    throw error("the plugin {} is not a shared library", quote(path.string()));
  }
  if (header.e_shoff + uint64_t{header.e_shnum} * header.e_shentsize > static_cast<uint64_t>(size)) {
    throw error("the plugin {} is truncated", quote(path.string())).help("copy or build it again");
  }
}

void check_version(void* library, const fs::path& path) {
  const auto version = reinterpret_cast<const char* (*)()>(dlsym(library, "kiln_plugin_version"));
  if (version == nullptr || dlsym(library, "kiln_plugin_register") == nullptr) {
    throw error("{} is not a tensorkiln plugin", quote(path.string()))
        .help("a plugin includes <kiln/plugin.h> and defines KILN_PLUGIN(converters) { ... }");
  }
  if (std::string_view(version()) != KILN_PLUGIN_VERSION) {
    throw error("the plugin {} was built for tensorkiln {}, and this is {}", quote(path.string()), version(),
                KILN_PLUGIN_VERSION)
        .help(kRebuild);
  }
}

/// `turn` makes the name new to dlopen, which would otherwise give what an earlier file of that name held.
void* open_library(const fs::path& path, size_t turn) {
  const fs::path absolute = fs::absolute(path);
  const std::string spelling =
      absolute.parent_path().string() + std::string(turn + 1, '/') + absolute.filename().string();
  if (void* library = dlopen(spelling.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  std::string reason = dlerror();
  if (reason.starts_with(spelling + ": ")) reason.erase(0, spelling.size() + 2);
  throw error("cannot load the plugin {} into tensorkiln {}: {}", quote(path.string()), KILN_PLUGIN_VERSION, reason)
      .help(kRebuild);
}

/// A plugin is never unloaded: its converters, its exceptions and any accelerator that it adds hold its code.
const Converters& load(const fs::path& path) {
  static std::mutex mutex;
  static auto& loaded = *new std::map<std::pair<dev_t, ino_t>, Converters>;
  static size_t turns = 0;

  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    throw error("cannot open the plugin {}: {}", quote(path.string()), std::strerror(errno));
  }
  if (!S_ISREG(status.st_mode)) throw error("the plugin {} is not a file", quote(path.string()));
  if (is_script(path)) return read_script(path);
  const std::scoped_lock lock(mutex);
  const std::pair identity(status.st_dev, status.st_ino);
  if (const auto known = loaded.find(identity); known != loaded.end()) return known->second;

  check_complete(path, status.st_size);
  void* const library = open_library(path, turns++);
  check_version(library, path);
  Converters converters;
  try {
    reinterpret_cast<void (*)(Converters&)>(dlsym(library, "kiln_plugin_register"))(converters);
  } catch (Error& fault) {
    throw std::move(fault).at("the plugin " + quote(path.string()));
  } catch (const std::exception& failure) {
    throw error("the plugin {} failed to start: {}", quote(path.string()), failure.what());
  }
  return loaded[identity] = std::move(converters);
}

onnx_frontend::Converter adapt(const Converters::Convert& convert, const std::string& origin) {
  onnx_frontend::Converter converter;
  converter.body = [convert, origin](onnx_frontend::Node& node) {
    try {
      return run_converter(convert, node);
    } catch (Error& fault) {
      throw std::move(fault).note("its converter is from " + origin);
    } catch (const InternalError&) {
      throw;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& failure) {
      throw error("the converter from {} failed: {}", origin, failure.what()).help("correct the converter");
    }
  };
  return converter;
}

}  // namespace

bool is_script(const fs::path& plugin) { return plugin.extension() == ".py"; }
void set_script_reader(ScriptReader reader) { script_reader = reader; }
bool can_read_scripts() { return script_reader != nullptr; }

void Converters::add(const std::string& op, Convert convert) {
  // The standard domain has two names.
  const std::string name = op.starts_with("ai.onnx::") || op.starts_with("::") ? op.substr(op.find("::") + 2) : op;
  const size_t separator = name.rfind("::");
  const std::string type = separator == std::string::npos ? name : name.substr(separator + 2);
  if (type.empty() || !convert || (separator == std::string::npos && name.find_first_of(".:/") != std::string::npos)) {
    throw error("cannot add a converter for {}", quote(op))
        .help(R"(give a function, and a name such as "com.example::Upsample", or "Relu" for a standard operator)");
  }
  if (!converters_.emplace(name, std::move(convert)).second) throw error("{} is given two converters", quote(name));
}

void Converters::add(const std::string& op, std::function<dsl::Tensor(Node&)> convert) {
  add(op, convert ? Convert([convert](Node& node) { return dsl::Tensors{convert(node)}; }) : Convert());
}

onnx_frontend::ConverterTable load_plugins(const std::vector<fs::path>& plugins, const Converters* own) {
  onnx_frontend::ConverterTable found;
  std::map<std::string, std::pair<const Converters*, std::string>> origins;
  const auto take = [&](const Converters& converters, const std::string& origin) {
    for (const auto& [op, convert] : converters.all()) {
      const auto& [first, first_origin] = origins.try_emplace(op, &converters, origin).first->second;
      if (first != &converters) {
        throw error("{} has a converter in {} and another in {}", quote(op), first_origin, origin)
            .help("leave one out");
      }
      found[op] = std::make_shared<const onnx_frontend::Converter>(adapt(convert, origin));
    }
  };
  for (const fs::path& path : plugins) take(load(path), "the plugin " + quote(path.string()));
  if (own != nullptr) take(*own, "the calling program");
  return found;
}

}  // namespace kiln
