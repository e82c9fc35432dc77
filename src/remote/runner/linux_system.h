#pragma once

#include <map>

#include "remote/runner/server.h"
#include "support/descriptor.h"

namespace kiln::remote {

/// Keeps libraries in memory, and holds each contest in a process of its own.
class LinuxSystem final : public System {
 public:
  void append(uint64_t file, std::string_view bytes) override;
  [[nodiscard]] std::string path(uint64_t file) const override { return files_.at(file).path(); }
  void remove(uint64_t file) override { files_.erase(file); }
  Writer measure(Frame kind, Reader& request) const override;

 private:
  std::map<uint64_t, Descriptor> files_;
};

}  // namespace kiln::remote
