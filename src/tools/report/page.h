#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "ir/type.h"
#include "kiln/compile.h"

namespace kiln::explain {

/// What running the compiled model showed.
struct Profile {
  struct Kernel {
    std::string name;
    std::vector<std::string> nodes;
    double seconds = 0;
  };
  std::vector<Kernel> kernels;
  /// Of the input tensors that it ran on; empty if it did not run.
  std::vector<Ints> shapes;
  /// How it was measured, or why it was not.
  std::string note;
};

struct Page {
  std::string html;
  /// Why the model does not compile, if so. The page then has the graph, with shapes as far as they are known.
  std::string fault;
};

/// One HTML file that needs no other, with the graph, its kernels, what is offloaded, and the memory plan.
Page model_page(const std::filesystem::path& model, const CompileOptions& options, const Profile& profile);

}  // namespace kiln::explain
