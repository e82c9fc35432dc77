#include "driver/errors.h"

#include <Halide.h>
#include <dmlc/logging.h>

#include <filesystem>
#include <new>

#include "support/diagnostic.h"

namespace kiln {

void rethrow_as_kiln_error() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    throw error("there is not enough memory to compile this model")
        .help("free some memory, or compile for fewer shapes and targets at once");
  } catch (const std::filesystem::filesystem_error& failure) {
    throw error("cannot use {}: {}", quote(failure.path1().string()), failure.code().message());
  } catch (const Halide::Error& failure) {  // Not a std::exception, so a caller's handler would miss it.
    throw InternalError(fmt::format("Halide: {}", failure.what()));
  } catch (const dmlc::Error& failure) {
    throw InternalError(failure.what());
  }
}

}  // namespace kiln
