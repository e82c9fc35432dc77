#pragma once
// The programs on this machine that run other machines' libraries, and that `--on` names.

#include <memory>
#include <string>
#include <string_view>

#include "remote/connection.h"

namespace kiln::remote {

struct Engine {
  std::string_view name;
  /// What a model is compiled for when no target is named.
  std::string_view target;
  /// If so, times mean nothing.
  bool is_emulator;
  /// Starts a runner for libraries of that architecture, if the engine has a choice.
  std::unique_ptr<Connection> (*start)(const std::string& architecture);
};

/// Null if none has that name.
const Engine* find_engine(std::string_view name);

/// For a message: "qemu, node".
std::string engine_names();

}  // namespace kiln::remote
