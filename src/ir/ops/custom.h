#pragma once
// Operators whose compute a user wrote in the DSL (kiln/dsl.h).

#include <string>

#include "ir/builder.h"

namespace kiln {

struct CustomAttrs : dmlc::Parameter<CustomAttrs> {
  std::string compute, schedule;
  DMLC_DECLARE_PARAMETER(CustomAttrs) {
    DMLC_DECLARE_FIELD(compute).describe("The stages, as text.");
    DMLC_DECLARE_FIELD(schedule).set_default("").describe("The steps of a trace, for `custom_scheduled`.");
  }
};

inline bool is_custom(const Binding& call) { return call.is("custom") || call.is("custom_scheduled"); }

}  // namespace kiln
