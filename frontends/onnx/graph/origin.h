#pragma once

#include <string>

#include "frontends/onnx/file/proto.h"

namespace kiln::onnx_frontend {

/// Where in the user's program a node came from, as far as its exporter recorded that. Each part may be empty.
struct Origin {
  /// "head.m.0".
  std::string module;
  /// "models/head.py:57".
  std::string line;
  /// The text of that line.
  std::string code;
};

Origin origin_of(const pb::NodeProto& node);

/// `module head.m.0, at models/head.py:57`, or an empty string.
std::string describe(const Origin& origin);

}  // namespace kiln::onnx_frontend
