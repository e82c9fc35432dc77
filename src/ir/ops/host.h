#pragma once
// Operators that the host program carries out.
//
//   guard()                    stops the run with a message unless a condition holds
//   read_dims(x)               defines one symbol for each element of an integer or bool tensor; no results
//   from_dims()                a small tensor whose elements are Dims (this one is a kernel)
//   kernel(args) {body}        a fused group, which becomes one Halide pipeline
//   if(c, args) {then} {else}  c is bool[]; both bodies take `args`. An axis on which the branches' results differ, or
//                              whose size a branch defines, gets a fresh symbol.
//   loop(trips, go, carried..., invariant...) {body}
//       trips is i64[] and go is bool[]. The body takes (i: i64[], go, carried..., invariant...) and gives
//       (go, carried..., scanned...). An axis of a carried value that changes between trips is a fresh symbol in the
//       body's parameter and another in the loop's result. The results are the carried values, then each scanned value
//       stacked on a new first axis, whose size is a fresh symbol.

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
