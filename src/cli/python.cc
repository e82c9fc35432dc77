#include "cli/python.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "support/janitor.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

/// As in a shell.
constexpr int kNotStarted = 127;
constexpr const char* kProbe =
    "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, ['tensorkiln', 'onnx', 'numpy'])))";

fs::path own_path() { return fs::read_symlink("/proc/self/exe"); }

/// The package that was built or installed with this command comes before any other.
std::vector<std::string> python_environment() {
  const fs::path prefix = own_path().parent_path().parent_path();
  std::vector<std::string> folders;
  for (const fs::path& folder : {prefix / "python", prefix / "lib/tensorkiln/python"}) {
    if (std::error_code ignored; fs::exists(folder / "tensorkiln/_explain", ignored)) folders.push_back(folder);
  }
  if (const char* given = std::getenv("PYTHONPATH"); given != nullptr && *given != '\0') folders.emplace_back(given);

  // A file such as onnx.py in the user's folder must not be imported.
  std::vector<std::string> entries = {"PYTHONSAFEPATH=1", fmt::format("PYTHONPATH={}", fmt::join(folders, ":"))};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with("PYTHONPATH=") && !text.starts_with("PYTHONSAFEPATH=")) entries.emplace_back(text);
  }
  return entries;
}

std::vector<char*> pointers(std::vector<std::string>& texts) {
  std::vector<char*> result;
  result.reserve(texts.size() + 1);
  for (std::string& text : texts) result.push_back(text.data());
  result.push_back(nullptr);
  return result;
}

/// Gives the status as waitpid does.
int run(std::vector<std::string> arguments, bool is_quiet) {
  std::vector<std::string> environment = python_environment();
  const std::vector<char*> words = pointers(arguments), settings = pointers(environment);
  std::fflush(stdout);
  const pid_t parent = getpid(), child = fork();  // posix_spawn cannot tie a child's life to ours.
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (is_quiet) dup2(dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO), STDERR_FILENO);
    if (getppid() == parent) execvpe(words.front(), words.data(), settings.data());
    _exit(kNotStarted);
  }
  int status = W_EXITCODE(kNotStarted, 0);
  if (child < 0) return status;
  Janitor::kill_first(child);
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  Janitor::kill_first(0);
  return status;
}

std::string find_python() {
  const fs::path folder = own_path().parent_path();
  std::vector<std::string> candidates = {folder / "python3", folder.parent_path() / ".venv/bin/python", "python3"};
  if (const char* chosen = std::getenv("KILN_PYTHON"); chosen != nullptr && *chosen != '\0') candidates = {chosen};
  for (const std::string& python : candidates) {
    if (run({python, "-c", kProbe}, true) == 0) return python;
  }
  std::ranges::transform(candidates, candidates.begin(), quote);
  throw error("this needs a Python that has the packages tensorkiln, onnx and numpy, and none was found")
      .note(fmt::format("tried {}", fmt::join(candidates, ", ")))
      .help("pip install onnx onnxruntime beside tensorkiln, and set KILN_PYTHON to that Python");
}

/// JSON holds only Unicode, and a path need not be UTF-8. So each byte travels as the character of that number.
std::string as_characters(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) {
    if (byte >= 0x80) text += static_cast<char>(0xc0 | (byte >> 6));
    text += static_cast<char>(byte >= 0x80 ? 0x80 | (byte & 0x3f) : byte);
  }
  return text;
}

Json encoded(const Json& value) {
  if (value.is_string()) return as_characters(value.get<std::string>());
  Json result = value.is_object() ? Json::object() : value.is_array() ? Json::array() : value;
  if (value.is_object()) {
    for (const auto& entry : value.items()) result[as_characters(entry.key())] = encoded(entry.value());
  } else if (value.is_array()) {
    for (const Json& item : value) result.push_back(encoded(item));
  }
  return result;
}

}  // namespace

int run_in_python(const std::string& name, Json request, const TemporaryFolder& scratch) {
  request["scratch"] = scratch.path().string();
  request["command"] = name;
  request["version"] = KILN_VERSION;
  request["kiln"] = own_path().string();
  const std::string python = find_python();
  const int status = run({python, "-m", "tensorkiln._explain", encoded(request).dump(-1, ' ', true)}, false);
  if (WIFSIGNALED(status)) {
    throw error("{} was ended by a signal: {}", quote(python), strsignal(WTERMSIG(status)))
        .help("if memory ran out, give smaller inputs; otherwise narrow the crash down with --outputs");
  }
  if (WEXITSTATUS(status) == kNotStarted)
    throw error("cannot run {}", quote(python)).help("set KILN_PYTHON to another Python");
  return WEXITSTATUS(status);
}

std::vector<std::string> python_command(const std::string& module) {
  const std::vector<std::string> environment = python_environment();
  // `env` would take a Python whose path holds "=" for another setting.
  return {
      "/usr/bin/env", environment.at(0), environment.at(1), "/bin/sh", "-c", "exec \"$@\"", "sh", find_python(), "-m",
      module};
}

Json compile_request(const Command& command, const std::filesystem::path& model, const CompileOptions& options) {
  Json flags = Json::array();
  for (const std::vector<std::string>& flag : command.compiler_flags()) flags.push_back(flag);
  return {{"model", model.string()}, {"flags", flags}, {"shapes", options.shapes}};
}

}  // namespace kiln::cli
