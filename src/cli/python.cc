#include "cli/python.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "cli/caller.h"
#include "support/child.h"
#include "support/diagnostic.h"
#include "support/janitor.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kProbe =
    "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, ['tensorkiln', 'onnx', 'numpy'])))";

fs::path own_path() { return fs::read_symlink("/proc/self/exe"); }

using Words = std::vector<std::string>;

/// The words that run a Python's command line, with `settings` in its environment. The package that was built or
/// installed with this command comes before any other.
Words in_environment(const Words& python, const Words& settings = {}) {
  const fs::path prefix = own_path().parent_path().parent_path();
  std::vector<std::string> folders;
  for (const fs::path& folder : {prefix / "python", prefix / "lib/tensorkiln/python"}) {
    if (std::error_code ignored; fs::exists(folder / "tensorkiln/_explain", ignored)) folders.push_back(folder);
  }
  if (const char* given = std::getenv("PYTHONPATH"); given != nullptr && *given != '\0') folders.emplace_back(given);

  // A file such as onnx.py in the user's folder must not be imported.
  Words words = {"/usr/bin/env", "PYTHONSAFEPATH=1", fmt::format("PYTHONPATH={}", fmt::join(folders, ":"))};
  // The shell is there because `env` would take a Python whose path holds "=" for another setting.
  for (const Words& more : {settings, Words{"/bin/sh", "-c", "exec \"$@\"", "sh"}, python})
    words.insert(words.end(), more.begin(), more.end());
  return words;
}

/// Gives the status as waitpid does.
int run(const Words& command, const std::function<void()>& prepare) {
  std::fflush(stdout);
  const pid_t child = start_program(command, prepare);
  Janitor::kill_first(child);
  const int status = reap(child);
  Janitor::kill_first(0);
  return status;
}

std::string find_python() {
  if (!host_python().executable.empty()) return host_python().executable;
  const fs::path folder = own_path().parent_path();
  std::vector<std::string> candidates = {folder / "python3", folder.parent_path() / ".venv/bin/python", "python3"};
  if (const char* chosen = std::getenv("KILN_PYTHON"); chosen != nullptr && *chosen != '\0') candidates = {chosen};
  for (const std::string& python : candidates) {
    if (run(in_environment({python, "-c", kProbe}), discard_output) == 0) return python;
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
  const std::string text = encoded(request).dump(-1, ' ', true);
  if (const Caller* function = caller()) return function->serve(text);
  const std::string python = find_python();
  const Words command = {python, "-m", "tensorkiln._explain", text};
  // The compiler's own temporary files go in the scratch folder too, which is removed even if Python is killed.
  const int status = run(in_environment(command, {"TMPDIR=" + scratch.path().string()}), [] {});
  if (WIFSIGNALED(status)) {
    throw error("{} was ended by a signal: {}", quote(python), strsignal(WTERMSIG(status)))
        .help("if memory ran out, give smaller inputs; otherwise narrow the crash down with --outputs");
  }
  if (WEXITSTATUS(status) == kNotStarted)
    throw error("cannot run {}", quote(python)).help("set KILN_PYTHON to another Python");
  return WEXITSTATUS(status);
}

void become_python(const Words& words) {
  Words command = python_command("tensorkiln._hosted");
  command.insert(command.end(), words.begin(), words.end());
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execv(arguments.front(), arguments.data());
  throw error("cannot start Python: {}", std::strerror(errno));
}

HostPython& host_python() {
  static HostPython host;
  return host;
}

Words python_command(const std::string& module) { return in_environment({find_python(), "-m", module}); }

}  // namespace kiln::cli
