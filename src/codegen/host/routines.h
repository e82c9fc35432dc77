#pragma once
// The C types of the functions that the host program calls and defines. It computes in int64 alone, and converts.

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

namespace kiln::host {

enum class Width : uint8_t { kVoid, k32, k64, kPointer };

template <typename T>
constexpr Width width_of() {
  if constexpr (std::is_void_v<T>) {
    return Width::kVoid;
  } else if constexpr (std::is_pointer_v<T> || std::is_same_v<T, size_t>) {
    return Width::kPointer;
  } else {
    static_assert(std::is_same_v<T, int32_t> || std::is_same_v<T, int64_t>);
    return sizeof(T) == sizeof(int32_t) ? Width::k32 : Width::k64;
  }
}

struct Prototype {
  /// Only the pointer's type matters.
  template <typename Result, typename... Parameters>
  explicit Prototype(Result (* /*function*/)(Parameters...))
      : result(width_of<Result>()), parameters{width_of<Parameters>()...} {}

  Width result;
  std::vector<Width> parameters;
};

/// That of a function of the runtime.
const Prototype& prototype_of(const std::string& routine);

}  // namespace kiln::host
