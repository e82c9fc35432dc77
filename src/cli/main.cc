#include <new>

#include "cli/command.h"
#include "support/janitor.h"

int main(int argc, char** argv) {
  using kiln::cli::fail;
  const kiln::Janitor janitor;
  try {
    return kiln::cli::dispatch(argc, argv, KILN_VERSION);
  } catch (const std::bad_alloc&) {
    return fail(kiln::cli::kBadInput, "there is not enough memory");
  } catch (const std::exception& fault) {
    return fail(kiln::cli::kBadInput, fault.what());
  }
}
