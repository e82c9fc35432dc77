#pragma once

#include <gmock/gmock.h>

#include <string>
#include <unordered_map>

#include "ir/text.h"
#include "passes/passes.h"

namespace kiln {

/// Constants have no names here, so that an expectation need not say where one came from.
inline std::string normalized(Function function) {
  std::unordered_map<Expr, Expr> plain;
  const auto strip = [&](std::vector<Expr>& values) {
    for (Expr& value : values) {
      if (value.is_constant()) {
        value = Expr::constant(value.type(), value.bytes());
      } else {
        value = plain.try_emplace(value, Expr::variable(value.type())).first->second;
      }
    }
  };
  strip(function.params);
  for (Binding& binding : function.bindings) {
    strip(binding.args);
    strip(binding.results);
  }
  strip(function.results);
  return print(function, true);
}

class PassTest : public testing::Test {
 protected:
  explicit PassTest(const std::string& name) : pass_(find_pass(name)) {}

  void expect(const std::string& params, const std::string& before, const std::string& after) const {
    const auto parse = [&](const std::string& body) { return parse_function("fn(" + params + ") {" + body + "}"); };
    EXPECT_EQ(normalized(pass_.body(parse(before), {})), normalized(parse(after)));
  }
  void expect_unchanged(const std::string& params, const std::string& body) const { expect(params, body, body); }

 private:
  const Pass& pass_;
};

}  // namespace kiln
