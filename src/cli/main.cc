#include <new>

#include "cli/command.h"
#include "driver/errors.h"
#include "support/janitor.h"

int main(int argc, char** argv) {
  using kiln::cli::fail;
  const kiln::Janitor janitor;
  try {
    try {
      return kiln::cli::dispatch(argc, argv, KILN_VERSION);
    } catch (const std::bad_alloc&) {
      throw kiln::Error("there is not enough memory");
    } catch (...) {
      kiln::rethrow_as_kiln_error();
    }
  } catch (const std::exception& fault) {
    return fail(kiln::cli::kBadInput, fault.what());
  }
}
