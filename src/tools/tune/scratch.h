#pragma once

#include <filesystem>
#include <memory>

#include "support/temporary_folder.h"

namespace kiln::tune {

/// A file that is removed with its last owner.
using ScratchFile = std::shared_ptr<const std::filesystem::path>;

/// A temporary folder. Making one also removes those that killed processes left, which may be large.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_.path(); }
  /// A name that has not been used before.
  ScratchFile new_library();

 private:
  TemporaryFolder folder_;
  int lock_;
  int count_ = 0;
};

}  // namespace kiln::tune
