#pragma once
// Operators that the host program carries out, and `from_dims` and `kernel`, which it launches.

#include "ir/builder.h"

namespace kiln {

struct GuardAttrs : dmlc::Parameter<GuardAttrs> {
  Dim condition;
  std::string message;
  List<Dim> numbers;
  std::string help;
  bool is_assumption = false;
  DMLC_DECLARE_PARAMETER(GuardAttrs) {
    DMLC_DECLARE_FIELD(condition).describe("Must not be 0.");
    DMLC_DECLARE_FIELD(message).describe("The error, with {} for each number.");
    DMLC_DECLARE_FIELD(numbers).describe("The values shown in the message.");
    DMLC_DECLARE_FIELD(help).set_default("").describe("What the user can do.");
    DMLC_DECLARE_FIELD(is_assumption).set_default(false).describe("Another version serves where it fails.");
  }
};

struct ReadDimsAttrs : dmlc::Parameter<ReadDimsAttrs> {
  List<Dim> symbols;
  DMLC_DECLARE_PARAMETER(ReadDimsAttrs) { DMLC_DECLARE_FIELD(symbols).describe("One for each element."); }
};

struct FromDimsAttrs : dmlc::Parameter<FromDimsAttrs> {
  List<Dim> elements;
  List<int64_t> shape;
  DType dtype = DType::kI64;
  DMLC_DECLARE_PARAMETER(FromDimsAttrs) {
    DMLC_DECLARE_FIELD(elements).describe("Row-major.");
    DMLC_DECLARE_FIELD(shape).describe("The result's shape.");
    DMLC_DECLARE_FIELD(dtype).describe("An integer type or bool.");
  }
};

struct LoopAttrs : dmlc::Parameter<LoopAttrs> {
  int carried = 0;
  DMLC_DECLARE_PARAMETER(LoopAttrs) {
    DMLC_DECLARE_FIELD(carried).set_lower_bound(0).describe("How many values pass from one trip to the next.");
  }
};

}  // namespace kiln
