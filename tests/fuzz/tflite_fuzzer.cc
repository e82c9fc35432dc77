#include <cstdint>

#include "fold/evaluate.h"
#include "frontends/tflite/import.h"
#include "kiln/error.h"

/// Any bytes either import, or are refused with an Error. An InternalError is a finding.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace frontend = kiln::tflite_frontend;
  try {
    const auto file = frontend::parse_model({reinterpret_cast<const char*>(data), size});
    frontend::summarize(*file, {});
    frontend::import_model(*file, {.evaluator = kiln::evaluate_constants});
  } catch (const kiln::Error&) {
    return 0;
  }
  return 0;
}
