#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "kiln/error.h"

namespace kiln {

/// `throw error("{} scales for rank {}", n, rank).help("give one scale for each axis");`
template <typename... Args>
[[nodiscard]] Error error(fmt::format_string<Args...> format, Args&&... args) {
  return Error(fmt::format(format, std::forward<Args>(args)...));
}

/// States an invariant of the compiler. Never for a property of the user's model.
inline void ensure(bool holds, std::string_view invariant) {
  if (!holds) throw InternalError(std::string(invariant));
}

/// 1632000 as "1,632,000".
std::string with_separators(int64_t number);

/// A user's name in double quotes, with quotes and control characters escaped.
std::string quote(std::string_view name);

}  // namespace kiln

/// Lets fmt print a type through its `to_string` function.
#define KILN_FORMATTABLE(Type)                                               \
  template <>                                                                \
  struct fmt::formatter<Type> : fmt::formatter<std::string> {                \
    auto format(const Type& value, fmt::format_context& context) const {     \
      return fmt::formatter<std::string>::format(to_string(value), context); \
    }                                                                        \
  }

#define KILN_PASTE_TOKENS(a, b) a##b
#define KILN_PASTE(a, b) KILN_PASTE_TOKENS(a, b)
/// Declares the variable that a registration macro initialises.
#define KILN_REGISTRATION [[maybe_unused]] static auto& KILN_PASTE(kiln_registration_, __COUNTER__)
