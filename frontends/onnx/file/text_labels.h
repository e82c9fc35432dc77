#pragma once
// A library has no strings. Where a classifier's labels are strings that only travel to an output, the graph is given
// their positions instead, and the output keeps the list:
//
//   LinearClassifier {classlabels_strings=["cat", "dog"]}  =>  LinearClassifier {classlabels_ints=[0, 1]}

#include <string>
#include <vector>

#include "frontends/onnx/file/proto.h"

namespace kiln::onnx_frontend {

/// Strings that anything else reads stay, and are refused when they are imported.
void number_text_labels(pb::GraphProto& graph);

/// The strings that the elements of such an output stand for; empty for any other.
std::vector<std::string> text_labels(const pb::ValueInfoProto& output);

}  // namespace kiln::onnx_frontend
